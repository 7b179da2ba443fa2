"""A table of weirql's time and memory beside DuckDB's, with a row for each job."""

import statistics
from functools import partial

from harness import PARQUET, Bench, Job, memory, ratio, row, seconds, table

COLUMNS = ["weirql", "DuckDB", "weirql over DuckDB"]
COLUMNS += ["weirql's memory", "DuckDB's memory", "Memory over DuckDB's"]


class RatioTable:
    def __init__(self, bench: Bench, title: str, first_column: str) -> None:
        self.bench = bench
        self.ratios: dict[str, float] = {}
        table(title, first_column, *COLUMNS)

    def time(self, name: str, job: Job) -> None:
        """Times a job whose answer has been checked."""
        ours, theirs = self.bench.medians(
            self.bench.timed(job, sink=PARQUET), partial(self.bench.duckdb, job)
        )
        self.ratios[name] = ours.seconds / theirs.seconds
        row(
            *(f"`{name}`", seconds(ours), seconds(theirs), f"**{ratio(ours, theirs)}**"),
            *(memory(ours), memory(theirs), f"{ours.megabytes / theirs.megabytes:.2f}"),
        )

    def leave_out(self, name: str, why: str) -> None:
        row(f"`{name}`", why, *[""] * (len(COLUMNS) - 1))

    def summarize(self) -> None:
        if self.ratios:
            mean = statistics.geometric_mean(self.ratios.values())
            worst = max(self.ratios, key=self.ratios.__getitem__)
            print(f"\nThe geometric mean of {len(self.ratios)} ratios is **{mean:.2f}**.", end=" ")
            print(f"The worst is {self.ratios[worst]:.2f}, for `{worst}`.")
