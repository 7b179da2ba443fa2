-- Nexmark q1: every bid, with its price changed from dollars to euros.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT auction, bidder, price * 0.908 AS euros, dateTime, extra FROM bid EMIT APPEND;
