-- Nexmark q6: at each winning bid, the mean price of the seller's last ten sales. A higher bid
-- replaces a winner, which changes the means around both.
CREATE STREAM auction (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'auction', events '10000');
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

WITH ranked AS (
  SELECT a.id, a.seller, b.price, b.dateTime,
         row_number() OVER (PARTITION BY a.id, a.seller ORDER BY b.price DESC, b.dateTime) AS place
  FROM auction a JOIN bid b ON b.auction = a.id AND b.dateTime BETWEEN a.dateTime AND a.expires
)
SELECT seller,
       avg(price) OVER (PARTITION BY seller ORDER BY dateTime, id
                        ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean_price
FROM ranked WHERE place <= 1
EMIT CHANGES;
