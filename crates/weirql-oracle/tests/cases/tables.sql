-- INNER [append]
SELECT a.id, t.id AS partner, t.s FROM a INNER JOIN t ON a.k = t.k AND a.v <> t.v;

-- LEFT [append]
SELECT a.id, t.id AS partner, t.s FROM a LEFT JOIN t ON a.k = t.k AND a.v <> t.v;

-- The table on the left [append]
SELECT a.id, t.id AS partner FROM t RIGHT JOIN a ON a.s = t.s;

-- SEMI [append]
SELECT a.id FROM a LEFT SEMI JOIN t ON a.v = t.v;

-- ANTI [append]
SELECT a.id FROM a LEFT ANTI JOIN t ON a.v = t.v;

-- No key [append]
SELECT a.id, t.id AS partner FROM a JOIN t ON a.v < t.v;

-- IN [append]
SELECT id FROM a WHERE v IN (SELECT v FROM t);

-- NOT IN [append]
SELECT id FROM a WHERE v NOT IN (SELECT v FROM t WHERE id < 3);

-- NOT EXISTS [append]
SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.k = a.k AND t.v > a.v);

-- An aggregate of the table [append]
SELECT a.id, n FROM a LEFT JOIN (SELECT s, count(*) AS n FROM t GROUP BY s) g ON a.s = g.s;

-- An updating input [complete]
SELECT g.k, n, t.id FROM (SELECT k, count(*) AS n FROM a GROUP BY k) g LEFT JOIN t ON n = t.v;
