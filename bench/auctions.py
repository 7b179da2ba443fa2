"""Nexmark's events as files, and the queries in `queries/nexmark` turned to read them."""

import re
from dataclasses import dataclass
from pathlib import Path

from environments import REPOSITORY
from harness import HERE, NOOP, PARQUET, Bench, Cost, rows_in_and_out, written
from page_views import scan

QUERIES = [f"q{number}" for number in range(23)]
TABLES = {
    "person": "id name emailAddress creditCard city state dateTime extra",
    "auction": "id itemName description initialBid reserve dateTime expires seller category extra",
    "bid": "auction bidder price channel url dateTime extra",
}
NUMBERS = {"id", "initialBid", "reserve", "seller", "category", "auction", "bidder", "price"}
TIMES = {"dateTime", "expires"}

SOURCE = re.compile(r"\((WATERMARK .*)\)\nUSING nexmark OPTIONS \(table '(\w+)'.*\)")
# DataFusion's names for two of DuckDB's functions, since both run the same answers.
MACROS = """
    CREATE OR REPLACE MACRO date_bin(size, ts) AS time_bucket(size, ts);
    CREATE OR REPLACE MACRO to_char(ts, pattern) AS strftime(ts, pattern);"""


def columns(table: str) -> dict[str, str]:
    return {
        name: "BIGINT" if name in NUMBERS else "TIMESTAMP" if name in TIMES else "STRING"
        for name in TABLES[table].split()
    }


def statements(file: str) -> dict[str, str]:
    """The queries of a file in `sql/`, each of which follows a comment with its name."""
    _, *parts = re.split(r"^-- (q\d+)\n", (HERE / "sql" / file).read_text(), flags=re.MULTILINE)
    return {
        name: sql.strip().rstrip(";") for name, sql in zip(parts[::2], parts[1::2], strict=True)
    }


ANSWERS = statements("nexmark_answers.sql")


@dataclass(frozen=True)
class Events:
    """A folder for each table, with a file for every 100,000 events."""

    bench: Bench
    count: int
    kind: str

    def folder(self) -> Path:
        script = "".join(
            f"""CREATE STREAM {table} USING nexmark OPTIONS (table '{table}', events '{self.count}');
                CREATE SINK {table}s USING {self.kind} OPTIONS (path '{table}');
                INSERT INTO {table}s SELECT * FROM {table};"""
            for table in TABLES
        )
        name = f"nexmark-{self.kind}-{self.count}"
        return self.bench.cached(name, lambda folder: self.bench.weirql(script, folder))

    def load(self) -> None:
        """Gives DuckDB the tables that the answers read."""
        self.bench.duck.execute(MACROS)
        for table in TABLES:
            source = scan(self.kind, self.folder() / table / f"*.{self.kind}", columns(table))
            typed = ", ".join(f"{name}::{of} AS {name}" for name, of in columns(table).items())
            self.bench.duck.execute(
                f"""CREATE OR REPLACE TABLE {table} AS
                    SELECT {typed}, row_number() OVER () AS arrival FROM {source}"""
            )

    def script(self, query: str, sink: str) -> str:
        """The query's file, reading these events. It keeps a sink of its own, if it has one."""

        def stream(found: re.Match[str]) -> str:
            watermark, table = found.groups()
            declared = ", ".join(f"{name} {of}" for name, of in columns(table).items())
            options = f"path '{self.folder() / table}', maxFilesPerTrigger '1'"
            return f"({declared}, {watermark}) USING {self.kind} OPTIONS ({options})"

        text = (REPOSITORY / "queries" / "nexmark" / f"{query}.sql").read_text()
        text = SOURCE.sub(stream, re.sub(r"^--.*\n", "", text, flags=re.MULTILINE))
        streams, last = text.rsplit("\n\n", 1)
        return text if "CREATE SINK" in text else f"{streams}\n{sink}\nINSERT INTO result {last}"

    def time(self, query: str) -> Cost:
        return self.bench.weirql(self.script(query, NOOP), self.bench.folder(), "--drain")

    def verify(self, query: str) -> tuple[int, int]:
        """Checks the query against the loaded tables. Gives the rows that went in and came out."""
        folder = self.bench.folder()
        self.bench.weirql(self.script(query, PARQUET), folder, "--drain", "--progress", "progress")
        found = {
            "q10": f"""FROM read_csv('{folder}/out/*/*/*.csv', header = true, all_varchar = true,
                                     hive_types_autocast = false)""",
            "q12": f"SELECT bidder, sum(bids) {written(folder)} GROUP BY bidder",
        }
        self.bench.check(query, found.get(query, written(folder)), ANSWERS[query])
        return rows_in_and_out(folder)
