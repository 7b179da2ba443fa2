"""Whether the memory limit holds, and what spilling costs. Each is measured once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import (
    PARQUET,
    Bench,
    Cost,
    Job,
    memory,
    progress,
    ratio,
    row,
    seconds,
    started_at,
    table,
    written,
)
from many_keys import BATCH_ROWS, SAMPLED, deliver, key_files, keyed_job, updated_totals
from page_views import FULL_ROWS
from suites.operators import QUERIES
from view_queries import LEAST_ROWS

# A count and a sum for this many keys take about ten times 128MB.
KEYS = 22_000_000
# After all keys are loaded, the active ones get this many micro-batches.
ACTIVE_BATCHES = 20


@dataclass(frozen=True)
class Workload:
    job: Job
    load_batches: int = 0  # Those that come before the active keys.
    summary: str = "{}"  # What is checked of the result, which stands for the braces.


def run(bench: Bench) -> None:
    if names := [name for name in QUERIES if bench.wants("peak") or bench.wants(name)]:
        peak(bench, names)
    if names := [name for name in SPILLING if bench.wants("spill") or bench.wants(name)]:
        spill(bench, names)


def over_limit(megabytes: float, limit: int) -> str:
    """`--memory-limit` counts in powers of two."""
    return f"{megabytes * 1e6 / (limit << 20):.2f}"


def peak(bench: Bench, names: list[str]) -> None:
    rows, limit = bench.scaled(FULL_ROWS, least=LEAST_ROWS), 256
    table(
        f"The operators over {rows:,} rows, under `{limit}MB`",
        *("Workload", "Peak memory", "Over the limit", "Time", "Over that with no limit"),
    )
    for name in names:
        query, folder = QUERIES[name].job(bench, rows), bench.folder("limited")
        cost = bench.weirql(query.script(PARQUET), folder, "--drain", f"--memory-limit={limit}MB")
        free = bench.timed(query, sink=PARQUET)()
        bench.duck.execute(query.views)
        bench.check(name, written(folder), query.answer)
        over = over_limit(cost.megabytes, limit)
        row(f"`{name}`", memory(cost), f"**{over}**", seconds(cost), ratio(cost, free))


def spill(bench: Bench, names: list[str]) -> None:
    keys, limit = bench.scaled(KEYS, least=100_000), bench.scaled(128, least=1)
    table(
        f"Spilling under `{limit}MB`",
        *("Workload", "State over the limit", "In memory", "Spilling", "Ratio"),
        *("Ratio after the load", "Peak memory over the limit"),
    )
    for name in names:
        workload = SPILLING[name](bench, keys)
        # The default limit depends on the machine.
        free, free_reports = checked_run(bench, name, workload, "1TB")
        cost, reports = checked_run(bench, name, workload, f"{limit}MB")
        state = max(sum(op["memoryUsedBytes"] for op in r["stateOperators"]) for r in free_reports)
        # No report counts a table.
        megabytes = free.megabytes if name == "table" else state / 1e6
        after = ""
        if load := workload.load_batches:
            after = f"{elapsed(reports[load:]) / elapsed(free_reports[load:]):.2f}"
        row(
            *(f"`{name}`", over_limit(megabytes, limit), seconds(free), seconds(cost)),
            *(f"**{ratio(cost, free)}**", after, over_limit(cost.megabytes, limit)),
        )


def checked_run(
    bench: Bench, name: str, workload: Workload, limit: str
) -> tuple[Cost, list[dict[str, Any]]]:
    folder, flags = bench.folder(), ("--drain", "--progress", "progress", "--memory-limit", limit)
    cost = bench.weirql(workload.job.script(PARQUET), folder, *flags)
    bench.check(name, workload.summary.format(written(folder)), workload.job.answer)
    return cost, progress(folder)


def elapsed(reports: list[dict[str, Any]]) -> float:
    last = reports[-1]
    return max(1e-3, started_at(last) + float(last["batchDuration"]) / 1e3 - started_at(reports[0]))


def batch_rows(bench: Bench) -> int:
    return bench.scaled(BATCH_ROWS, least=10_000)


def inputs(bench: Bench, files: list[Path]) -> Path:
    return deliver(files, bench.folder("input"))


def loaded(bench: Bench, keys: int) -> list[Path]:
    return key_files(bench, "once", keys, "n", batch_rows(bench))


def active(bench: Bench, keys: int, count: int) -> list[Path]:
    """Rows for `count` keys, which are spread evenly over all."""
    rows, key = batch_rows(bench), f"hash(n) % {count} * {keys // count}"
    return key_files(bench, f"{count}-of-{keys}", ACTIVE_BATCHES * rows, key, rows)


def after_load(bench: Bench, keys: int, count: int) -> Workload:
    load = loaded(bench, keys)
    return Workload(updated_totals(inputs(bench, load + active(bench, keys, count))), len(load))


def recent(bench: Bench, keys: int) -> Workload:
    """A row has one of the latest keys, and almost every other row brings a new one."""
    key = f"n // 2 + (hash(n) % {keys // 110})::BIGINT"
    files = key_files(bench, "recent", keys * 23 // 10, key, batch_rows(bench))
    return Workload(updated_totals(inputs(bench, files)))


def sessions(bench: Bench, keys: int) -> Workload:
    """With no watermark, every session stays open until the input ends."""
    query = f"""
        SELECT k, count(*) AS n, sum(v) AS total FROM (SELECT *, timestamp_seconds(v) AS ts FROM s)
        GROUP BY session_window(ts, '1 hour'), k HAVING {SAMPLED} OR count(*) < 0 EMIT APPEND"""
    answer = f"SELECT k, count(*), sum(v)::BIGINT FROM s WHERE {SAMPLED} GROUP BY k"
    files = loaded(bench, keys)
    return Workload(keyed_job(inputs(bench, files[: len(files) // 3]), query, answer))


def order_by(bench: Bench, keys: int) -> Workload:
    """The check counts the rows, adds up their hashes, and counts those that are out of order."""
    files = loaded(bench, keys)
    folder = inputs(bench, files[: len(files) * 3 // 4])
    query = "SELECT k, v, k + v AS a, k - v AS b FROM s ORDER BY k EMIT APPEND"
    answer = "SELECT count(*), sum(hash(k, v, k + v, k - v)), 0 FROM s"
    summary = """SELECT count(*), sum(hash(k, v, a, b)), count(*) FILTER (k < previous)
                 FROM (SELECT *, lag(k) OVER () AS previous {})"""
    return Workload(keyed_job(folder, query, answer), summary=summary)


def count_distinct(bench: Bench, keys: int) -> Workload:
    """No key comes twice."""
    query = "SELECT count(DISTINCT lpad(CAST(k AS STRING), 40, '-')) AS n FROM s EMIT APPEND"
    return Workload(keyed_job(inputs(bench, loaded(bench, keys)), query, "SELECT count(*) FROM s"))


def large_table(bench: Bench, keys: int) -> Workload:
    """The table has every other key, with 48 bytes of text. It is read before the first batch."""
    files = loaded(bench, keys)
    path = deliver(files[::2], bench.folder("table"))
    query = """
        SELECT s.v % 10 AS g, count(*) AS n, max(label) AS last
        FROM s JOIN (SELECT k, lpad(CAST(k AS STRING), 48, '-') AS label FROM {}) t ON s.k = t.k
        GROUP BY g"""
    folder = inputs(bench, active(bench, keys, keys)[: ACTIVE_BATCHES // 2])
    own = keyed_job(
        folder, f"{query.format('big')} EMIT APPEND", query.format(f"'{path}/*.parquet'")
    )
    declared = f"{own.streams} CREATE TABLE big USING parquet OPTIONS (path '{path}');"
    return Workload(Job(declared, own.query, own.answer))


SPILLING: dict[str, Callable[[Bench, int], Workload]] = {
    "few": lambda bench, keys: after_load(bench, keys, 10_000),
    "recent": recent,
    "uniform": lambda bench, keys: after_load(bench, keys, keys),
    "open-sessions": sessions,
    "order-by": order_by,
    "count-distinct": count_distinct,
    "table": large_table,
}
