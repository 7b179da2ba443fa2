"""JSON from Kafka through a window aggregate, beside a consumer that only polls the same topic."""

import math
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from harness import Bench, Cost, Failure, Job, measure, memory, row, table
from page_views import Workload, files

# The mock broker keeps 5 MiB of a partition, so each codec has its most records in one.
RECORDS_IN_PARTITION = {"none": 30_000, "lz4": 60_000}
PRODUCER = ["batch.size=131072", "linger.ms=1000", "enable.idempotence=true"]


def run(bench: Bench) -> None:
    helper = bench.binary.with_name("weirql-kafka-bench")
    if not helper.is_file():
        raise Failure(f"there is no {helper}; `cargo build --release` makes it")
    records = bench.scaled(3_840_000)
    file = files(bench, "json", records, 1) / "000.json"
    peers = ["Bare, defaults", "Bare, weirql's tuning"]
    title = f"{records:,} JSON records from Kafka, in millions a second"
    table(title, "Compression", "Partitions", *peers, "weirql", "Of the faster", "Memory")
    for codec in filter(bench.wants, RECORDS_IN_PARTITION):
        partitions = math.ceil(records / RECORDS_IN_PARTITION[codec])
        with broker(helper, file, partitions, codec) as servers:
            each = job(bench, servers, records)
            if (read := bench.verify(codec, each)[0]) != records:
                raise Failure(f"{codec}: weirql read {read} of {records} records")
            command = [str(helper), "consume", servers, str(partitions), str(records)]
            size = file.stat().st_size - records
            default, tuned, ours = bench.medians(
                bare(bench, command, size),
                bare(bench, command + tuning(partitions), size),
                bench.timed(each),
            )
        rates = [f"{records / cost.seconds / 1e6:.2f}" for cost in (default, tuned, ours)]
        share = min(default.seconds, tuned.seconds) / ours.seconds
        row(codec, partitions, *rates, f"**{share:.0%}**", memory(ours))


@contextmanager
def broker(helper: Path, file: Path, partitions: int, codec: str) -> Iterator[str]:
    """The address of a broker whose topic has the file's lines. It ends with its stdin."""
    command = [str(helper), "serve", str(file), str(partitions), f"compression.type={codec}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command + PRODUCER, stdin=pipe, stdout=pipe, text=True) as process:
        if not (servers := process.stdout and process.stdout.readline().strip()):
            raise Failure("the broker did not start")
        yield servers


def job(bench: Bench, servers: str, records: int) -> Job:
    """That of the suite `batch`, with the topic in the place of the files."""
    of_files = Workload("json").job(bench, records, 1)
    options = f"""kafka.bootstrap.servers '{servers}', subscribe 'views',
                  startingOffsets 'earliest', format 'json'"""
    columns = of_files.streams.partition("USING")[0]
    return replace(of_files, streams=f"{columns} USING kafka OPTIONS ({options});")


def tuning(partitions: int) -> list[str]:
    """weirql's fetch settings. Its queues are per partition, and the bare consumer has one."""
    queue = min(max((32 << 20) // partitions, 32 << 10), 4 << 20)
    return [
        f"queued.max.messages.kbytes={queue * partitions >> 10}",
        f"queued.min.messages={queue * partitions // 256}",
        f"max.partition.fetch.bytes={min(queue, 1 << 20)}",
        "fetch.wait.max.ms=10",
        "fetch.queue.backoff.ms=2",
    ]


def bare(bench: Bench, command: list[str], size: int) -> Callable[[], Cost]:
    def consume() -> Cost:
        cost, printed = measure(command, bench.folder("peer"))
        if int(printed[-1]) != size:
            raise Failure(f"the bare consumer read {printed[-1]} of {size} bytes")
        return cost

    return consume
