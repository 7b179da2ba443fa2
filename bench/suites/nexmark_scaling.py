"""Each Nexmark query on ten times the events. They are in Parquet, so decoding hides little."""

from functools import partial

from auctions import QUERIES, Events
from harness import Bench, memory, ratio, row, seconds, table


def run(bench: Bench) -> None:
    count = bench.scaled(500_000, least=2500)
    sizes = [Events(bench, events, "parquet") for events in (count, count * 10)]
    queries = list(filter(bench.wants, QUERIES))
    rows: dict[str, list[tuple[int, int]]] = {query: [] for query in queries}
    for events in sizes:
        events.load()
        for query in queries:
            rows[query].append(events.verify(query))
    table(
        f"Nexmark from {count:,} to {count * 10:,} events",
        *("Query", "Rows in", "Rows out", "Time", "Ratio", "Memory"),
    )
    for query in queries:
        few, many = bench.medians(*(partial(events.time, query) for events in sizes))
        counts = (f"{before:,} → {after:,}" for before, after in zip(*rows[query], strict=True))
        times, sizes_held = f"{seconds(few)} → {seconds(many)}", f"{memory(few)} → {memory(many)}"
        row(query, *counts, times, f"**{ratio(many, few)}**", sizes_held)
