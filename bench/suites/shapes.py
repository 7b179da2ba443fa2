"""Text that defeats a decoder's guesses, and real data, against DuckDB."""

import gzip
import hashlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import PARQUET, Bench, Job, ratio, row, seconds, table
from page_views import Workload, scan

WORKLOADS = {
    "shuffled": ("JSON with shuffled and missing keys", Workload("shuffled")),
    "escaped": ("JSON with escapes", Workload("escaped")),
    "nested": ("Nested JSON", Workload("nested", "request.page")),
    "quoted": ("CSV with every field quoted", Workload("quoted")),
}
FORMATS = {".csv": "csv", ".json": "json", ".jsonl": "json"}
REAL_BYTES = 400_000_000
REAL_FILES = 10


def run(bench: Bench) -> None:
    table("Other shapes of input", "Input", "Rows", "weirql", "DuckDB", "weirql over DuckDB")
    for title, job in jobs(bench):
        rows, _ = bench.verify(title, job)
        ours, theirs = bench.medians(bench.timed(job, sink=PARQUET), partial(bench.duckdb, job))
        row(title, f"{rows:,}", seconds(ours), seconds(theirs), f"**{ratio(ours, theirs)}**")


def jobs(bench: Bench) -> Iterator[tuple[str, Job]]:
    for name in filter(bench.wants, WORKLOADS):
        title, workload = WORKLOADS[name]
        yield title, workload.job(bench, bench.scaled(4_000_000))
    if not bench.arguments.real or not bench.wants("real"):
        return
    for file in sorted(bench.arguments.real.iterdir()):
        kind = FORMATS.get(Path(file.name.removesuffix(".gz")).suffix)
        if kind and (job := real_job(bench, file, kind)):
            yield f"`{file.name}`", job
        elif kind:
            needs = "JSON Lines or CSV with commas, with a time and a text column"
            print(f"{file.name} is left out: it is not {needs}", file=sys.stderr)


def real_job(bench: Bench, file: Path, kind: str) -> Job | None:
    """The first number's sum and the first time's maximum, by a text of few different values."""
    source = f"read_json('{file}')" if kind == "json" else f"read_csv('{file}', sample_size = -1)"
    found = bench.duck.sql(
        f"SELECT column_name, column_type, approx_unique FROM (SUMMARIZE FROM {source})"
    )
    columns = found.fetchall()
    texts = sorted((unique, name) for name, of, unique in columns if of == "VARCHAR" and unique > 2)
    numbers = [(name, of) for name, of, _ in columns if of in ("BIGINT", "DOUBLE")]
    times = [name for name, of, _ in columns if of.startswith("TIMESTAMP")]
    text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    header = text[: text.find(b"\n") + 1] if kind == "csv" else b""
    if not (texts and times) or (kind == "csv" and header.count(b",") < len(columns) - 1):
        return None
    body = text[len(header) :].rstrip(b"\n") + b"\n"
    copies = max(1, round(bench.scaled(REAL_BYTES) / REAL_FILES / len(body)))

    def fill(folder: Path) -> None:
        for part in range(REAL_FILES):
            (folder / f"{part}.{kind}").write_bytes(header + body * copies)

    path = bench.cached(f"real-{hashlib.sha256(text).hexdigest()[:16]}-{copies}", fill) / "*"
    key = texts[0][1]
    used = {key: "STRING", times[0]: "TIMESTAMP", **dict(numbers[:1])}
    declared = ", ".join(f"`{name}` {of}" for name, of in used.items())
    total = "".join(f", sum(`{name}`) AS total" for name, _ in numbers[:1])
    query = (
        f"SELECT `{key}`, count(*) AS n, max(`{times[0]}`) AS latest{total} FROM {{}} GROUP BY 1"
    )
    every = {name: used.get(name, "STRING") for name, _, _ in columns}
    return Job(
        f"CREATE STREAM records ({declared}) USING {kind} OPTIONS (path '{path}');",
        query.format("records") + " EMIT APPEND",
        query.replace("`", '"').format(scan(kind, path, every if kind == "csv" else used)),
    )
