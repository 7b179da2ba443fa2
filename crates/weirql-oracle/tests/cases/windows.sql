-- Sessions, which merge [append] [complete]
SELECT k, session_window.start, session_window.end, count(*), sum(v), max(s)
FROM a GROUP BY k, session_window(ts, '5 seconds');
WITH reach AS (
  SELECT *, ts + INTERVAL '5' SECOND AS until,
    max(ts + INTERVAL '5' SECOND) OVER (
      PARTITION BY k ORDER BY ts, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
  FROM a
), numbered AS (
  SELECT *, count(CASE WHEN ts > reached THEN 1 END) OVER (PARTITION BY k ORDER BY ts, id) AS visit
  FROM reach
)
SELECT k, min(ts), max(until), count(*), sum(v), max(s) FROM numbered GROUP BY k, visit;

-- Sessions with a computed gap [append] [complete]
SELECT k, session_window.start, session_window.end, count(*)
FROM a GROUP BY k, session_window(ts, CASE WHEN v > 7 THEN '12 seconds' ELSE '2 seconds' END);
WITH reach AS (
  SELECT *, ts + CASE WHEN v > 7 THEN INTERVAL '12' SECOND ELSE INTERVAL '2' SECOND END AS until,
    max(ts + CASE WHEN v > 7 THEN INTERVAL '12' SECOND ELSE INTERVAL '2' SECOND END) OVER (
      PARTITION BY k ORDER BY ts, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
  FROM a
), numbered AS (
  SELECT *, count(CASE WHEN ts > reached THEN 1 END) OVER (PARTITION BY k ORDER BY ts, id) AS visit
  FROM reach
)
SELECT k, min(ts), max(until), count(*) FROM numbered GROUP BY k, visit;

-- SESSION, with a DISTINCT measure [append]
SELECT k, window_start, window_end, count(DISTINCT v)
FROM TABLE(SESSION(TABLE a PARTITION BY k, DESCRIPTOR(ts), INTERVAL '8' SECOND))
GROUP BY k, window_start, window_end;
WITH reach AS (
  SELECT *, ts + INTERVAL '8' SECOND AS until,
    max(ts + INTERVAL '8' SECOND) OVER (
      PARTITION BY k ORDER BY ts, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
  FROM a
), numbered AS (
  SELECT *, count(CASE WHEN ts > reached THEN 1 END) OVER (PARTITION BY k ORDER BY ts, id) AS visit
  FROM reach
)
SELECT k, min(ts), max(until), count(DISTINCT v) FROM numbered GROUP BY k, visit;

-- An aggregate over sessions [complete]
SELECT k, count(*), max(n)
FROM (SELECT k, count(*) AS n FROM a GROUP BY k, session_window(ts, '4 seconds')) GROUP BY k;
WITH reach AS (
  SELECT *, ts + INTERVAL '4' SECOND AS until,
    max(ts + INTERVAL '4' SECOND) OVER (
      PARTITION BY k ORDER BY ts, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
  FROM a
), numbered AS (
  SELECT *, count(CASE WHEN ts > reached THEN 1 END) OVER (PARTITION BY k ORDER BY ts, id) AS visit
  FROM reach
)
SELECT k, count(*), max(n) FROM (SELECT k, count(*) AS n FROM numbered GROUP BY k, visit) GROUP BY k;

-- TUMBLE [append] [complete]
SELECT window_start, k, count(DISTINCT v), sum(v) FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY window_start, window_end, k;
SELECT date_bin(INTERVAL '10' SECOND, ts), k, count(DISTINCT v), sum(v) FROM a GROUP BY 1, 2;

-- HOP, with a DISTINCT measure [append] [complete] [pinned]
SELECT window_start, count(DISTINCT k), min(v)
FROM TABLE(HOP(TABLE a, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '15' SECOND))
GROUP BY window_start, window_end;
SELECT date_bin(INTERVAL '5' SECOND, ts) - back, count(DISTINCT k), min(v)
FROM a, (VALUES (INTERVAL '0' SECOND), (INTERVAL '5' SECOND), (INTERVAL '10' SECOND)) AS s(back)
GROUP BY 1;

-- CUMULATE [append] [complete]
SELECT window_start, window_end, k, count(*)
FROM TABLE(CUMULATE(TABLE a, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '15' SECOND))
GROUP BY window_start, window_end, k;
SELECT began, began + size, k, count(*)
FROM (SELECT *, date_bin(INTERVAL '15' SECOND, ts) AS began FROM a),
  (VALUES (INTERVAL '5' SECOND), (INTERVAL '10' SECOND), (INTERVAL '15' SECOND)) AS s(size)
WHERE ts < began + size GROUP BY 1, 2, 3;

-- A window over windows [append] [complete] [pinned]
SELECT window.start, max(n), sum(n)
FROM (SELECT window AS small, k, count(*) AS n FROM a GROUP BY window(ts, '5 seconds'), k)
GROUP BY window(window_time(small), '20 seconds');
SELECT date_bin(INTERVAL '20' SECOND, small), max(n), sum(n)
FROM (SELECT date_bin(INTERVAL '5' SECOND, ts) AS small, k, count(*) AS n FROM a GROUP BY 1, 2)
GROUP BY 1;

-- The top two of each window [append]
SELECT window_start, id FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '10' SECOND))
QUALIFY row_number() OVER (PARTITION BY window_start, window_end ORDER BY v DESC, id) <= 2;
SELECT date_bin(INTERVAL '10' SECOND, ts), id FROM a QUALIFY row_number() OVER (
  PARTITION BY date_bin(INTERVAL '10' SECOND, ts) ORDER BY v DESC NULLS LAST, id) <= 2;

-- The busiest keys of each window [append]
SELECT window.start, k, n
FROM (SELECT window, k, count(*) AS n FROM a GROUP BY window(ts, '10 seconds'), k)
QUALIFY rank() OVER (PARTITION BY window ORDER BY n DESC) = 1;
SELECT * FROM (SELECT date_bin(INTERVAL '10' SECOND, ts) AS w, k, count(*) AS n FROM a GROUP BY 1, 2)
QUALIFY rank() OVER (PARTITION BY w ORDER BY n DESC) = 1;

-- An outer join of equal windows [append]
SELECT l.id, r.id AS partner
FROM (SELECT * FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '10' SECOND))) l
FULL JOIN (SELECT * FROM TABLE(TUMBLE(TABLE b, DESCRIPTOR(ts), INTERVAL '10' SECOND))) r
ON l.k = r.k AND l.window_start = r.window_start AND l.window_end = r.window_end;
SELECT a.id, b.id AS partner FROM a FULL JOIN b
ON a.k = b.k AND date_bin(INTERVAL '10' SECOND, a.ts) = date_bin(INTERVAL '10' SECOND, b.ts);

-- An outer join of windowed aggregates [append]
SELECT l.window.start, l.k, n, total
FROM (SELECT window, k, count(*) AS n FROM a GROUP BY window(ts, '10 seconds'), k) l
LEFT JOIN (SELECT window, k, sum(v) AS total FROM b GROUP BY window(ts, '10 seconds'), k) r
ON l.window = r.window AND l.k = r.k;
SELECT l.w, l.k, n, total
FROM (SELECT date_bin(INTERVAL '10' SECOND, ts) AS w, k, count(*) AS n FROM a GROUP BY 1, 2) l
LEFT JOIN (SELECT date_bin(INTERVAL '10' SECOND, ts) AS w, k, sum(v) AS total FROM b GROUP BY 1, 2) r
ON l.w = r.w AND l.k = r.k;
