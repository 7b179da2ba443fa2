"""The TPC-H queries over tables of Parquet files, against DuckDB."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from environments import python_with
from harness import PARQUET, Bench, Failure, Job, written
from ratio_table import RatioTable

QUERIES = [f"q{number}" for number in range(1, 23)]
# With less data, some queries have no rows to check.
LEAST_SCALE = 0.01
EXIT_REFUSED = 2


def run(bench: Bench) -> None:
    if not bench.arguments.tpch_queries:
        print("tpch is left out, as it needs --tpch-queries", file=sys.stderr)
        return
    queries = {name: query_text(bench, name) for name in filter(bench.wants, QUERIES)}
    scale = max(LEAST_SCALE, bench.arguments.scale)
    table = RatioTable(bench, f"TPC-H at scale factor {scale:g}", "Query")
    for name, sql in queries.items():
        job = over_tables(sql, tables(bench, scale))
        if why := verify(bench, name, job):
            table.leave_out(name, why)
        else:
            table.time(name, job)
    table.summarize()
    if left_out := [f"`{name}`" for name in queries if name not in table.ratios]:
        print(f"\nThese gave no answer, and have no ratio: {', '.join(left_out)}.")


def query_text(bench: Bench, name: str) -> str:
    file: Path = bench.arguments.tpch_queries / f"{name}.sql"
    if not file.is_file():
        raise Failure(f"there is no file {file}; --tpch-queries needs q1.sql to q22.sql")
    return re.sub(r"^\s*--.*", "", file.read_text(), flags=re.MULTILINE).strip().rstrip(";")


def tables(bench: Bench, scale: float) -> Path:
    """A folder with a file for each table."""

    def fill(folder: Path) -> None:
        generator = shutil.which("tpchgen-cli") or str(
            python_with(bench.cache / "tpchgen", ["tpchgen-cli==4.*"]).with_name("tpchgen-cli")
        )
        options = ["--scale-factor", f"{scale:g}", "--output-dir", str(folder), "--quiet"]
        subprocess.run([generator, "parquet", *options], check=True)

    return bench.cached(f"tpch-{scale:g}", fill)


def over_tables(sql: str, folder: Path) -> Job:
    words = set(re.findall(r"\w+", sql.lower()))
    files = [file for file in sorted(folder.glob("*.parquet")) if file.stem in words]
    return Job(
        "".join(f"CREATE TABLE {f.stem} USING parquet OPTIONS (path '{f}');\n" for f in files),
        f"{sql}\nEMIT APPEND",
        sql,
        "".join(f"CREATE OR REPLACE VIEW {f.stem} AS FROM read_parquet('{f}');" for f in files),
    )


def verify(bench: Bench, name: str, job: Job) -> str | None:
    """Checks weirql's answer. If it refuses the query or takes too long, says which."""
    folder, timeout = bench.folder(), bench.arguments.tpch_timeout
    command = [str(bench.binary), "-c", job.script(PARQUET), "--quiet", "--drain"]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        return f"over {timeout:g} s"
    if done.returncode == EXIT_REFUSED:
        reason = done.stderr.partition("error: ")[2].partition("\n")[0]
        print(f"{name} is refused: {reason}", file=sys.stderr)
        return "refused"
    if done.returncode:
        raise Failure(f"{name}: exit status {done.returncode}\n{done.stderr.strip()}")
    bench.duck.execute(job.views)
    bench.check(name, written(folder), job.answer)
    return None
