-- Clicks per 10 minutes, one file per micro-batch. The click of 12:03 comes after its window has
-- closed: the summary counts it, and names the delay that would have kept it.
-- Try: weirql run queries/late_rows.sql --drain
CREATE STREAM clicks (ts TIMESTAMP, page STRING, WATERMARK FOR ts AS ts - INTERVAL '5' MINUTE)
USING json OPTIONS (path 'data/clicks', maxFilesPerTrigger '1');

SELECT date_format(window.start, 'HH:mm') AS start, count(*) AS n
FROM clicks
GROUP BY window(ts, '10 minutes');
