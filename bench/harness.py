"""What all suites share: cached inputs, timed runs, checked answers and tables."""

import argparse
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb

HERE = Path(__file__).resolve().parent
NOOP = "CREATE SINK result USING noop;"
PARQUET = "CREATE SINK result USING parquet OPTIONS (path 'result');"


class Failure(Exception):
    """A run that failed, or a wrong answer."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Job:
    """A streaming query, and the batch query for DuckDB that gives its answer."""

    streams: str
    query: str
    answer: str
    views: str = ""  # DuckDB's statements that declare what `answer` reads.

    def script(self, sink: str) -> str:
        return f"{self.streams}\n{sink}\nINSERT INTO result {self.query}"


class Bench:
    def __init__(self, arguments: argparse.Namespace, binary: Path) -> None:
        self.arguments, self.binary = arguments, binary
        self.cache: Path = arguments.cache.resolve()
        self.cache.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.cache))
        self.duck = duckdb.connect(config={"temp_directory": str(self.scratch / "duckdb")})
        self.duck.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        # weirql's time over DuckDB's, by suite and workload.
        self.charted: dict[str, dict[str, float]] = {}

    def clean_up(self) -> None:
        self.duck.close()
        shutil.rmtree(self.scratch)

    def scaled(self, full: int, least: int = 1000) -> int:
        return max(least, round(full * float(self.arguments.scale)))

    def wants(self, case: str) -> bool:
        return not self.arguments.only or case in self.arguments.only

    def cached(self, name: str, fill: Callable[[Path], object]) -> Path:
        """The folder of inputs with this name, which `fill` writes the first time."""
        folder = self.cache / "data" / name
        if not folder.exists():
            print(f"writing {folder}", file=sys.stderr)
            draft = self.folder("draft")
            fill(draft)
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)
        return folder

    def folder(self, name: str = "run") -> Path:
        """An empty folder, which takes the place of the last one of this name."""
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        (self.scratch / name).mkdir()
        return self.scratch / name

    def weirql(self, script: str, folder: Path, *flags: str) -> Cost:
        return measure([str(self.binary), "-c", script, "--quiet", *flags], folder)[0]

    def duckdb(self, job: Job) -> Cost:
        statement = f"COPY ({job.answer}) TO 'result.parquet'"
        command = [sys.executable, str(HERE / "duckdb_peer.py"), job.views, statement]
        cost, printed = measure(command, self.folder("peer"))
        return Cost(float(printed[-1]), cost.megabytes)

    def timed(self, job: Job, *flags: str, sink: str = NOOP) -> Callable[[], Cost]:
        return lambda: self.weirql(job.script(sink), self.folder(), "--drain", *flags)

    def medians(self, *contenders: Callable[[], Cost]) -> list[Cost]:
        """Each one's median cost. They take turns, so a slow spell of the machine hits all."""
        rounds = [[run() for run in contenders] for _ in range(self.arguments.runs)]
        return [
            Cost(
                statistics.median(cost.seconds for cost in costs),
                statistics.median(cost.megabytes for cost in costs),
            )
            for costs in zip(*rounds, strict=True)
        ]

    def verify(self, name: str, job: Job, *flags: str) -> tuple[int, int]:
        """Runs the job into files and checks them. Gives the rows that went in and came out."""
        folder = self.folder()
        self.weirql(job.script(PARQUET), folder, "--drain", "--progress", "progress", *flags)
        self.duck.execute(job.views)
        self.check(name, written(folder), job.answer)
        return rows_in_and_out(folder)

    def check(self, name: str, found: str, expected: str) -> None:
        """Compares two queries' rows, column by column in order. A last `_diff` is summed up."""
        try:
            wrong, rows = self.duck.execute(self.comparison(found, expected)).fetchall()[0]
        except duckdb.Error as error:
            raise Failure(f"{name}: the answer cannot be checked: {error}") from error
        if wrong or not rows:
            raise Failure(f"{name}: {wrong} rows differ from the batch answer, which has {rows}")

    def comparison(self, found: str, expected: str) -> str:
        """Rows are matched by their exact columns. Doubles may then differ by rounding."""
        types = [str(kind) for kind in self.duck.sql(expected).types]
        result = self.duck.sql(found)
        columns = result.columns
        weight = columns.pop() if columns[-1] == "_diff" else "1"
        if len(columns) != len(types):
            raise Failure(f"{len(types)} columns were expected, and these came: {columns}")
        names = [f"c{index}" for index in range(len(types))]
        typed = list(zip(names, types, strict=True))
        exact = ", ".join(["0", *(f"{c}::{kind}" for c, kind in typed if kind != "DOUBLE")])
        doubles = [name for name, kind in typed if kind == "DOUBLE"]
        values = f"hash({exact}) AS key" + "".join(f", {c}::DOUBLE AS {c}" for c in doubles)
        differs = ["sum(weight) <> 0"]
        for c in doubles:
            rounding = last_digit(str(result.types[names.index(c)]))
            allowed = f"1e-9 * sum(abs({c})) + {rounding} * sum(expected)"
            differs.append(f"sum(weight) FILTER ({c} IS NULL) <> 0")
            differs.append(f"abs(sum(weight * {c})) > {allowed}")
        return f"""
            SELECT count(*) FILTER (differs), coalesce(sum(expected), 0) FROM (
              SELECT {" OR ".join(differs)} AS differs, sum(expected) AS expected FROM (
                SELECT {values}, {weight} AS weight, 0 AS expected
                FROM ({found}) found({", ".join(names)})
                UNION ALL SELECT {values}, -1, 1 FROM ({expected}) answer({", ".join(names)})
              ) GROUP BY key)"""

    @contextmanager
    def started(self, script: str, folder: Path, *flags: str) -> Iterator[subprocess.Popen[str]]:
        """A running weirql, whose stdout can be read. It ends with the block."""
        command = [str(self.binary), "-c", script, "--quiet", *flags]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()


