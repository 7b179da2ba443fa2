"""Large state, resuming from it, long runs and many files. Each is measured once."""

import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from harness import (
    PARQUET,
    Bench,
    Failure,
    Job,
    measure,
    memory,
    progress,
    row,
    seconds,
    table,
    written,
)

CHECKPOINT = ("--checkpoint", "checkpoint")
TOTALS = "SELECT k, count(*) AS n, sum(v) AS total FROM s GROUP BY k"


def run(bench: Bench) -> None:
    parts = {"large": large, "resume": resume, "long": long_run, "files": many_files}
    for name in filter(bench.wants, parts):
        parts[name](bench)


def key_files(bench: Bench, keys: int) -> Path:
    """Every key twice, in scattered order, so that the second visit finds it long untouched."""

    def fill(folder: Path) -> None:
        for part in range(20):
            numbers = f"range({keys * part // 10}, {keys * (part + 1) // 10}) numbers(n)"
            query = f"SELECT n * 2147483647 % {keys} AS k, n % 1000 AS v FROM {numbers}"
            bench.duck.execute(f"COPY ({query}) TO '{folder}/{part:02}.parquet'")

    return bench.cached(f"keys-{keys}", fill)


def totals(path: Path, mode: str) -> Job:
    streams = f"CREATE STREAM s USING parquet OPTIONS (path '{path}', maxFilesPerTrigger '1');"
    return Job(streams, f"{TOTALS} EMIT {mode}", f"WITH s AS (FROM '{path}/*.parquet') {TOTALS}")


def large(bench: Bench) -> None:
    keys = bench.scaled(10_000_000)
    job = totals(key_files(bench, keys), "APPEND")
    table(f"A count and a sum for {keys:,} keys", "`--memory-limit`", "Time", "Peak memory")
    for flags in ([], ["--memory-limit", "256MB"]):
        folder = bench.folder()
        cost = bench.weirql(job.script(PARQUET), folder, "--drain", *flags)
        bench.check("large state", written(folder), job.answer)
        row(flags[-1] if flags else "default", seconds(cost), memory(cost))


def file_sizes(folder: Path) -> dict[Path, int]:
    """A running query may remove files while they are listed."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                sizes[Path(parent, name)] = Path(parent, name).stat().st_size
    return sizes


def resume(bench: Bench) -> None:
    keys, folder, inputs = bench.scaled(10_000_000), bench.folder(), bench.folder("input")
    for file in sorted(key_files(bench, keys).iterdir()):
        os.link(file, inputs / file.name)
    job = totals(inputs, "UPDATE")
    first = bench.weirql(job.script(PARQUET), folder, "--once", *CHECKPOINT)
    before, results = file_sizes(folder / "checkpoint"), set(folder.glob("result/*.parquet"))

    touched = f"SELECT n * {keys // 1000} AS k, n AS v FROM range(1000) numbers(n)"
    bench.duck.execute(f"COPY ({touched}) TO '{inputs}/more.parquet'")
    second = bench.weirql(job.script(PARQUET), folder, "--once", *CHECKPOINT)
    fresh = [str(path) for path in set(folder.glob("result/*.parquet")) - results]
    answer = f"FROM ({job.answer}) WHERE k IN (SELECT k FROM ({touched}))"
    bench.check("resuming", f"FROM read_parquet({fresh})", answer)
    after = file_sizes(folder / "checkpoint")
    added = sum(max(0, size - before.get(path, 0)) for path, size in after.items())

    table(f"Resuming with {keys:,} keys", "Run", "Time", "Peak memory", "Added to the checkpoint")
    row("build the state", seconds(first), memory(first), f"{sum(before.values()) / 1e6:,.1f} MB")
    row("resume, and touch 1,000 keys", seconds(second), memory(second), f"{added / 1e3:,.1f} kB")


def long_run(bench: Bench) -> None:
    """The source is paced finely enough to have a few events for every micro-batch."""
    batches, folder = bench.scaled(100_000, least=500), bench.folder()
    job = Job(
        """CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL 0 SECONDS)
           USING nexmark OPTIONS (table 'bid', rowsPerSecond '5000');""",
        """SELECT unix_millis(window.start) AS start, auction % 100 AS k, count(*) AS n
           FROM bid GROUP BY window(dateTime, '100 milliseconds'), k EMIT APPEND""",
        # A window has 1,000 events, of which 920 are bids. Rounding takes 5 from the first.
        f"""SELECT start, if(start = 1577836800000, 915, 920) FROM (
              SELECT unnest(range(1577836800000, max(start) + 1, 100)) AS start {written(folder)})""",
    )
    flags = "--max-batches", str(batches), "--progress", "progress", *CHECKPOINT
    # The batches done, the resident megabytes and the checkpoint's bytes, ten times a second.
    samples: list[tuple[int, float, int]] = []
    (folder / "progress").touch()
    with (
        open(folder / "progress", "rb") as reports,
        bench.started(job.script(PARQUET), folder, *flags) as process,
    ):
        done = 0
        while process.poll() is None:
            done += reports.read().count(b"\n")
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            stored = sum(file_sizes(folder / "checkpoint").values())
            samples.append((done, pages * os.sysconf("SC_PAGE_SIZE") / 1e6, stored))
            time.sleep(0.1)
        if process.returncode:
            raise Failure("the long run failed")
    bench.check("the long run", f"SELECT start, sum(n) {written(folder)} GROUP BY 1", job.answer)

    table(f"{batches:,} micro-batches", "Batches", "Mean time", "Peak memory", "Peak checkpoint")
    # From start to start, since a batch's own duration leaves out the wait for the disk.
    starts = [datetime.fromisoformat(report["timestamp"]) for report in progress(folder)]
    for part in range(5):
        start, end = batches * part // 5, batches * (part + 1) // 5
        if seen := [sample for sample in samples if start <= sample[0] <= end]:
            row(
                f"{start:,} to {end:,}",
                f"{(starts[end - 1] - starts[start]).total_seconds() * 1e3 / (end - start):.2f} ms",
                f"{max(sample[1] for sample in seen):,.0f} MB",
                f"{max(sample[2] for sample in seen) / 1e3:,.0f} kB",
            )


def many_files(bench: Bench) -> None:
    count, folder = bench.scaled(100_000), bench.folder()

    def fill(inputs: Path) -> None:
        for number in range(count):
            (inputs / f"{number:06}.json").write_text(f'{{"k":{number % 10},"v":{number}}}\n')

    path = bench.cached(f"files-{count}", fill)
    job = Job(
        f"CREATE STREAM s (k BIGINT, v BIGINT) USING json OPTIONS (path '{path}');",
        f"{TOTALS} EMIT APPEND",
        f"WITH s AS (SELECT v % 10 AS k, v FROM range({count}) numbers(v)) {TOTALS}",
    )
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", str(bench.binary)]
    cost, _ = measure([*limited, "-c", job.script(PARQUET), "--drain", *CHECKPOINT], folder)
    bench.check("many files", written(folder), job.answer)
    stored = sum(file_sizes(folder / "checkpoint").values())
    table("A folder of files, with 256 descriptors", "Files", "Time", "Peak memory", "Checkpoint")
    row(f"{count:,}", seconds(cost), memory(cost), f"{stored / 1e6:,.1f} MB")
