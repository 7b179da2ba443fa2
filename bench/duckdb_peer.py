"""Run one statement in DuckDB, and print its seconds, which leave out the start of Python."""

import sys
import time

import duckdb

connection = duckdb.connect()
connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
began = time.perf_counter()
connection.execute(sys.argv[1])
print(time.perf_counter() - began)
