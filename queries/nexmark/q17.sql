-- Nexmark q17: each auction's bids and prices by day.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT auction, date_format(dateTime, 'yyyy-MM-dd') AS day,
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       min(price) AS lowest, max(price) AS highest, avg(price) AS mean, sum(price) AS total
FROM bid
GROUP BY auction, date_format(dateTime, 'yyyy-MM-dd')
EMIT CHANGES;
