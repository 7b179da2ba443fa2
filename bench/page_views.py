"""Made-up page views in several spellings, and windowed aggregates over them."""

from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Job

FULL_ROWS = 10_000_000
FILES = 20
USERS = 1_000_000

COLUMNS = {
    "ts": "TIMESTAMP",
    "user_id": "BIGINT",
    "page": "STRING",
    "country": "STRING",
    "device": "STRING",
    "bytes": "BIGINT",
    "latency": "DOUBLE",
}


def views(first: int, end: int) -> str:
    """1,000 rows a second, up to 5 s out of order: a million users, and 10,000 skewed pages."""

    def draw(seed: int, below: int) -> str:
        return f"(hash(n, {seed}) % {below})::BIGINT"

    return f"""
        SELECT TIMESTAMPTZ '2026-01-01' + to_milliseconds(n + {draw(1, 5000)}) AS ts,
               {draw(2, USERS)} AS user_id,
               '/products/' || (({draw(3, 100_000)} / 100000) ** 2 * 9999)::INT AS page,
               'C' || {draw(4, 200)} AS country,
               ['mobile', 'desktop', 'tablet'][{draw(5, 3)} + 1] AS device,
               {draw(6, 50_000)} AS bytes,
               {draw(7, 100_000)} / 100 AS latency
        FROM range({first}, {end}) numbers(n)"""


TEXT = "SELECT * REPLACE (strftime(ts::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%gZ') AS ts) FROM views"
MEMBERS = ", ".join(f"""'"{name}":' || to_json({name})""" for name in COLUMNS)
# Each row has its own order of keys, and lacks one in ten of those other than the time.
SHUFFLED = f"""
    SELECT '{{' || list_aggregate([m.text FOR m IN list_sort([
        {{place: hash(text, ts), text: text}} FOR text IN [{MEMBERS}]
        IF text LIKE '"ts"%' OR hash(ts, text, 1) % 10 > 0
    ])], 'string_agg', ',') || '}}' FROM ({TEXT})"""
ESCAPED = rf"""
    SELECT replace(replace(to_json(v)::STRING, '/', '\/'), 'é', '\u00e9') FROM (
      SELECT * REPLACE (page || '?q="café"' AS page, device || chr(10) || '\' AS device)
      FROM ({TEXT})) v"""
NESTED = f"""
    SELECT ts, {{id: user_id, client: {{country: country, tags: [device, 'web']}}}} AS visitor,
           {{page: page, hops: [{{ms: latency}}, {{ms: 1.5}}]}} AS request, bytes, latency
    FROM ({TEXT})"""
QUOTED = f"""SELECT * REPLACE (page || ', "new"' AS page) FROM ({TEXT})"""
EMAIL = "'user.' || user_id || '@example.com' AS email"
LINES = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t'"

# Each spelling's format, rows and options for DuckDB's COPY.
SPELLINGS = {
    "json": ("json", TEXT, "FORMAT json"),
    "csv": ("csv", TEXT, "FORMAT csv"),
    "parquet": ("parquet", "FROM views", "FORMAT parquet"),
    "emails": ("parquet", f"SELECT *, {EMAIL} FROM views", "FORMAT parquet"),
    "shuffled": ("json", SHUFFLED, LINES),
    "escaped": ("json", ESCAPED, LINES),
    "nested": ("json", NESTED, "FORMAT json"),
    "quoted": ("csv", QUOTED, "FORMAT csv, FORCE_QUOTE *"),
}


def files(bench: Bench, spelling: str, rows: int, count: int) -> Path:
    extension, query, options = SPELLINGS[spelling]

    def fill(folder: Path) -> None:
        for part in range(count):
            source = views(rows * part // count, rows * (part + 1) // count)
            target = folder / f"{part:03}.{extension}"
            bench.duck.execute(f"COPY (WITH views AS ({source}) {query}) TO '{target}' ({options})")

    return bench.cached(f"page-views-{spelling}-{rows}-{count}", fill)


@dataclass(frozen=True)
class Workload:
    """Three measures by `key`, in windows of `size` seconds that begin every `slide`."""

    spelling: str
    key: str = "page"
    size: int = 600
    slide: int = 300

    def job(self, bench: Bench, rows: int, count: int = FILES, pattern: str = "*") -> Job:
        kind = SPELLINGS[self.spelling][0]
        path = files(bench, self.spelling, rows, count) / pattern
        ours, theirs = dict(COLUMNS), dict(COLUMNS)
        if self.spelling == "nested":
            ours["request"], theirs["request"] = "STRUCT<page: STRING>", "STRUCT(page STRING)"
        query = f"""
            SELECT window.start, {self.key} AS key, count(*) AS n, sum(bytes) AS total,
                   avg(latency) AS mean
            FROM views GROUP BY window(ts, '{self.size} seconds', '{self.slide} seconds'), {self.key}
            EMIT APPEND"""
        return Job(stream(kind, path, ours), query, self.batch_query(scan(kind, path, theirs)))

    def batch_query(self, source: str) -> str:
        """DuckDB's fastest way: each row is added to one slide, and slides make up windows."""
        millis, overlap = self.slide * 1000, self.size // self.slide
        slides = f"""
            SELECT epoch_ms(ts) // {millis} AS slide, {self.key} AS key, count(*) AS n,
                   sum(bytes)::BIGINT AS total, {{latencies}} FROM {{source}} GROUP BY slide, key"""
        if overlap == 1:
            slides = slides.format(latencies="avg(latency) AS mean", source=source)
            return (
                f"SELECT epoch_ms(slide * {millis}) AS start, key, n, total, mean FROM ({slides})"
            )
        timed = "count(latency)" if self.spelling == "shuffled" else "count(*)"
        slides = slides.format(latencies=f"sum(latency) AS ms, {timed} AS timed", source=source)
        return f"""
            SELECT epoch_ms((slide - age) * {millis}) AS start, key, sum(n)::BIGINT AS n,
                   sum(total)::BIGINT AS total, sum(ms) / sum(timed) AS mean
            FROM ({slides}) CROSS JOIN range({overlap}) ages(age) GROUP BY start, key"""


def stream(kind: str, path: Path, columns: dict[str, str]) -> str:
    """weirql's declaration of the stream `views`, with one file to a micro-batch."""
    declared = ", ".join(f"{name} {of}" for name, of in columns.items())
    return f"""
        CREATE STREAM views ({declared}, WATERMARK FOR ts AS ts - INTERVAL 10 SECONDS)
        USING {kind} OPTIONS (path '{path}', maxFilesPerTrigger '1');"""


def scan(kind: str, path: Path, columns: dict[str, str]) -> str:
    """DuckDB's reader, told the columns so that it spends no time on detection."""
    if kind == "parquet":
        return f"read_parquet('{path}')"
    if kind == "json":
        return f"read_json('{path}', columns = {columns}, format = 'newline_delimited')"
    dialect = """auto_detect = false, header = true, quote = '"', escape = '"'"""
    return f"read_csv('{path}', columns = {columns}, {dialect})"
