"""Stateful operators when all rows have one key, where a scan of the key's rows is quadratic."""

from pathlib import Path

from harness import Bench, Job, ratio, row, seconds, table

# Row `n` comes at second `n`, which lets the batch answers do without the hot key.
QUERIES = {
    "join": (
        """SELECT a.n, b.v FROM a JOIN b
           ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 SECOND EMIT APPEND""",
        "SELECT a.n, b.v FROM a CROSS JOIN range(2) steps(step) JOIN a b ON b.n = a.n + step",
    ),
    "semi-join": (
        "SELECT a.n, a.v FROM a LEFT SEMI JOIN b ON a.k = b.k EMIT APPEND",
        "SELECT n, v FROM a",
    ),
    "session": (
        """SELECT session_window.start, count(*) AS n, sum(v) AS total
           FROM a GROUP BY k, session_window(ts, '10 seconds') EMIT APPEND""",
        "SELECT min(ts), count(*), sum(v) FROM a",
    ),
    "top-n": (
        """SELECT n, v FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC, n) <= 10
           EMIT CHANGES""",
        "SELECT n, v FROM a ORDER BY v DESC, n LIMIT 10",
    ),
    "over": (
        """SELECT n, sum(v) OVER (PARTITION BY k ORDER BY ts) AS total,
                  max(v) OVER (PARTITION BY k ORDER BY ts ROWS 1000 PRECEDING) AS peak
           FROM a EMIT APPEND""",
        "SELECT n, sum(v) OVER (ORDER BY n), max(v) OVER (ORDER BY n ROWS 1000 PRECEDING) FROM a",
    ),
}


def run(bench: Bench) -> None:
    rows_per_file = bench.scaled(50_000, least=250)
    sizes = [f"{rows_per_file * files:,} rows" for files in (4, 40)]
    table("One hot key", "Operator", *sizes, "Ratio")
    for name in filter(bench.wants, QUERIES):
        jobs = [job(bench, name, rows_per_file, files) for files in (4, 40)]
        for each in jobs:
            bench.verify(name, each)
        few, many = bench.medians(*map(bench.timed, jobs))
        row(name, seconds(few), seconds(many), f"**{ratio(many, few)}**")


def job(bench: Bench, name: str, rows_per_file: int, files: int) -> Job:
    def fill(folder: Path) -> None:
        for part in range(files):
            query = f"""
                SELECT n, 1 AS k, to_timestamp(n) AS ts, (hash(n) % 1000000)::BIGINT AS v
                FROM range({part * rows_per_file}, {(part + 1) * rows_per_file}) numbers(n)"""
            bench.duck.execute(f"COPY ({query}) TO '{folder}/{part:03}.parquet'")

    path = bench.cached(f"hot-key-{rows_per_file}-{files}", fill)
    streams = "".join(
        f"""CREATE STREAM {stream} (WATERMARK FOR ts AS ts - INTERVAL 5 SECONDS)
            USING parquet OPTIONS (path '{path}', maxFilesPerTrigger '1');"""
        for stream in "ab"
    )
    query, answer = QUERIES[name]
    return Job(streams, query, f"WITH a AS (FROM '{path}/*.parquet') {answer}")
