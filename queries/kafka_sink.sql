-- Writes each order to the topic `orders` exactly once, as JSON under the key of its city.
-- Try: weirql run queries/kafka_sink.sql --param servers=localhost:9092 --checkpoint orders-checkpoint
CREATE SINK orders USING kafka OPTIONS (
  kafka.bootstrap.servers '${servers}', topic 'orders', format 'json', exactlyOnce 'true');

INSERT INTO orders SELECT city AS key, item, amount FROM 'data/orders.csv';
