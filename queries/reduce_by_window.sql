-- Keeps the last line of two watched directories, and a count, over the past 10 seconds, every 5.
-- It prints 10, 10 twice, as the lines are in two windows. Without --drain, the clock closes them.
-- Try: weirql run queries/reduce_by_window.sql --trigger 1s --drain
CREATE STREAM low USING text OPTIONS (path 'data/low');
CREATE STREAM high USING text OPTIONS (path 'data/high');

SELECT last(value) AS line, count(*) AS n
FROM (SELECT value FROM low UNION ALL SELECT value FROM high)
WHERE value <> ''
GROUP BY window(proctime(), '10 seconds', '5 seconds');
