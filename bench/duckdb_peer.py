"""Declare some views in DuckDB, run one statement, and print the seconds of that statement."""

import sys
import time

import duckdb

views, statement = sys.argv[1:]
connection = duckdb.connect()
connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
connection.execute(views)
began = time.perf_counter()
connection.execute(statement)
print(time.perf_counter() - began)
