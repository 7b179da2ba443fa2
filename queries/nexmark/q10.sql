-- Nexmark q10: every bid, logged to CSV files in a folder for each day and minute. They appear
-- under `out/`, beside this file.
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

CREATE SINK log USING csv OPTIONS (path 'out') PARTITIONED BY (day, minute);

INSERT INTO log
SELECT auction, bidder, price, dateTime, extra,
       date_format(dateTime, 'yyyy-MM-dd') AS day, date_format(dateTime, 'HH:mm') AS minute
FROM bid
EMIT APPEND;
