"""A stream through weirql against one batch query in DuckDB."""

from functools import partial
from pathlib import Path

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
            partial(bench.duckdb, job.answer),
            bench.timed(job, *CHECKPOINT, sink=PARQUET),
        )
        ratios[name] = ours.seconds / theirs.seconds
        row(
            *(f"`{name}`", seconds(ours), seconds(theirs), f"**{ratio(ours, theirs)}**"),
            *(memory(ours), memory(theirs), seconds(durable), ratio(durable, ours)),
        )
    if bench.arguments.chart and ratios:
        draw(ratios, bench.arguments.chart)


def draw(ratios: dict[str, float], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weirql"})
    figure = Figure(figsize=(7, 0.9 + 0.4 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), height=0.6, color="#2a6f97")
    axes.bar_label(bars, fmt="%.2f", padding=-30, color="white")
    axes.axvline(1, color="#444444", linestyle="--", linewidth=1, zorder=0)
    axes.text(1, 1.02, "DuckDB", ha="center", transform=axes.get_xaxis_transform())
    axes.set_xlim(0, 1.1 * max(1, *ratios.values()))
    axes.set_xlabel("weirql's time as a stream, over DuckDB's as a batch (shorter is faster)")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
