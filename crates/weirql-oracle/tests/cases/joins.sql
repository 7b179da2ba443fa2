-- INNER with no bound [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a INNER JOIN b ON a.k = b.k AND a.v > b.v;

-- INNER within a range of time [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a INNER JOIN b
ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '8' SECOND;

-- INNER of updating inputs [complete] [pinned]
SELECT * FROM (SELECT k, sum(v) % 4 AS x FROM a GROUP BY k) l
INNER JOIN (SELECT s, count(*) % 4 AS y FROM b GROUP BY s) r ON x = y;

-- LEFT with no bound
SELECT a.id, a.v, b.id AS partner, b.s FROM a LEFT JOIN b ON a.k = b.k AND a.v > b.v;

-- LEFT within a range of time [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a LEFT JOIN b
ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '8' SECOND;

-- LEFT of updating inputs [complete] [pinned]
SELECT * FROM (SELECT k, sum(v) % 4 AS x FROM a GROUP BY k) l
LEFT JOIN (SELECT s, count(*) % 4 AS y FROM b GROUP BY s) r ON x = y;

-- RIGHT with no bound
SELECT a.id, a.v, b.id AS partner, b.s FROM a RIGHT JOIN b ON a.k = b.k AND a.v > b.v;

-- RIGHT within a range of time [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a RIGHT JOIN b
ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '8' SECOND;

-- RIGHT of updating inputs [complete] [pinned]
SELECT * FROM (SELECT k, sum(v) % 4 AS x FROM a GROUP BY k) l
RIGHT JOIN (SELECT s, count(*) % 4 AS y FROM b GROUP BY s) r ON x = y;

-- FULL with no bound
SELECT a.id, a.v, b.id AS partner, b.s FROM a FULL JOIN b ON a.k = b.k AND a.v > b.v;

-- FULL within a range of time [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a FULL JOIN b
ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '8' SECOND;

-- FULL of updating inputs [complete] [pinned]
SELECT * FROM (SELECT k, sum(v) % 4 AS x FROM a GROUP BY k) l
FULL JOIN (SELECT s, count(*) % 4 AS y FROM b GROUP BY s) r ON x = y;

-- SEMI with no bound [append]
SELECT a.k, a.v FROM a LEFT SEMI JOIN b ON a.k = b.k AND a.v < b.v;

-- SEMI within a range of time [append]
SELECT a.id FROM a LEFT SEMI JOIN b
ON a.k = b.k AND b.ts > a.ts AND b.ts < a.ts + INTERVAL '10' SECOND;

-- SEMI against an updating input
SELECT a.id FROM a LEFT SEMI JOIN (SELECT k, count(*) % 5 AS n FROM b GROUP BY k) r ON a.v = r.n;

-- ANTI with no bound
SELECT a.k, a.v FROM a LEFT ANTI JOIN b ON a.k = b.k AND a.v < b.v;

-- ANTI within a range of time [append]
SELECT a.id FROM a LEFT ANTI JOIN b
ON a.k = b.k AND b.ts > a.ts AND b.ts < a.ts + INTERVAL '10' SECOND;

-- ANTI against an updating input
SELECT a.id FROM a LEFT ANTI JOIN (SELECT k, count(*) % 5 AS n FROM b GROUP BY k) r ON a.v = r.n;

-- Conditions in WHERE, and two keys [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a, b
WHERE a.k = b.k AND a.s = b.s AND a.ts >= b.ts AND a.ts <= b.ts + INTERVAL '20' SECOND;

-- Null keys that match [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a JOIN b ON a.k <=> b.k AND a.v = b.v;
SELECT a.id, a.v, b.id AS partner, b.s FROM a JOIN b ON (a.k IS NOT DISTINCT FROM b.k) AND a.v = b.v;

-- Equal times [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a FULL JOIN b ON a.ts = b.ts;

-- A range that lies wholly in the past [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a LEFT JOIN b
ON a.k = b.k AND b.ts >= a.ts - INTERVAL '20' SECOND AND b.ts < a.ts - INTERVAL '5' SECOND;

-- A bound on one side only [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a JOIN b ON a.k = b.k AND a.v = b.v AND b.ts >= a.ts;

-- Conditions on one side of an outer join [append]
SELECT a.id, a.v, b.id AS partner, b.s FROM a FULL JOIN b
ON a.k = b.k AND a.v > 2 AND b.s <> 'x' AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '9' SECOND;

-- A filter on the side that can be null
SELECT a.id FROM a LEFT JOIN b ON a.k = b.k AND a.v = b.v WHERE b.s IS NULL;

-- A stream with itself [append]
SELECT x.id, y.id AS later FROM a x LEFT JOIN a y
ON x.k = y.k AND y.ts > x.ts AND y.ts <= x.ts + INTERVAL '6' SECOND;

-- USING, with rows that repeat
SELECT k, l.s, r.v FROM (SELECT k, s FROM a) l FULL JOIN (SELECT k, v FROM b) r USING (k);
SELECT coalesce(a.k, b.k), a.s, b.v FROM a FULL JOIN b ON a.k = b.k;

-- A stream with its own aggregate
SELECT a.id FROM a JOIN (SELECT k, max(v) AS peak FROM a GROUP BY k) m ON a.k = m.k AND v = peak;
