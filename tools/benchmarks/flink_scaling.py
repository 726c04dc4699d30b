"""One stream on Flink at several parallelisms, beside the in-process job, on the same Kafka and PostgreSQL.

    python -m tools.benchmarks.flink_scaling [samples readings frames]

Each run works through a backlog, and gives its rate and its CPU time for each sample. To leave out the submission,
the clock starts once a fifth of the samples are scored, or the first are extracted. `frames` needs the video extra.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import psutil

from labelsieve import Publisher, Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.samples import decode_samples
from labelsieve.schemas.records import Topic
from tools.benchmarks import readings
from tools.benchmarks.workload import UNCAPPED, Workload, live_vendor, run_job, scored
from tools.servers.flink import Flink, Workers
from tools.servers.kafka import Kafka
from tools.servers.postgres import Postgres

SENSOR = {"sensor": {"window": readings.WINDOW}}


class Samples:
    """Arrow batches of 128 features at `--rate 0.01`, with a live vendor and refits."""

    count, parallelisms, settings = 2_000_000, (1, 2, 4), {"rate": 0.01, **UNCAPPED}

    def prepare(self, settings, stack):
        workload = Workload()
        with open_topics(settings) as topics:
            topics.send(workload.batch(10**9, 200, labelled=True))
            run_job(settings)
            for first in range(0, self.count, 10_000):
                topics.send(workload.batch(first, 10_000))
        stack.enter_context(live_vendor(settings, workload))


class Readings:
    """Bursts of one second from 100 machines with six channels at 1 kHz, under a model."""

    fleet, seconds = readings.Fleet(hertz=1_000), 120
    count, parallelisms = fleet.machines * seconds // readings.WINDOW, (1, 2)
    settings = SENSOR

    def prepare(self, settings, stack):
        readings.teach(settings, self.fleet)
        messages = self.fleet.arrow(0, self.seconds, seconds_each=1)
        readings.send(settings.bootstrap_servers, f"{settings.topic_prefix}readings", messages)


class Frames:
    """Pictures from 50 cameras, through the default encoder."""

    count, parallelisms, settings = 300, (1, 2), {"video": {"every": 1}}

    def prepare(self, settings, stack):
        rng = np.random.default_rng(0)
        with Publisher("s", bootstrap_servers=settings.bootstrap_servers, topic_prefix=settings.topic_prefix) as camera:
            for number in range(self.count):
                picture = rng.integers(256, size=(30, 40, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
                camera.publish_frame(picture, source=f"camera-{number % 50}", time=readings.START + number)


def main(names):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)
        kafka = stack.enter_context(Kafka(folder / "kafka"))
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        flink = stack.enter_context(Flink(folder / "flink", slots=4))
        for backlog in (each() for each in (Samples, Readings, Frames) if not names or each.__name__.lower() in names):
            print(f"{type(backlog).__name__}: {backlog.count:,} samples on {os.cpu_count()} cores; CPU in µs a sample")
            _run(kafka, postgres, None, 0, backlog)
            rates = [_run(kafka, postgres, flink, parallelism, backlog) for parallelism in backlog.parallelisms]
            print(f"parallelism 2 is {rates[1] / rates[0]:.2f} times as fast as 1")


def _run(kafka, postgres, flink, parallelism, backlog):
    """Print a run's figures, and return its samples a second."""
    values = {"bootstrap_servers": kafka.address, "ledger": postgres.new_database(), **backlog.settings}
    values["topic_prefix"] = f"run-{time.time_ns()}."
    settings = Settings(**values)
    variables = {
        f"LABELSIEVE_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in values.items()
    }
    with ExitStack() as stack:
        backlog.prepare(settings, stack)
        ledger = stack.enter_context(Ledger(settings, create=True))
        servers, flags = {"Kafka": kafka, "PostgreSQL": postgres}, []
        if flink:
            workers = stack.enter_context(Workers(flink.folder / "workers", variables))
            servers |= {"workers": workers, "task manager": flink.task_manager, "job manager": flink.job_manager}
            flags = [*flink.flags, *workers.flags, f"--parallelism={parallelism}"]
        at_start, topics = scored(ledger), stack.enter_context(open_topics(settings))
        extracted = stack.enter_context(closing(topics.reader()))
        extracted.seek(topics.ends(topics.partitions(Topic.SAMPLES)))
        command = [sys.executable, "-m", "labelsieve.cli", "run", *flags]
        job = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.DEVNULL))
        stack.callback(job.terminate)
        processes = {name: server.process.pid for name, server in servers.items()} | {"labelsieve run": job.pid}

        def on_reaching(count_done, samples):
            while (done := count_done()) < samples:
                if job.poll() is not None:
                    sys.exit("The job ended early.")
                time.sleep(0.25)
            return done, time.monotonic(), {name: _cpu_seconds(pid) for name, pid in processes.items()}

        if isinstance(backlog, Samples):
            first, began, before = on_reaching(lambda: scored(ledger) - at_start, backlog.count / 5)
        else:
            first, began, before = on_reaching(lambda: _samples_among(extracted.poll(0.05)), 1)
        last, ended, after = on_reaching(lambda: scored(ledger) - at_start, backlog.count)
    rate = (last - first) / (ended - began)
    costs = {name: 1e6 * (after[name] - before[name]) / (last - first) for name in after}
    print(
        f"{f'parallelism {parallelism}' if flink else 'in process'}: {rate:,.1f} samples a second;"
        f" CPU {sum(costs.values()):,.1f} ({', '.join(f'{name} {cost:,.1f}' for name, cost in costs.items())})",
        flush=True,
    )
    return rate


def _samples_among(records):
    return sum(len(piece.samples) for piece in decode_samples(records))


def _cpu_seconds(pid):
    seconds = 0.0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


if __name__ == "__main__":
    main(sys.argv[1:])
