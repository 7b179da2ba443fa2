-- Plain measures [complete]
SELECT k, count(*), count(v), sum(v), avg(v), min(s), max(v) FROM a GROUP BY k;

-- Several DISTINCT measures, some filtered [complete]
SELECT k, count(DISTINCT v), count(DISTINCT s), sum(DISTINCT v), count(*),
  count(DISTINCT v) FILTER (WHERE s = 'x'), max(v) FILTER (WHERE v < 5)
FROM a GROUP BY k;

-- DISTINCT measures with no key [complete] [pinned]
SELECT count(DISTINCT k), sum(DISTINCT v), count(*) FROM a;

-- Distinct rows [append]
SELECT DISTINCT k, s FROM a;

-- UNION drops duplicates [append]
SELECT k, v FROM a UNION SELECT k, v FROM b;

-- An aggregate over distinct rows [complete]
SELECT k, count(*), sum(v) FROM (SELECT DISTINCT k, v FROM a) GROUP BY k;

-- Groups of the outer aggregate come and go [complete]
SELECT n, count(*) FROM (SELECT k, s, count(*) AS n FROM a GROUP BY k, s) GROUP BY n;

-- Measures of values that are taken back [complete]
SELECT k, min(total), max(total), sum(total), avg(total), count(total), count(DISTINCT total)
FROM (SELECT k, s, sum(v) AS total FROM a GROUP BY k, s) GROUP BY k;

-- The same with no key, and input that can become empty [complete]
SELECT min(n), max(low), sum(n), count(*)
FROM (SELECT k, count(*) AS n, min(s) AS low FROM a GROUP BY k HAVING count(*) % 3 = 1);

-- Measures that cannot subtract [complete]
SELECT n % 2, bool_or(total > 9), bit_xor(total), var_pop(total), max(total) FILTER (WHERE n > 1)
FROM (SELECT k, s, count(*) AS n, sum(v) AS total FROM a GROUP BY k, s) GROUP BY n % 2;

-- Three levels, with HAVING [complete]
SELECT peak, count(*) FROM (
  SELECT k, max(n) AS peak FROM (SELECT k, v, count(*) AS n FROM a GROUP BY k, v)
  GROUP BY k HAVING sum(n) % 4 <> 0
) GROUP BY peak;

-- Distinct rows of an updating result [complete]
SELECT DISTINCT total % 3 FROM (SELECT k, sum(v) AS total FROM a GROUP BY k);

-- A rollup of an updating result [complete]
SELECT k, n, count(*) FROM (SELECT k, s, count(*) AS n FROM a GROUP BY k, s) GROUP BY ROLLUP (k, n)
HAVING count(*) > 0;

-- Updating rows beside appended ones
SELECT k, sum(v) FROM a GROUP BY k UNION ALL SELECT k, v FROM b;
