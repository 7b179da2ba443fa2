"""What workers cost and gain, with all processes on this machine."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from harness import (
    NOOP,
    Bench,
    Cost,
    Failure,
    Job,
    batch_seconds,
    progress,
    ratio,
    row,
    seconds,
    table,
)
from page_views import FULL_ROWS, Workload

SMALL_BATCHES = 500
WORKLOADS = {
    "json": Workload("json"),
    "csv": Workload("csv"),
    "parquet": Workload("parquet"),
    "many-keys": Workload("parquet", "user_id", 3600, 3600),
}


def run(bench: Bench) -> None:
    with workers(bench, 2) as addresses:
        one, two = (f"--workers={','.join(addresses[:count])}" for count in (1, 2))
        if bench.wants("fixed"):
            fixed_cost(bench, two)
        names = list(filter(bench.wants, WORKLOADS))
        if names:
            speed_up(bench, names, one, two)


@contextmanager
def workers(bench: Bench, count: int) -> Iterator[list[str]]:
    """The addresses of workers with one thread each. They end with the block."""
    command = [str(bench.binary), "worker", "--listen=0", "--threads=1"]
    with ExitStack() as stack:
        addresses = []
        for _ in range(count):
            worker = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            )
            stack.callback(worker.kill)
            said = worker.stderr.readline() if worker.stderr else ""
            if not said.startswith("listening on "):
                raise Failure(f"a worker did not start: {said}")
            addresses.append(said.split()[-1])
        yield addresses


def fixed_cost(bench: Bench, two: str) -> None:
    table("A micro-batch of 100 rows", "Query", "One process", "Two workers")
    job = small_job(bench)
    twice = Job(
        job.streams,
        "SELECT n, count(*) FROM (SELECT k, count(*) AS n FROM s GROUP BY k) GROUP BY n EMIT CHANGES",
        f"SELECT {SMALL_BATCHES}, 100",
    )

    def small_batch(job: Job, *flags: str) -> Cost:
        folder = bench.folder()
        cost = bench.weirql(job.script(NOOP), folder, "--once", "--progress=progress", *flags)
        return Cost(batch_seconds(progress(folder)[1:]), cost.megabytes)

    cases = {
        "one shuffle": (job, []),
        "one shuffle, with `--checkpoint`": (job, ["--checkpoint=saved"]),
        "two shuffles": (twice, []),
    }
    for name, (case, flags) in cases.items():
        bench.verify(name, case, two, *flags)
        runs = (partial(small_batch, case, *flags, *cluster) for cluster in ([], [two]))
        alone, spread = (f"{cost.seconds * 1000:.2f} ms" for cost in bench.medians(*runs))
        row(name, alone, f"**{spread}**")


def small_job(bench: Bench) -> Job:
    """Every file has each of 100 keys once."""

    def fill(folder: Path) -> None:
        for part in range(SMALL_BATCHES):
            (folder / f"{part:03}.json").write_text("".join(f'{{"k":{k}}}\n' for k in range(100)))

    path = bench.cached(f"small-batches-{SMALL_BATCHES}", fill)
    return Job(
        f"CREATE STREAM s (k INT) USING json OPTIONS (path '{path}', maxFilesPerTrigger '1');",
        "SELECT k, count(*) AS n FROM s GROUP BY k EMIT UPDATE",
        f"FROM range(100) keys, range(1, {SMALL_BATCHES + 1}) counts",
    )


def speed_up(bench: Bench, names: list[str], one: str, two: str) -> None:
    times = "One process", "One worker", "Two workers", "Two over one"
    table("One thread each", "Workload", *times, "Bytes shuffled per row", "Shares of the state")
    for name in names:
        job = WORKLOADS[name].job(bench, bench.scaled(FULL_ROWS))
        bench.verify(f"{name} on one worker", job, one)
        rows_in, _ = bench.verify(f"{name} on two workers", job, two)
        batches = [report["workers"] for report in progress(bench.scratch / "run")]
        shuffled = sum(worker["shuffleBytesWritten"] for batch in batches for worker in batch)
        held = max(([worker["numStateRows"] for worker in batch] for batch in batches), key=sum)
        costs = bench.medians(*(bench.timed(job, flag) for flag in ("--threads=1", one, two)))
        row(
            f"`{name}`",
            *map(seconds, costs),
            f"**{ratio(costs[1], costs[2])}**",
            f"{shuffled / rows_in:.1f}",
            ", ".join(f"{rows / sum(held):.1%}" for rows in held),
        )
