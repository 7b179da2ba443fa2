-- Nexmark q7: the highest bids of every 10 seconds.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

WITH peaks AS (
  SELECT window_end, max(price) AS price
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(dateTime), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
)
SELECT b.auction, b.price, b.bidder, b.dateTime, b.extra
FROM bid b JOIN peaks p
  ON b.price = p.price AND b.dateTime BETWEEN p.window_end - INTERVAL '10' SECOND AND p.window_end
EMIT APPEND;