def last_digit(kind: str) -> float:
    """The unit of a decimal type, or 0. weirql rounds a quotient that in DuckDB is a double."""
    decimal = re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", kind)
    return 10.0 ** -int(decimal[1]) if decimal else 0.0


def measure(command: list[str], folder: Path) -> tuple[Cost, list[str]]:
    """A command's cost, and the lines that it printed."""
    watched = [sys.executable, "-S", str(HERE / "stopwatch.py"), *command]
    done = subprocess.run(watched, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"{' '.join(command)}\n{done.stderr.strip()}")
    *printed, cost = done.stdout.splitlines()
    return Cost(*map(float, cost.split())), printed


def written(folder: Path) -> str:
    """The rows that a run in `folder` gave to the Parquet sink."""
    return f"FROM read_parquet('{folder}/result/*.parquet')"


def progress(folder: Path) -> list[dict[str, Any]]:
    """The reports of a run with `--progress progress`."""
    return [json.loads(line) for line in (folder / "progress").read_text().splitlines()]


def started_at(report: dict[str, Any]) -> float:
    """When a micro-batch began, in seconds."""
    return datetime.fromisoformat(report["timestamp"]).timestamp()


def rows_in_and_out(folder: Path) -> tuple[int, int]:
    reports = progress(folder)
    rows_out = sum(report["sink"]["numOutputRows"] for report in reports)
    return sum(report["numInputRows"] for report in reports), rows_out


def batch_seconds(reports: Iterable[dict[str, Any]]) -> float:
    """The median time of a micro-batch, from its rate, since durations are whole milliseconds."""
    return statistics.median(
        float(report["numInputRows"] / report["processedRowsPerSecond"])
        for report in reports
        if report["numInputRows"]
    )


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[math.ceil(len(values) * fraction) - 1]


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    """Prints a row at once, so that a long suite shows how far it is."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def seconds(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s"


def memory(cost: Cost) -> str:
    return f"{cost.megabytes:,.0f} MB"


def ratio(cost: Cost, base: Cost) -> str:
    return f"{cost.seconds / base.seconds:.2f}"
