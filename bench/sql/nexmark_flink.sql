-- The Nexmark queries in Flink's SQL. It has no q6, as its OVER cannot take rows back.
-- q13 is a plain join, as its file connector cannot serve a lookup join.

-- q0
SELECT auction, bidder, price, `dateTime`, extra FROM bid;

-- q1
SELECT auction, bidder, price * 0.908 AS euros, `dateTime`, extra FROM bid;

-- q2
SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- q3
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca');

-- q4
WITH winning AS (
  SELECT a.category, max(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.`dateTime` BETWEEN a.`dateTime` AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, avg(CAST(price AS DOUBLE)) AS mean_price FROM winning GROUP BY category;

-- q5
WITH counts AS (
  SELECT window_start, window_end, auction, count(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(`dateTime`), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, auction
), peaks AS (
  SELECT window_start, window_end, max(bids) AS bids FROM counts GROUP BY window_start, window_end
)
SELECT c.auction, c.bids
FROM counts c JOIN peaks p
  ON c.window_start = p.window_start AND c.window_end = p.window_end AND c.bids >= p.bids;

-- q7
WITH peaks AS (
  SELECT window_end, max(price) AS price
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(`dateTime`), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
)
SELECT b.auction, b.price, b.bidder, b.`dateTime`, b.extra
FROM bid b JOIN peaks p
  ON b.price = p.price AND b.`dateTime` BETWEEN p.window_end - INTERVAL '10' SECOND AND p.window_end;

-- q8
WITH newcomers AS (
  SELECT window_start, window_end, id, name
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(`dateTime`), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, id, name
), sellers AS (
  SELECT window_start, window_end, seller
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(`dateTime`), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, seller
)
SELECT n.id, n.name, n.window_start
FROM newcomers n JOIN sellers s
  ON n.id = s.seller AND n.window_start = s.window_start AND n.window_end = s.window_end;

-- q9
SELECT id, itemName, description, initialBid, reserve, `dateTime`, expires, seller, category, extra,
       auction, bidder, price, bid_time, bid_extra
FROM (
  SELECT a.id, a.itemName, a.description, a.initialBid, a.reserve, a.`dateTime`, a.expires, a.seller,
         a.category, a.extra, b.auction, b.bidder, b.price, b.`dateTime` AS bid_time,
         b.extra AS bid_extra,
         row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.`dateTime`) AS place
  FROM auction a JOIN bid b ON b.auction = a.id AND b.`dateTime` BETWEEN a.`dateTime` AND a.expires
)
WHERE place <= 1;

-- q10
SELECT auction, bidder, price, `dateTime`, extra,
       date_format(`dateTime`, 'yyyy-MM-dd') AS `day`, date_format(`dateTime`, 'HH:mm') AS `minute`
FROM bid;

-- q11
SELECT bidder, count(*) AS bids, SESSION_START(`dateTime`, INTERVAL '10' SECOND) AS began,
       SESSION_END(`dateTime`, INTERVAL '10' SECOND) AS ended
FROM bid
GROUP BY bidder, SESSION(`dateTime`, INTERVAL '10' SECOND);

-- q12
WITH timed AS (SELECT bidder, PROCTIME() AS arrived FROM bid)
SELECT bidder, count(*) AS bids, window_start, window_end
FROM TABLE(TUMBLE(TABLE timed, DESCRIPTOR(arrived), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;

-- q13
SELECT b.auction, b.bidder, b.price, b.`dateTime`, l.label
FROM bid b JOIN labels l ON l.`key` = mod(b.auction, 10000);

-- q14
SELECT auction, bidder, price * 0.908 AS euros,
       CASE WHEN hour(`dateTime`) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN hour(`dateTime`) IN (7, 19) THEN 'otherTime'
            ELSE 'nightTime' END AS part_of_day,
       `dateTime`, extra, char_length(extra) - char_length(replace(extra, 'c', '')) AS cs
FROM bid
WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000;

-- q15
SELECT date_format(`dateTime`, 'yyyy-MM-dd') AS `day`,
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
GROUP BY date_format(`dateTime`, 'yyyy-MM-dd');

-- q16
SELECT channel, date_format(`dateTime`, 'yyyy-MM-dd') AS `day`,
       max(date_format(`dateTime`, 'HH:mm')) AS `minute`,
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
GROUP BY channel, date_format(`dateTime`, 'yyyy-MM-dd');

-- q17
SELECT auction, date_format(`dateTime`, 'yyyy-MM-dd') AS `day`,
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       min(price) AS lowest, max(price) AS highest, avg(CAST(price AS DOUBLE)) AS mean, sum(price) AS total
FROM bid
GROUP BY auction, date_format(`dateTime`, 'yyyy-MM-dd');

-- q18
SELECT auction, bidder, price, channel, url, `dateTime`, extra
FROM (SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY `dateTime` DESC) AS place
      FROM bid)
WHERE place <= 1;

-- q19
SELECT *
FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid)
WHERE place <= 10;

-- q20
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.`dateTime`, b.extra, a.itemName,
       a.description, a.initialBid, a.reserve, a.`dateTime` AS opened, a.expires, a.seller,
       a.category, a.extra AS auction_extra
FROM bid b JOIN auction a ON a.id = b.auction
WHERE a.category = 10;

-- q21
SELECT auction, bidder, price, channel,
       CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
                           WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
                           ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
FROM bid
WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu')
   OR regexp(url, '(&|^)channel_id=');

-- q22
SELECT auction, bidder, price, channel,
       split_index(url, '/', 3) AS dir1, split_index(url, '/', 4) AS dir2,
       split_index(url, '/', 5) AS dir3
FROM bid;
