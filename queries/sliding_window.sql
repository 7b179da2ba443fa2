-- Counts ten generated rows a second in 10-minute windows that start every 5 minutes, so each row
-- is in two windows. Without a limit, such as --for 5s, it runs until Ctrl-C.
-- Try: weirql run queries/sliding_window.sql --max-batches 2
CREATE STREAM events USING rate OPTIONS (rowsPerSecond '10');

SELECT window, count(*) AS n
FROM events WATERMARK timestamp DELAY OF INTERVAL 1 MINUTE
GROUP BY window(timestamp, '10 minutes', '5 minutes')
EMIT COMPLETE;
