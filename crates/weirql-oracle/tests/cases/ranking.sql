-- The top three, with their places [complete]
SELECT id, k, v, place FROM (
  SELECT *, row_number() OVER (PARTITION BY k ORDER BY v DESC NULLS LAST, id) AS place FROM a
) WHERE place <= 3;

-- Without their places, and with nulls first
SELECT id, k, v FROM (
  SELECT *, row_number() OVER (PARTITION BY k, s ORDER BY v NULLS FIRST, id DESC) AS place FROM a
) WHERE place < 3;

-- Ties go to the earlier arrival
SELECT id, k, v, place FROM (
  SELECT *, row_number() OVER (PARTITION BY k ORDER BY v NULLS LAST) AS place FROM a
) WHERE place <= 2;
SELECT id, k, v, place FROM (
  SELECT *, row_number() OVER (PARTITION BY k ORDER BY v NULLS LAST, arrival) AS place FROM a
) WHERE place <= 2;

-- RANK [complete]
SELECT id, k, v, place FROM (
  SELECT *, rank() OVER (PARTITION BY k ORDER BY v DESC NULLS LAST) AS place FROM a
) WHERE place <= 4;

-- DENSE_RANK, with rows that repeat
SELECT k, s, place FROM (
  SELECT *, dense_rank() OVER (PARTITION BY k ORDER BY s DESC NULLS FIRST) AS place FROM a
) WHERE place <= 2;

-- Exactly the second
SELECT id, k, v, place FROM (
  SELECT *, row_number() OVER (PARTITION BY s ORDER BY v NULLS LAST, id) AS place FROM a
) WHERE place = 2;

-- No partition
SELECT id, k, v, place FROM (
  SELECT *, rank() OVER (ORDER BY v NULLS LAST, k DESC NULLS LAST) AS place FROM a
) WHERE place <= 5;

-- Every place
SELECT id, rank() OVER (PARTITION BY k ORDER BY v NULLS LAST) FROM a;

-- The first row of each key [append]
SELECT id, k FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts) = 1;
SELECT id, k FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts, arrival) = 1;

-- The last row of each key
SELECT id, k FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1;
SELECT id, k FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC, arrival DESC) = 1;

-- The first three of each key [append]
SELECT id, k, v, place FROM (
  SELECT *, row_number() OVER (PARTITION BY k ORDER BY ts, id) AS place FROM a
) WHERE place <= 3;

-- ROW_NUMBER of updating rows, which can fall out and come back [complete]
SELECT k, s, total, place FROM (
  SELECT *, row_number() OVER (PARTITION BY k ORDER BY total DESC NULLS LAST, s NULLS LAST) AS place FROM (SELECT k, s, sum(v) AS total FROM a GROUP BY k, s)
) WHERE place <= 2;

-- RANK of updating rows, which can fall out and come back [complete]
SELECT k, s, total, place FROM (
  SELECT *, rank() OVER (PARTITION BY k ORDER BY total DESC NULLS LAST) AS place FROM (SELECT k, s, sum(v) AS total FROM a GROUP BY k, s)
) WHERE place <= 2;

-- DENSE_RANK of updating rows, which can fall out and come back [complete]
SELECT k, s, total, place FROM (
  SELECT *, dense_rank() OVER (PARTITION BY k ORDER BY total DESC NULLS LAST) AS place FROM (SELECT k, s, sum(v) AS total FROM a GROUP BY k, s)
) WHERE place <= 2;

-- ORDER BY with LIMIT [complete] [pinned]
SELECT id, v FROM a ORDER BY v DESC NULLS LAST, id LIMIT 5;

-- The same of an aggregate [complete] [pinned]
SELECT k, s, sum(v) AS total FROM a GROUP BY k, s
ORDER BY total NULLS FIRST, k NULLS FIRST, s NULLS FIRST LIMIT 3;

-- With OFFSET
SELECT v, count(*) AS n FROM a GROUP BY v ORDER BY n DESC, v NULLS LAST LIMIT 3 OFFSET 2;
