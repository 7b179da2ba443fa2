-- IN [append]
SELECT id FROM a WHERE v IN (SELECT v FROM b WHERE k = 1);

-- NOT IN, which one null empties [pinned]
SELECT id FROM a WHERE v NOT IN (SELECT v FROM b WHERE id % 7 = 6);

-- NOT IN an updating result, whose null can go again [pinned]
SELECT id FROM a WHERE v NOT IN (SELECT nullif(count(*) % 6, 0) FROM b GROUP BY s);

-- IN an updating result
SELECT id FROM a WHERE k IN (SELECT k FROM b GROUP BY k HAVING count(*) % 2 = 1);

-- EXISTS [append]
SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v > a.v);

-- NOT EXISTS
SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.s = a.s);

-- NOT EXISTS within a range of time [append]
SELECT id FROM a WHERE v > 0 AND NOT EXISTS (
  SELECT 1 FROM b WHERE b.k = a.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '7' SECOND);

-- Two subqueries
SELECT id FROM a
WHERE k IN (SELECT k FROM b) AND NOT EXISTS (SELECT 1 FROM a x WHERE x.k = a.k AND x.v > a.v);
