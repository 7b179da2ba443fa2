-- Nexmark q19: the ten highest bids in each auction, with their places.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT *
FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid)
WHERE place <= 10
EMIT CHANGES;
