-- Takings by city, and in all. A quoted path needs no CREATE: its format and columns are inferred.
-- Try: weirql run queries/subtotals.sql
SELECT coalesce(city, 'all') AS place, sum(amount) AS takings
FROM 'data/orders.csv'
GROUP BY ROLLUP (city)
ORDER BY takings;
