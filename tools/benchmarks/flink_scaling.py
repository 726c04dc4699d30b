"""One hot stream on Flink beside the in-process job, on the same Kafka and PostgreSQL: CPU a sample, and the rate.

Each run works through a backlog of Arrow batches at `--rate 0.01`, with a live vendor and refits. It is measured from
a fifth of the backlog to its end, which leaves out the submission.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import typer

from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.settings import Settings
from tools.benchmarks.workload import UNCAPPED, Workload, live_vendor, run_job, scored
from tools.servers.flink import Flink, Workers
from tools.servers.kafka import Kafka
from tools.servers.postgres import Postgres

_BATCH_ROWS = 10_000


def main(rows: int = 3_000_000) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)
        kafka = stack.enter_context(Kafka(folder / "kafka"))
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        print(f"{rows:,} samples of 128 features, on {os.cpu_count()} cores; CPU in µs a sample")
        costs = {0: _run(kafka, postgres, None, 0, rows)}
        flink = stack.enter_context(Flink(folder / "flink", slots=4))
        for parallelism in (1, 2, 4):
            costs[parallelism] = _run(kafka, postgres, flink, parallelism, rows)
    print(f"Flink at parallelism 1 costs {costs[1] / costs[0]:.2f} times the in-process job")
    print(f"from parallelism 1 to 4 the cost grows by {costs[4] / costs[1] - 1:.0%}")


def _run(kafka: Kafka, postgres: Postgres, flink: Flink | None, parallelism: int, rows: int) -> float:
    workload, prefix = Workload(), f"run-{time.time_ns()}."
    values = {"bootstrap_servers": kafka.address, "ledger": postgres.new_database(), "rate": 0.01, **UNCAPPED}
    settings = Settings(topic_prefix=prefix, **values)
    variables = {
        f"LABELSIEVE_{name.upper()}": str(value) for name, value in (values | {"topic_prefix": prefix}).items()
    }
    with ExitStack() as stack:
        topics = stack.enter_context(open_topics(settings))
        topics.send(workload.batch(10**9, 200, labelled=True))
        run_job(settings)
        for first in range(0, rows, _BATCH_ROWS):
            topics.send(workload.batch(first, _BATCH_ROWS))
        ledger = stack.enter_context(Ledger(settings))
        stack.enter_context(live_vendor(settings, workload))
        servers, flags = {"Kafka": kafka, "PostgreSQL": postgres}, []
        if flink:
            workers = stack.enter_context(Workers(flink.folder / "workers", variables))
            servers |= {"workers": workers, "task manager": flink.task_manager, "job manager": flink.job_manager}
            flags = [*flink.flags, *workers.flags, f"--parallelism={parallelism}"]
        command = [sys.executable, "-m", "labelsieve.cli", "run", *flags]
        job = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.DEVNULL))
        stack.callback(job.terminate)
        processes = {name: server.process.pid for name, server in servers.items()} | {"labelsieve run": job.pid}

        def on_reaching(samples: float) -> tuple[int, float, dict[str, float]]:
            while (done := scored(ledger)) < samples:
                if job.poll() is not None:
                    sys.exit("The job ended early.")
                time.sleep(0.25)
            return done, time.monotonic(), {name: _cpu_seconds(pid) for name, pid in processes.items()}

        (first, began, before), (last, ended, after) = on_reaching(rows / 5), on_reaching(rows)
    costs = {name: 1e6 * (after[name] - before[name]) / (last - first) for name in after}
    print(
        f"{f'parallelism {parallelism}' if flink else 'in process'}: {(last - first) / (ended - began):,.0f} samples a"
        f" second; CPU {sum(costs.values()):.1f} ({', '.join(f'{name} {cost:.1f}' for name, cost in costs.items())})",
        flush=True,
    )
    return sum(costs.values())


def _cpu_seconds(pid: int) -> float:
    seconds = 0.0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


if __name__ == "__main__":
    typer.run(main)
