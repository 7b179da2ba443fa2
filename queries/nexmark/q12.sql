-- Nexmark q12: each bidder's number of bids in every 10 seconds of arrival time.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT bidder, count(*) AS bids, window.start AS began, window.end AS ended
FROM bid
GROUP BY bidder, window(proctime(), '10 seconds')
EMIT APPEND;
