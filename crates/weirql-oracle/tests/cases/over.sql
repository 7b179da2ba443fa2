-- The default frame, which takes in peers [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts);

-- All rows so far [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, id ROWS UNBOUNDED PRECEDING);

-- The last rows, with ties in order of arrival [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW);
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, arrival ROWS BETWEEN 3 PRECEDING AND CURRENT ROW);

-- The last seconds [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '10' SECOND PRECEDING AND CURRENT ROW);

-- A frame that ends earlier, and can be empty [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, id ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING);

-- Rows on both sides [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, id ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING);

-- Seconds on both sides [append]
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '4' SECOND PRECEDING AND INTERVAL '6' SECOND FOLLOWING);

-- Earlier rows [append]
SELECT id, lag(v) OVER w, lag(s, 2) OVER w, lag(v, 3, -1) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts);
SELECT id, lag(v) OVER w, lag(s, 2) OVER w, lag(v, 3, -1) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, arrival);

-- Later rows [append]
SELECT id, lead(v) OVER w, lead(id, 2, -1) OVER w, lag(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, id);

-- Numbering [append]
SELECT id, row_number() OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts);
SELECT id, row_number() OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, arrival);

-- Ranks [append]
SELECT id, rank() OVER w, dense_rank() OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts);

-- The ends of a frame, with no partition [append] [pinned]
SELECT id, first_value(v) OVER w, last_value(s) OVER w
FROM a
WINDOW w AS (ORDER BY ts, id ROWS 2 PRECEDING);

-- Two partitionings [append] [pinned]
SELECT id, sum(v) OVER (PARTITION BY k ORDER BY ts), count(v) OVER (PARTITION BY s ORDER BY ts)
FROM a;

-- A whole partition
SELECT id, sum(v) OVER w, count(*) OVER w
FROM a
WINDOW w AS (PARTITION BY k);

-- An order that is no time
SELECT id, sum(v) OVER w, count(*) OVER w, min(v) OVER w, max(s) OVER w, avg(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY v DESC NULLS LAST, id ROWS 2 PRECEDING);

-- Updating rows
SELECT k, s, sum(total) OVER w, max(total) OVER w, count(total) OVER w
FROM (SELECT k, s, sum(v) AS total FROM a GROUP BY k, s)
WINDOW w AS (PARTITION BY k ORDER BY total NULLS FIRST, s NULLS FIRST ROWS 1 PRECEDING);

-- Neighbours among updating rows
SELECT k, s, lag(total) OVER w, lead(s) OVER w
FROM (SELECT k, s, sum(v) AS total FROM a GROUP BY k, s)
WINDOW w AS (PARTITION BY k ORDER BY total NULLS FIRST, s NULLS FIRST);

-- Shares of a partition
SELECT id, percent_rank() OVER w, cume_dist() OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY v NULLS LAST);

-- All later rows
SELECT id, sum(v) OVER w, min(v) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY ts, id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING);

-- A range of values
SELECT id, sum(id) OVER w, count(*) OVER w
FROM a
WINDOW w AS (PARTITION BY k ORDER BY v DESC NULLS LAST RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING);
