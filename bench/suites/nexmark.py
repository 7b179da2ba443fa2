"""The Nexmark queries in weirql and in Flink, over the same JSON files."""

import json
import os
import statistics
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from auctions import ANSWERS, QUERIES, TABLES, Events, columns, statements
from environments import python_with
from harness import HERE, Bench, Failure, memory, row, seconds, table

FLINK_QUERIES = statements("nexmark_flink.sql")
TINY_EVENTS = 5000


@dataclass(frozen=True)
class FlinkTime:
    total: float
    fixed: float
    finished: bool


def run(bench: Bench) -> None:
    events = Events(bench, bench.scaled(2_000_000, least=TINY_EVENTS), "json")
    queries = list(filter(bench.wants, QUERIES))
    flink = {} if bench.arguments.flink == "skip" else flink_times(bench, events, queries)
    events.load()
    table(
        f"Nexmark over {events.count:,} events",
        *("Query", "Rows out", "weirql", "weirql's memory", "Flink", "Flink's fixed cost"),
        "Flink, less that, over weirql",
    )
    ratios = {}
    for query in queries:
        _, rows_out = events.verify(query)
        (ours,) = bench.medians(partial(events.time, query))
        cells = ["", "", ""]
        if theirs := flink.get(query):
            # On a small input, noise can exceed the work.
            ratios[query] = max(theirs.total - theirs.fixed, 0.001) / ours.seconds
            over = "" if theirs.finished else "over "
            cells = [f"{over}{theirs.total:.1f} s", f"{theirs.fixed:.1f} s"]
            cells.append(f"{over}**{ratios[query]:.1f}**")
        row(query, f"{rows_out:,}", seconds(ours), memory(ours), *cells)
    if ratios:
        mean, least = (
            statistics.geometric_mean(ratios.values()),
            min(ratios, key=ratios.__getitem__),
        )
        print(f"\nThe geometric mean of {len(ratios)} ratios is **{mean:.1f}**.", end=" ")
        print(f"The least is {ratios[least]:.1f}, for {least}.")


def flink_times(bench: Bench, events: Events, queries: list[str]) -> dict[str, FlinkTime]:
    """The figures of queries that pass their check are stored, for `--flink cached`."""
    store = bench.cache / f"flink-{events.count}.json"
    known = json.loads(store.read_text()) if store.exists() else {}
    wanted = [query for query in queries if query in FLINK_QUERIES]
    missing = [query for query in wanted if bench.arguments.flink == "run" or query not in known]
    if missing:
        tiny, folder = Events(bench, TINY_EVENTS, "json"), bench.folder("flink")
        tiny.load()
        task = {
            "queries": {query: FLINK_QUERIES[query] for query in missing},
            "tables": {name: columns(name) for name in TABLES},
            "tiny": str(tiny.folder()),
            "full": str(events.folder()),
            "timeout": bench.arguments.flink_timeout,
        }
        python = bench.arguments.flink_python
        python = python or python_with(bench.cache / "flink", ["apache-flink==2.*"])
        command = [os.path.abspath(python), str(HERE / "flink_peer.py"), json.dumps(task)]
        peer = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
        for line in peer.stdout.splitlines():
            if line.startswith("{"):
                figures = json.loads(line)
                query = figures.pop("query")
                check_flink(bench, query, folder / query)
                known[query] = figures
                store.write_text(json.dumps(known))
        if peer.returncode:
            raise Failure("Flink failed; it needs Java 17, and `--flink skip` does without it")
    return {query: FlinkTime(**known[query]) for query in wanted}


def check_flink(bench: Bench, query: str, folder: Path) -> None:
    """Checks the log of changes that the query gave on the tiny input."""
    if query == "q12":
        return  # Flink drops the windows of arrival time that are open when the input ends.
    width = len(bench.duck.sql(ANSWERS[query]).columns)
    # Bids in one millisecond tie, and Flink's parallel readers keep no order among them.
    kept = {"q18": [0, 1, 5], "q19": [0, 2, 7]}.get(query, list(range(width)))
    found = f"""
        SELECT {", ".join(f"cells[{index + 1}]" for index in kept)}, _diff FROM (
          SELECT json ->> '$.data[0].*' AS cells, if(json ->> 'type' = 'INSERT', 1, -1) AS _diff
          FROM read_ndjson_objects('{folder}/part-*'))"""
    expected = f"SELECT {', '.join(f'#{index + 1}' for index in kept)} FROM ({ANSWERS[query]})"
    bench.check(f"Flink's {query}", found, expected)
