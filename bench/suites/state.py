"""Large state, resuming from it, long runs and many files. Each is measured once."""

import json
import os
import subprocess
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from harness import (
    NOOP,
    PARQUET,
    Bench,
    Failure,
    Job,
    measure,
    memory,
    progress,
    ratio,
    row,
    seconds,
    started_at,
    table,
    written,
)
from many_keys import SAMPLED, TOTALS, deliver, each_once, keyed_job, updated_totals

CHECKPOINT = ("--checkpoint", "checkpoint")
RESUMED_MILLIONS = [1, 10, 50]


def run(bench: Bench) -> None:
    if bench.wants("large"):
        large(bench)
    wanted = [n for n in RESUMED_MILLIONS if bench.wants("resume") or bench.wants(f"resume-{n}")]
    if wanted:
        table(
            "Resuming, and touching 1,000 keys",
            *("Keys", "Checkpoint", "First result after a stop", "After a kill"),
            "Longest wait between batches",
        )
    for millions in wanted:
        resume(bench, bench.scaled(millions * 1_000_000, least=100_000))
    if bench.wants("long"):
        long_run(bench)
    if bench.wants("files"):
        many_files(bench)


def large(bench: Bench) -> None:
    """Every key comes twice, so that the second visit finds it long untouched."""
    keys = bench.scaled(10_000_000)
    inputs = deliver(2 * each_once(bench, keys), bench.folder("input"))
    totals, costs = keyed_job(inputs, f"{TOTALS} EMIT APPEND", TOTALS), []
    title = f"A count and a sum for {keys:,} keys"
    table(title, "`--memory-limit`", "Time", "Over the default's", "Peak memory")
    for flags in ([], ["--memory-limit", "256MB"]):
        folder = bench.folder()
        cost = bench.weirql(totals.script(PARQUET), folder, "--drain", *flags)
        bench.check("large state", written(folder), totals.answer)
        costs.append(cost)
        row(flags[-1] if flags else "default", seconds(cost), ratio(cost, costs[0]), memory(cost))


def file_sizes(folder: Path) -> dict[Path, int]:
    """A running query may remove files while they are listed."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                sizes[Path(parent, name)] = Path(parent, name).stat().st_size
    return sizes


def resume(bench: Bench, keys: int) -> None:
    """The load has every key, and then a fifth of them again. The kill comes between the two."""
    folder, inputs, load = bench.folder(), bench.folder("input"), each_once(bench, keys)
    touched = bench.folder("touched") / "keys.parquet"
    some = f"FROM '{load[0].parent}/*.parquet' WHERE {SAMPLED} ORDER BY k LIMIT 1000"
    bench.duck.execute(f"COPY ({some}) TO '{touched}'")
    totals = updated_totals(inputs)
    script = totals.script(PARQUET)

    def first_result() -> float:
        deliver([touched], inputs)
        began = time.perf_counter()
        with bench.started(script, folder, "--once", *CHECKPOINT) as process:
            wait_for_results(process, folder, inputs)
            taken = time.perf_counter() - began
            if process.wait():
                raise Failure("the resumed run failed")
        return taken

    deliver(load, inputs)
    with bench.started(script, folder, *CHECKPOINT) as process:
        wait_for_results(process, folder, inputs)
    after_kill = first_result()
    deliver(load[: len(load) // 5], inputs)
    bench.weirql(script, folder, "--once", *CHECKPOINT)
    after_stop = first_result()
    bench.check("resuming", written(folder), totals.answer)
    stored = sum(file_sizes(folder / "checkpoint").values())
    row(
        *(f"{keys:,}", f"{stored / 1e6:,.0f} MB", f"{after_stop:.2f} s", f"{after_kill:.2f} s"),
        f"{longest_wait(bench, totals, len(os.listdir(inputs))) * 1e3:,.0f} ms",
    )


def wait_for_results(process: subprocess.Popen[str], folder: Path, inputs: Path) -> None:
    """Waits until the sink has published a file for each file of input."""
    while True:
        has_ended = process.poll() is not None
        if len(list(folder.glob("result/[!._]*.parquet"))) >= len(os.listdir(inputs)):
            return
        if has_ended:
            raise Failure("the query ended before it wrote all its results")
        time.sleep(0.002)


def longest_wait(bench: Bench, job: Job, batches: int) -> float:
    """The most seconds from the end of one micro-batch to the start of the next, in a backlog.

    With no file sink, a batch is reported as soon as it ends.
    """
    flags = "--once", "--progress", "/dev/stdout", *CHECKPOINT
    with bench.started(job.script(NOOP), bench.folder("waits"), *flags) as process:
        ends = [(time.perf_counter(), json.loads(line)) for line in process.stdout or []]
        if process.wait() or len(ends) != batches:
            raise Failure("the run that measures pauses failed")
    return max(
        float(end - earlier - report["batchDuration"] / 1e3)
        for (earlier, _), (end, report) in pairwise(ends)
    )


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
    starts = [started_at(report) for report in progress(folder)]
    for part in range(5):
        start, end = batches * part // 5, batches * (part + 1) // 5
        if seen := [sample for sample in samples if start <= sample[0] <= end]:
            row(
                f"{start:,} to {end:,}",
                f"{(starts[end - 1] - starts[start]) * 1e3 / (end - start):.2f} ms",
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
