-- A reading that is no number is set aside, and reported with its line. The separator and the
-- header are detected. Add --rejects DIR to keep such rows.
-- Try: weirql run queries/malformed_rows.sql
CREATE STREAM meters (meter STRING, reading INT) USING csv OPTIONS (path 'data/meters.csv');

SELECT meter, sum(reading) AS total FROM meters GROUP BY meter ORDER BY meter;
