"""The operators of `operators` with other keys, functions and join types.

No answer depends on the order of rows that tie, which the two engines need not share.
"""

from harness import Bench
from view_queries import Query, compare, first_rows, lookup, sessions, windowed

PAUSES = """
    SELECT user_id, {0}(ts) - {0}(lag(ts) OVER (PARTITION BY user_id ORDER BY ts)) AS pause
    FROM views"""
BUSIEST_PAGES = """
    SELECT {} AS began, page, count(*) AS n FROM views GROUP BY {}, page
    QUALIFY row_number() OVER (PARTITION BY {} ORDER BY n DESC, page) <= 3"""
MAYBE_ON_DESKTOP = """
    SELECT a.user_id, a.page AS seen, b.page AS next
    FROM (SELECT * FROM views WHERE device = 'mobile') a
    LEFT JOIN (SELECT * FROM views WHERE device = 'desktop') b ON a.user_id = b.user_id AND {}"""

QUERIES = {
    "text-sessions": sessions("email", "emails"),
    "text-dedup": first_rows("email", "emails"),
    "two-key-dedup": first_rows("user_id, device"),
    "percentiles": windowed(
        "page",
        "percentile(latency, 0.9) AS p90, percentile(latency, 0.99) AS p99",
        "quantile_cont(latency, 0.9) AS p90, quantile_cont(latency, 0.99) AS p99",
    ),
    "lag": Query(PAUSES.format("unix_millis"), PAUSES.format("epoch_ms")),
    "running-sum": Query(
        """SELECT user_id,
                  CAST(sum(bytes) OVER (PARTITION BY user_id ORDER BY ts) AS BIGINT) AS so_far
           FROM views"""
    ),
    "top-3": Query(
        """SELECT user_id, bytes FROM views
           QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY bytes DESC) <= 3"""
    ),
    "window-top-3": Query(
        BUSIEST_PAGES.format("unix_millis(window.start)", "window(ts, '10 minutes')", "window"),
        BUSIEST_PAGES.format("epoch_ms(ts) // 600000 * 600000", "began", "began"),
    ),
    "left-interval-join": Query(
        MAYBE_ON_DESKTOP.format("b.ts BETWEEN a.ts AND a.ts + INTERVAL 10 MINUTES"),
        MAYBE_ON_DESKTOP.format(
            "epoch_ms(b.ts) BETWEEN epoch_ms(a.ts) AND epoch_ms(a.ts) + 600000"
        ),
    ),
    "text-lookup": lookup("email", "emails"),
}


def run(bench: Bench) -> None:
    compare(bench, "Other keys, functions and joins", QUERIES)
