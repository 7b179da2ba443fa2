-- Nexmark q11: the number of bids in each of a bidder's sessions, which 10 quiet seconds end.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT bidder, count(*) AS bids, session_window.start AS began, session_window.end AS ended
FROM bid
GROUP BY bidder, session_window(dateTime, '10 seconds')
EMIT APPEND;
