-- Clicks per page and 10 minutes, from JSON in the topic `clicks`, and the last offset in each count.
-- Try: weirql run queries/kafka_source.sql --param servers=localhost:9092 --checkpoint clicks-checkpoint
CREATE STREAM clicks (ts TIMESTAMP, page STRING, WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE)
USING kafka OPTIONS (
  kafka.bootstrap.servers '${servers}', subscribe 'clicks', startingOffsets 'earliest', format 'json');

SELECT date_format(window.start, 'HH:mm') AS start, page, count(*) AS n, max(offset) AS last_offset
FROM clicks
GROUP BY window(ts, '10 minutes'), page;
