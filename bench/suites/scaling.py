"""How time grows with threads, rows, overlap and the keys that are held."""

from functools import partial
from pathlib import Path

from harness import (
    NOOP,
    Bench,
    Cost,
    Job,
    batch_seconds,
    memory,
    progress,
    ratio,
    row,
    seconds,
    table,
)
from page_views import FILES, FULL_ROWS, Workload

FORMATS = ["json", "csv", "parquet"]
SMALL_BATCHES = 200


def run(bench: Bench) -> None:
    parts = {"threads": threads, "rows": rows, "windows": windows, "keys": keys}
    for name in filter(bench.wants, parts):
        parts[name](bench)


def threads(bench: Bench) -> None:
    table("Threads", "Format", "Files", "1 thread", "2 threads", "Speed-up")
    for kind in FORMATS:
        for count in (1, FILES):
            job = Workload(kind).job(bench, bench.scaled(FULL_ROWS), count)
            for number in "12":
                bench.verify(f"{kind} on {number} threads", job, "--threads", number)
            one, two = bench.medians(*(bench.timed(job, "--threads", number) for number in "12"))
            row(kind, count, seconds(one), seconds(two), f"**{ratio(one, two)}**")


def rows(bench: Bench) -> None:
    full = bench.scaled(FULL_ROWS)
    sizes = f"{full // 10:,} rows", f"{full:,} rows"
    table("Ten times the rows", "Format", *sizes, "Ratio", "Memory before", "Memory after")
    for kind in FORMATS:
        jobs = [Workload(kind).job(bench, full, pattern=files) for files in ("00[01].*", "*")]
        for job in jobs:
            bench.verify(kind, job)
        few, many = bench.medians(*map(bench.timed, jobs))
        row(kind, seconds(few), seconds(many), f"**{ratio(many, few)}**", memory(few), memory(many))


def windows(bench: Bench) -> None:
    """There are three keys, so that writing the output costs little at any overlap."""
    table("Windows for each row", "Windows", "Rows out", "Time", "Over the time of 2")
    sizes = [2, 10, 60, 600, 3600]
    full = bench.scaled(FULL_ROWS)
    jobs = [Workload("parquet", "device", size, 1).job(bench, full) for size in sizes]
    rows_out = [bench.verify("windows", job)[1] for job in jobs]
    costs = bench.medians(*map(bench.timed, jobs))
    for size, out, cost in zip(sizes, rows_out, costs, strict=True):
        row(f"{size:,}", f"{out:,}", seconds(cost), f"**{ratio(cost, costs[0])}**")


def keys(bench: Bench) -> None:
    table("A micro-batch that touches 100 keys", "Keys held", "Time", "Over the first")
    sizes = [10_000, bench.scaled(10_000_000, least=20_000)]
    jobs = [touching_job(bench, held) for held in sizes]
    for job in jobs:
        bench.verify("keys", job)

    def small_batch(job: Job) -> Cost:
        folder = bench.folder()
        cost = bench.weirql(job.script(NOOP), folder, "--once", "--progress", "progress")
        return Cost(batch_seconds(progress(folder)[1:]), cost.megabytes)

    costs = bench.medians(*(partial(small_batch, job) for job in jobs))
    for held, cost in zip(sizes, costs, strict=True):
        row(f"{held:,}", f"{cost.seconds * 1000:.3f} ms", f"**{ratio(cost, costs[0])}**")


def touching_job(bench: Bench, held: int) -> Job:
    """A first file has every key, and each later one has 100, spread over all of them."""

    def fill(folder: Path) -> None:
        for part in range(SMALL_BATCHES + 1):
            numbers = f"range({part % (held // 100)}, {held // 100 * 100}, {held // 100})"
            source = f"{numbers if part else f'range({held})'} numbers(k)"
            query = f"SELECT k, k % 7 AS v, {part} AS part FROM {source}"
            bench.duck.execute(f"COPY ({query}) TO '{folder}/{part:03}.parquet'")

    path = bench.cached(f"touched-{held}", fill)
    return Job(
        f"CREATE STREAM s USING parquet OPTIONS (path '{path}', maxFilesPerTrigger '1');",
        "SELECT k, count(*) AS n, sum(v) AS total FROM s GROUP BY k HAVING n > 1 EMIT UPDATE",
        f"""SELECT k, 1 + count(*) OVER earlier, k % 7 + sum(v) OVER earlier FROM '{path}/*.parquet'
            WHERE part > 0 WINDOW earlier AS (PARTITION BY k ORDER BY part)""",
    )
