-- Nexmark q5: the auctions with the most bids in the last 10 seconds, every 2 seconds.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

WITH counts AS (
  SELECT window_start, window_end, auction, count(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(dateTime), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, auction
), peaks AS (
  SELECT window_start, window_end, max(bids) AS bids FROM counts GROUP BY window_start, window_end
)
SELECT c.auction, c.bids
FROM counts c JOIN peaks p
  ON c.window_start = p.window_start AND c.window_end = p.window_end AND c.bids >= p.bids
EMIT APPEND;
