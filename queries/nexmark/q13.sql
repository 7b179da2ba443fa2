-- Nexmark q13: every bid, with a label from a static table of 10,000 rows.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

WITH labels AS (
  SELECT key, CAST(key AS STRING) AS label FROM (SELECT explode(sequence(0L, 9999L)) AS key)
)
SELECT b.auction, b.bidder, b.price, b.dateTime, l.label
FROM bid b JOIN labels l ON l.key = b.auction % 10000
EMIT APPEND;
