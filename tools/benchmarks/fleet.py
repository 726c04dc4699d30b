"""Small batches and many streams: `python -m tools.benchmarks.fleet [rates rounds memory idle labels]`.

The job's rates and times are by its CPU time.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from labelsieve import Settings
from tools.benchmarks.job import prepared, publish, with_vendor, work_done
from tools.benchmarks.workload import UNCAPPED, Workload, in_background, measured, run_job

NARROW = Workload(64)


def names(count):
    return [f"s{number}" for number in range(count)]


def backlog(folder, workload, size, rows, count=1):
    streams = names(count)
    settings = prepared(folder, workload, streams, rate=0.01, max_streams=count)
    publish(settings, (workload.batch(first, size, streams[first // size % count]) for first in range(0, rows, size)))
    return settings


def rates(folder, rows=1_000_000):
    timed, floor = Workload(64, sources=100), {}
    for name, workload, size, count in [
        ("batches of 10,000", NARROW, 10_000, 1),
        ("batches of 100", NARROW, 100, 1),
        ("batches of 100 over 100 streams", NARROW, 100, 100),
        ("100 sources in time, batches of 10,000", timed, 10_000, 1),
        ("100 sources in time, batches of 100", timed, 100, 1),
    ]:
        rate = rows / measured(run_job, backlog(folder, workload, size, rows, count))[0]
        print(f"{name}: {rate:,.0f} rows/s, {rate / floor.setdefault(workload, rate):.2f} of large batches")


def rounds(folder, counts=(250, 1_000), size=100):
    """The CPU time for a stream. It holds as the fleet grows, unless the work for each stream reads all of them."""
    workload = Workload(8, 2)
    for count in counts:
        values = {"home": folder / str(count), "rate": 0.1, "max_streams": count, "learner": "softmax"}
        steps = [
            ("a first model", Settings(**values), True),
            ("a round under the default caps", Settings(**values), False),
            ("a round with no caps", Settings(**values | UNCAPPED), False),
        ]
        for number, (name, settings, labelled) in enumerate(steps):
            publish(settings, (workload.batch(number * size, size, each, labelled=labelled) for each in names(count)))
            milliseconds = 1_000 * measured(run_job, settings)[0] / count
            print(f"{count:,} streams, {name}: {milliseconds:.1f} ms a stream ({work_done(settings)})", flush=True)


def memory(folder):
    for count, rows in ((100, 2_000_000), (1_000, 1_000_000)):
        settings = backlog(folder, Workload(), 1_000, rows, count)
        seconds, megabytes = with_vendor(settings, Workload())
        print(f"{count:,} streams: peak {megabytes:,.0f} MB, {rows / seconds:,.0f} rows/s ({work_done(settings)})")


def idle(folder, count=1_000, seconds=20):
    settings = prepared(folder, Workload(8, 2), names(count), rate=0.01, max_streams=count)
    with in_background(run_job, settings, False) as job:
        process = psutil.Process(job.pid)
        while process.cpu_percent(5) > 40:
            pass
        print(f"{count:,} idle streams: {process.cpu_percent(seconds):.1f}% of a core")
    for command in (["status"], ["report", "--out", folder / "report.html"]):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "labelsieve.cli", *command, "--home", settings.home], check=True, capture_output=True
        )
        print(f"{command[0]}: {time.perf_counter() - started:.1f} s")


def labels(folder, rows=1_000_000):
    settings = prepared(folder, NARROW, rate=0)
    publish(settings, (NARROW.batch(first, 10_000, labelled=True) for first in range(0, rows, 10_000)))
    seconds, megabytes = measured(run_job, settings)
    print(f"{rows:,} published labels: {seconds:.0f} s, peak {megabytes:,.0f} MB ({work_done(settings)})")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, rounds, memory, idle, labels)}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
