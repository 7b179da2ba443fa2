-- The answer to each Nexmark query as a batch query that both DuckDB and DataFusion run.
-- `arrival` numbers a table's rows. q12 depends on the clock, so its answer is each bidder's total.

-- q0
SELECT auction, bidder, price, dateTime, extra FROM bid;

-- q1
SELECT auction, bidder, price * CAST('0.908' AS DECIMAL(3, 3)) AS euros, dateTime, extra FROM bid;

-- q2
SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- q3
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca');

-- q4
WITH winning AS (
  SELECT a.category, max(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.dateTime BETWEEN a.dateTime AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, avg(price) AS mean_price FROM winning GROUP BY category;

-- q5
WITH counts AS (
  SELECT date_bin(INTERVAL '2 seconds', dateTime) - back AS began, auction, count(*) AS bids
  FROM bid, (VALUES (INTERVAL '0 seconds'), (INTERVAL '2 seconds'), (INTERVAL '4 seconds'),
                    (INTERVAL '6 seconds'), (INTERVAL '8 seconds')) AS slides(back)
  GROUP BY 1, 2
)
SELECT auction, bids
FROM (SELECT *, max(bids) OVER (PARTITION BY began) AS peak FROM counts) WHERE bids = peak;

-- q6
WITH ranked AS (
  SELECT a.id, a.seller, b.price, b.dateTime,
         row_number() OVER (PARTITION BY a.id, a.seller ORDER BY b.price DESC, b.dateTime) AS place
  FROM auction a JOIN bid b ON b.auction = a.id AND b.dateTime BETWEEN a.dateTime AND a.expires
)
SELECT seller,
       avg(price) OVER (PARTITION BY seller ORDER BY dateTime, id
                        ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean_price
FROM ranked WHERE place <= 1;

-- q7
SELECT b.auction, b.price, b.bidder, b.dateTime, b.extra
FROM bid b
JOIN (SELECT date_bin(INTERVAL '10 seconds', dateTime) AS began, max(price) AS price FROM bid GROUP BY 1) p
  ON b.price = p.price AND b.dateTime BETWEEN began AND began + INTERVAL '10 seconds';

-- q8
SELECT DISTINCT p.id, p.name, date_bin(INTERVAL '10 seconds', p.dateTime) AS began
FROM person p JOIN auction a ON a.seller = p.id
WHERE date_bin(INTERVAL '10 seconds', p.dateTime) = date_bin(INTERVAL '10 seconds', a.dateTime);

-- q9
SELECT id, itemName, description, initialBid, reserve, dateTime, expires, seller, category, extra,
       auction, bidder, price, bid_time, bid_extra
FROM (
  SELECT a.id, a.itemName, a.description, a.initialBid, a.reserve, a.dateTime, a.expires, a.seller,
         a.category, a.extra, b.auction, b.bidder, b.price, b.dateTime AS bid_time,
         b.extra AS bid_extra,
         row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.dateTime) AS place
  FROM auction a JOIN bid b ON b.auction = a.id AND b.dateTime BETWEEN a.dateTime AND a.expires
)
WHERE place <= 1;

-- q10
SELECT auction, bidder, price, dateTime, extra,
       to_char(dateTime, '%Y-%m-%d') AS day, to_char(dateTime, '%H:%M') AS minute
FROM bid;

-- q11
WITH marked AS (
  SELECT bidder, dateTime,
         CASE WHEN dateTime > lag(dateTime) OVER (PARTITION BY bidder ORDER BY dateTime)
                              + INTERVAL '10 seconds' THEN 1 ELSE 0 END AS begins
  FROM bid
)
SELECT bidder, count(*), min(dateTime), max(dateTime) + INTERVAL '10 seconds'
FROM (SELECT *, sum(begins) OVER (PARTITION BY bidder ORDER BY dateTime) AS visit FROM marked)
GROUP BY bidder, visit;

-- q12
SELECT bidder, count(*) FROM bid GROUP BY bidder;

-- q13
SELECT auction, bidder, price, dateTime, CAST(auction % 10000 AS VARCHAR) AS label FROM bid;

-- q14
SELECT auction, bidder, price * CAST('0.908' AS DECIMAL(3, 3)) AS euros,
       CASE WHEN date_part('hour', dateTime) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN date_part('hour', dateTime) IN (7, 19) THEN 'otherTime'
            ELSE 'nightTime' END AS part_of_day,
       dateTime, extra, length(extra) - length(replace(extra, 'c', '')) AS cs
FROM bid
WHERE price * CAST('0.908' AS DECIMAL(3, 3)) > 1000000
  AND price * CAST('0.908' AS DECIMAL(3, 3)) < 50000000;

-- q15
SELECT to_char(dateTime, '%Y-%m-%d') AS day,
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       count(DISTINCT bidder) AS bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
       count(DISTINCT auction) AS auctions,
       count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid
GROUP BY to_char(dateTime, '%Y-%m-%d');

-- q16
SELECT channel, to_char(dateTime, '%Y-%m-%d') AS day,
       max(to_char(dateTime, '%H:%M')) AS minute,
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       count(DISTINCT bidder) AS bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
       count(DISTINCT auction) AS auctions,
       count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid
GROUP BY channel, to_char(dateTime, '%Y-%m-%d');

-- q17
SELECT auction, to_char(dateTime, '%Y-%m-%d') AS day,
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       min(price) AS lowest, max(price) AS highest, avg(price) AS mean, sum(price) AS total
FROM bid
GROUP BY auction, to_char(dateTime, '%Y-%m-%d');

-- q18
SELECT auction, bidder, price, channel, url, dateTime, extra
FROM (SELECT *, max(arrival) OVER (PARTITION BY bidder, auction) AS latest FROM bid)
WHERE arrival = latest;

-- q19
SELECT auction, bidder, price, channel, url, dateTime, extra, place
FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, arrival) AS place
      FROM bid)
WHERE place <= 10;

-- q20
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.dateTime, b.extra, a.itemName,
       a.description, a.initialBid, a.reserve, a.dateTime AS opened, a.expires, a.seller,
       a.category, a.extra AS auction_extra
FROM bid b JOIN auction a ON a.id = b.auction
WHERE a.category = 10;

-- q21
SELECT auction, bidder, price, channel,
       CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
                           WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
                           ELSE split_part(url, '&channel_id=', 2) END AS channel_id
FROM bid
WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu') OR url LIKE '%&channel_id=%';

-- q22
SELECT auction, bidder, price, channel,
       split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2,
       split_part(url, '/', 6) AS dir3
FROM bid;
