-- Nexmark q2: the bids in one auction out of 123.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT auction, price FROM bid WHERE auction % 123 = 0 EMIT APPEND;
