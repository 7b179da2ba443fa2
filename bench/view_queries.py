"""Any query over the stream `views` and a table `users`, checked and timed beside DuckDB."""

from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Job
from page_views import COLUMNS, EMAIL, FILES, FULL_ROWS, SPELLINGS, USERS, files, scan, stream
from ratio_table import RatioTable

# With fewer rows, the joins find no pairs.
LEAST_ROWS = 10_000


@dataclass(frozen=True)
class Query:
    """In the SQL, `{user}` stands for a user who has views, however few the rows are."""

    ours: str
    theirs: str | None = None  # DuckDB's spelling, if it differs.
    spelling: str = "parquet"
    emit: str = "APPEND"

    def job(self, bench: Bench, rows: int) -> Job:
        kind, path = SPELLINGS[self.spelling][0], files(bench, self.spelling, rows, FILES) / "*"
        with_email = self.spelling == "emails"
        columns = {**COLUMNS, "email": "STRING"} if with_email else COLUMNS
        source, table = scan(kind, path, columns), users(bench, with_email)
        ours, theirs = self.ours, self.theirs or self.ours
        if "{user}" in ours:
            nearest = f"SELECT min(user_id) FROM {source} WHERE user_id >= 4242"
            ((user,),) = bench.duck.execute(nearest).fetchall()
            ours, theirs = ours.format(user=user), theirs.format(user=user)
        return Job(
            f"""{stream(kind, path, columns)}
                CREATE TABLE users USING parquet OPTIONS (path '{table}');""",
            f"{ours} EMIT {self.emit}",
            theirs,
            f"""CREATE OR REPLACE VIEW views AS FROM {source};
                CREATE OR REPLACE VIEW users AS FROM read_parquet('{table}');""",
        )


def users(bench: Bench, by_email: bool) -> Path:
    """A file that gives each user one of twelve plans."""
    plans = f"""
        SELECT {EMAIL if by_email else "user_id"}, 'plan ' || hash(user_id) % 12 AS plan
        FROM range({USERS}) numbers(user_id)"""

    def fill(folder: Path) -> None:
        bench.duck.execute(f"COPY ({plans}) TO '{folder}/users.parquet'")

    return bench.cached("users-by-email" if by_email else "users", fill) / "users.parquet"


def compare(bench: Bench, title: str, queries: dict[str, Query]) -> dict[str, float]:
    """Prints the table, and gives each query's time over DuckDB's."""
    rows = bench.scaled(FULL_ROWS, least=LEAST_ROWS)
    table = RatioTable(bench, f"{title} over {rows:,} rows", "Workload")
    for name in filter(bench.wants, queries):
        job = queries[name].job(bench, rows)
        bench.verify(name, job)
        table.time(name, job)
    table.summarize()
    return table.ratios


def sessions(key: str, spelling: str = "parquet") -> Query:
    """In DuckDB, a row after a pause starts a session, and the count of starts numbers them."""
    in_order = f"(PARTITION BY {key} ORDER BY ts)"
    return Query(
        f"""SELECT {key}, unix_millis(session_window.start) AS began, count(*) AS n,
                   sum(bytes) AS total
            FROM views GROUP BY session_window(ts, '10 minutes'), {key}""",
        f"""WITH marked AS (
              SELECT {key}, ts, bytes,
                     coalesce(epoch_ms(ts) - lag(epoch_ms(ts)) OVER {in_order} > 600000, true)::INT
                       AS starts
              FROM views),
            numbered AS (SELECT *, sum(starts) OVER {in_order} AS session FROM marked)
            SELECT {key}, epoch_ms(min(ts)) AS began, count(*) AS n, sum(bytes)::BIGINT AS total
            FROM numbered GROUP BY {key}, session""",
        spelling,
    )


def first_rows(key: str, spelling: str = "parquet") -> Query:
    rest = f"FROM views QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY ts) = 1"
    return Query(
        f"SELECT {key}, unix_millis(ts) AS first_seen {rest}",
        f"SELECT {key}, epoch_ms(ts) AS first_seen {rest}",
        spelling,
    )


def windowed(
    key: str, ours: str, theirs: str, source: str = "views", spelling: str = "parquet"
) -> Query:
    """Each engine's aggregate calls, by `key` and windows of ten minutes."""
    return Query(
        f"""SELECT unix_millis(window.start) AS began, {key}, {ours}
            FROM {source} GROUP BY window(ts, '10 minutes'), {key}""",
        f"""SELECT epoch_ms(ts) // 600000 * 600000 AS began, {key}, {theirs}
            FROM {source} GROUP BY ALL""",
        spelling,
    )


def lookup(key: str, spelling: str = "parquet") -> Query:
    joined = f"views JOIN users USING ({key})"
    return windowed("plan", "sum(bytes) AS total", "sum(bytes)::BIGINT AS total", joined, spelling)
