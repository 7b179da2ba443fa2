"""A stream through weirql against one batch query in DuckDB."""

from functools import partial

from harness import PARQUET, Bench, memory, ratio, row, seconds, table
from page_views import FULL_ROWS, Workload

WORKLOADS = {
    "json": Workload("json"),
    "csv": Workload("csv"),
    "parquet": Workload("parquet"),
    "overlap": Workload("parquet", "country", 3600, 60),
    "many-keys": Workload("parquet", "user_id", 3600, 3600),
}
CHECKPOINT = ("--checkpoint", "checkpoint")


def run(bench: Bench) -> None:
    rows, ratios = bench.scaled(FULL_ROWS), {}
    table(
        f"A windowed aggregate over {rows:,} rows",
        *("Workload", "weirql", "DuckDB", "weirql over DuckDB", "weirql's memory"),
        *("DuckDB's memory", "With `--checkpoint`", "Over without"),
    )
    for name in filter(bench.wants, WORKLOADS):
        job = WORKLOADS[name].job(bench, rows)
        bench.verify(name, job)
        bench.verify(f"{name} with a checkpoint", job, *CHECKPOINT)
        ours, theirs, durable = bench.medians(
            bench.timed(job, sink=PARQUET),
            partial(bench.duckdb, job),
            bench.timed(job, *CHECKPOINT, sink=PARQUET),
        )
        ratios[name] = ours.seconds / theirs.seconds
        row(
            *(f"`{name}`", seconds(ours), seconds(theirs), f"**{ratio(ours, theirs)}**"),
            *(memory(ours), memory(theirs), seconds(durable), ratio(durable, ours)),
        )
    bench.charted["windowed aggregates"] = ratios
