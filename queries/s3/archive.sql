-- Orders as Parquet in a bucket, a folder per city. However often it runs, each order is there once.
-- Try: weirql run queries/s3/archive.sql --param to=s3://BUCKET/orders --checkpoint s3://BUCKET/state
CREATE STREAM orders USING csv OPTIONS (path '../data/orders.csv');
CREATE SINK archive USING parquet OPTIONS (path '${to}') PARTITIONED BY (city);

INSERT INTO archive SELECT * FROM orders;
