-- Two queries fill memory sinks at the same time. The last statement reads both, so it waits.
-- Try: weirql run queries/side_by_side.sql
CREATE STREAM orders USING csv OPTIONS (path 'data/orders.csv');
CREATE SINK by_city USING memory;
CREATE SINK by_item USING memory;

INSERT INTO by_city SELECT city AS name, sum(amount) AS takings FROM orders GROUP BY city;
INSERT INTO by_item SELECT item AS name, sum(amount) AS takings FROM orders GROUP BY item;

SELECT * FROM by_city UNION ALL SELECT * FROM by_item ORDER BY takings DESC, name;
