-- Adds up the numbers in each micro-batch of a watched directory, and prints 55. Without --once it
-- waits for more: drop another file of numbers into data/numbers.
-- Try: weirql run queries/reduce.sql --once
CREATE STREAM lines USING text OPTIONS (path 'data/numbers');

SELECT sum(CAST(word AS BIGINT)) AS total
FROM (SELECT explode(split(value, ' ')) AS word FROM lines)
WHERE word <> ''
GROUP BY batch_id();
