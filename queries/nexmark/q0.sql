-- Nexmark q0: every bid as it is, which measures the cost of reading.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT auction, bidder, price, dateTime, extra FROM bid EMIT APPEND;
