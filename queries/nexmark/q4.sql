-- Nexmark q4: the mean winning price in each category. A higher bid replaces an auction's price, so
-- the outer aggregate takes rows back.
CREATE STREAM auction (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'auction', events '10000');
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

WITH winning AS (
  SELECT a.category, max(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.dateTime BETWEEN a.dateTime AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, avg(price) AS mean_price FROM winning GROUP BY category
EMIT CHANGES;
