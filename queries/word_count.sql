-- The three commonest words of a file. A single file ends, so the answer is a batch engine's.
-- Try: weirql run queries/word_count.sql
CREATE STREAM lines USING text OPTIONS (path 'data/rhyme.txt');

SELECT word, count(*) AS n
FROM (SELECT explode(split(lower(value), ' ')) AS word FROM lines)
GROUP BY word
ORDER BY n DESC, word
LIMIT 3;
