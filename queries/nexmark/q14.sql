-- Nexmark q14: the bids in a range of prices, with their part of the day and the number of times
-- that `c` is in their text.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT auction, bidder, price * 0.908 AS euros,
       CASE WHEN hour(dateTime) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN hour(dateTime) IN (7, 19) THEN 'otherTime'
            ELSE 'nightTime' END AS part_of_day,
       dateTime, extra, length(extra) - length(replace(extra, 'c', '')) AS cs
FROM bid
WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000
EMIT APPEND;
