"""How soon results come, and what waiting costs."""

import ctypes
import json
import random
import subprocess
import sys
import time
from pathlib import Path

from harness import Bench, Failure, percentile, row, table

SCRIPT = """
    CREATE STREAM s (v BIGINT) USING json OPTIONS (path '{}');
    SELECT sum(v) AS total FROM s EMIT UPDATE"""
# A file that has just been written is watched more closely for a while.
SETTLING_SECONDS = 2


def run(bench: Bench) -> None:
    table("Latency", "From", "Samples", "Median", "99th percentile")
    parts = {
        "start": ("process start to the first result", starts),
        "arrival": ("a file's arrival to its result", arrivals),
        "push": ("a push through the API to its result", pushes),
    }
    for name in filter(bench.wants, parts):
        title, sample = parts[name]
        if times := sample(bench):
            figures = (f"{percentile(times, fraction) * 1000:.2f} ms" for fraction in (0.5, 0.99))
            row(title, f"{len(times):,}", *figures)
    if bench.wants("idle"):
        print(f"\nA query that watches an idle folder uses {idle_share(bench):.3%} of a core.")


def expect_total(process: subprocess.Popen[str], total: int) -> None:
    line = process.stdout.readline() if process.stdout else ""
    if not line or json.loads(line) != {"total": total}:
        raise Failure(f"latency: a total of {total} was expected, and this came: {line!r}")


def one_file(bench: Bench) -> Path:
    folder = bench.folder()
    (folder / "first.json").write_text('{"v":1}\n')
    return folder


def starts(bench: Bench) -> list[float]:
    folder, times = one_file(bench), []
    for _ in range(bench.scaled(100, least=5)):
        began = time.perf_counter()
        with bench.started(SCRIPT.format("first.json"), folder) as process:
            expect_total(process, 1)
            times.append(time.perf_counter() - began)
    return times


def arrivals(bench: Bench) -> list[float]:
    folder, times, pauses = one_file(bench), [], random.Random(0)
    with bench.started(SCRIPT.format("."), folder) as process:
        expect_total(process, 1)
        for number in range(bench.scaled(1000, least=10)):
            (folder / ".draft").write_text('{"v":1}\n')
            # Files come at no fixed point of the engine's polling.
            time.sleep(pauses.uniform(0, 0.03))
            began = time.perf_counter()
            (folder / ".draft").rename(folder / f"{number}.json")
            expect_total(process, number + 2)
            times.append(time.perf_counter() - began)
    return times


def pushes(bench: Bench) -> list[float]:
    program = bench.binary.parent / "examples" / "push_latency"
    if not program.exists():
        build = "cargo build --release --bin weirql --example push_latency"
        print(f"pushes are left out, as there is no {program}; `{build}` makes it", file=sys.stderr)
        return []
    command = [str(program), str(bench.scaled(10_000, least=100))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"latency: {done.stderr}")
    return [float(line) for line in done.stdout.splitlines()]


def idle_share(bench: Bench) -> float:
    with bench.started(SCRIPT.format("."), one_file(bench)) as process:
        expect_total(process, 1)
        time.sleep(SETTLING_SECONDS)
        wait, before = bench.scaled(20, least=1), processor_seconds(process.pid)
        time.sleep(wait)
        return (processor_seconds(process.pid) - before) / wait


def processor_seconds(pid: int) -> float:
    """The time of all the process's threads, to the nanosecond. `/proc` counts in 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise Failure("latency: the idle query has ended")
    return time.clock_gettime(clock.value)
