"""Run Nexmark queries in one Flink JVM, and print a line of JSON with the times of each.

A query runs three times: on the tiny input into files, which are checked and warm the JVM up; on the
tiny input again, which gives the fixed cost of a job; and on the full input.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyflink.table import EnvironmentSettings, TableEnvironment

SETTINGS = {
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "rest.bind-address": "127.0.0.1",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.size": "50000",
    "table.local-time-zone": "UTC",
    "taskmanager.memory.managed.size": "1g",
}
BLACKHOLE = "WITH ('connector' = 'blackhole')"


def files(path: Path, kind: str) -> str:
    times = "" if kind == "csv" else f", '{kind}.timestamp-format.standard' = 'ISO-8601'"
    return f"WITH ('connector' = 'filesystem', 'path' = '{path.resolve()}', 'format' = '{kind}'{times})"


def environment(tables: dict[str, dict[str, str]], inputs: str) -> Any:
    flink = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    for key, value in SETTINGS.items():
        flink.get_config().set(key, value)
    for table, columns in tables.items():
        declared = ", ".join(f"`{name}` {of}" for name, of in columns.items())
        declared = declared.replace("TIMESTAMP", "TIMESTAMP_LTZ(3)")
        # Flink takes files in no set order, so a short delay would drop most rows as late.
        watermark = "WATERMARK FOR `dateTime` AS `dateTime` - INTERVAL '1' DAY"
        source = files(Path(inputs, table), "json")
        flink.execute_sql(f"CREATE TABLE {table} ({declared}, {watermark}) {source}")
    labels = files(Path("labels.csv"), "csv")
    flink.execute_sql(f"CREATE TABLE labels (`key` BIGINT, label STRING) {labels}")
    return flink


def timed(flink: Any, sink: str, sql: str, timeout: float) -> tuple[float, bool]:
    """The seconds that a job took, and whether it finished."""
    flink.execute_sql("DROP TABLE IF EXISTS output")
    began = time.perf_counter()
    result = flink.execute_sql(f"CREATE TABLE output {sink} AS {sql}")
    try:
        result.wait(int(timeout * 1000))
    except Py4JJavaError as error:
        if error.java_exception.getClass().getSimpleName() != "TimeoutException":
            raise
        elapsed = time.perf_counter() - began
        result.get_job_client().cancel().result()
        return elapsed, False
    return time.perf_counter() - began, True


def main() -> None:
    task = json.loads(sys.argv[1])
    Path("labels.csv").write_text("".join(f"{key},{key}\n" for key in range(10_000)))
    tiny, full = (environment(task["tables"], task[size]) for size in ("tiny", "full"))
    for query, sql in task["queries"].items():
        log = f"PARTITIONED BY (`day`, `minute`) {files(Path('log'), 'csv')}"
        sink = log if query == "q10" else BLACKHOLE
        timed(tiny, files(Path(query), "canal-json"), sql, task["timeout"])
        fixed, _ = timed(tiny, sink, sql, task["timeout"])
        total, finished = timed(full, sink, sql, task["timeout"])
        figures = {"query": query, "total": total, "fixed": fixed, "finished": finished}
        print(json.dumps(figures), flush=True)
        print(f"Flink's {query}: {total:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
