-- Counts the words that you type into `nc -lk 9999`, which has to be started first.
-- Try: weirql run queries/socket_word_count.sql --param port=9999
CREATE STREAM lines USING socket OPTIONS (host '127.0.0.1', port '${port}');

SELECT word, count(*) AS n
FROM (SELECT explode(split(value, ' ')) AS word FROM lines)
GROUP BY word
ORDER BY n DESC, word
EMIT COMPLETE;
