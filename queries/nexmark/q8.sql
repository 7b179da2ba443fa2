-- Nexmark q8: the people who joined and opened an auction within the same 10 seconds.
CREATE STREAM person (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'person', events '10000');
CREATE STREAM auction (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'auction', events '10000');

WITH newcomers AS (
  SELECT window_start, window_end, id, name
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(dateTime), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, id, name
), sellers AS (
  SELECT window_start, window_end, seller
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(dateTime), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, seller
)
SELECT n.id, n.name, n.window_start
FROM newcomers n JOIN sellers s
  ON n.id = s.seller AND n.window_start = s.window_start AND n.window_end = s.window_end
EMIT APPEND;
