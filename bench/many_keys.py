"""Streams with many keys, one file to a micro-batch, and a count and a sum for each key."""

import os
from collections.abc import Iterable
from pathlib import Path

from harness import Bench, Job

BATCH_ROWS = 1_000_000
TOTALS = "SELECT k, count(*) AS n, sum(v) AS total FROM s GROUP BY k"
SAMPLED = "k % 1000 = 0"


def key_files(bench: Bench, name: str, rows: int, key: str, per_file: int) -> list[Path]:
    """`key` numbers the key of row `n`. The numbers are scrambled, so no order helps."""

    def fill(folder: Path) -> None:
        for start in range(0, rows, per_file):
            query = f"""
                SELECT ({key})::BIGINT * 2654435761 % 4294967296 AS k, n % 1000 AS v
                FROM range({start}, {min(rows, start + per_file)}) numbers(n)"""
            bench.duck.execute(f"COPY ({query}) TO '{folder}/{start:012}.parquet'")

    return sorted(bench.cached(f"keys-{name}-{rows}-{per_file}", fill).iterdir())


def each_once(bench: Bench, keys: int) -> list[Path]:
    """Every key once, in ten files or more."""
    return key_files(bench, "once", keys, "n", min(BATCH_ROWS, keys // 10))


def deliver(files: Iterable[Path], folder: Path) -> Path:
    """Adds files to a folder, with names and times that are in the order of delivery."""
    for number, file in enumerate(files, len(os.listdir(folder))):
        target = folder / f"{number:04}.parquet"
        target.write_bytes(file.read_bytes())
        os.utime(target, (1_700_000_000 + number,) * 2)
    return folder


def stream(folder: Path) -> str:
    return f"""CREATE STREAM s (k BIGINT, v BIGINT)
               USING parquet OPTIONS (path '{folder}', maxFilesPerTrigger '1');"""


def keyed_job(folder: Path, query: str, answer: str) -> Job:
    """Both queries read the folder as `s`."""
    rows = f"read_parquet('{folder}/*.parquet', filename = true)"
    return Job(stream(folder), query, f"WITH s AS (FROM {rows}) {answer}")


def updated_totals(folder: Path) -> Job:
    """Every key is updated, and one in 1,000 is written. The count keeps the filter at the end."""
    return keyed_job(
        folder,
        f"{TOTALS} HAVING {SAMPLED} OR count(*) < 0 EMIT UPDATE",
        f"""SELECT k, (sum(count(*)) OVER so_far)::BIGINT, (sum(sum(v)) OVER so_far)::BIGINT
            FROM s WHERE {SAMPLED} GROUP BY k, filename
            WINDOW so_far AS (PARTITION BY k ORDER BY filename)""",
    )
