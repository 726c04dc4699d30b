"""Kill the job again and again under live traffic, break its servers, and verify the promises.

The job is `labelsieve run` on a real Kafka broker and a real PostgreSQL ledger. In process, the first 60% of the kills
meet one copy of it, since a second would cover for its losses, and the rest meet two at once. With `--flink` it runs
at parallelism 4, and the kills fall on Python workers, their pool, the task manager and the job manager.
After a kill, the job may start with another number of shards.
"""

import json
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import typer

from labelsieve import Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.stores.streams import SqlStreams
from labelsieve.messaging.retry import with_retries
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.records import Topic
from tools.benchmarks.faults import feeds, plant
from tools.benchmarks.faults.clients import RAW_SETTINGS, Messages, Plant, Producer, Vendor, holdout_rows, read_topics
from tools.benchmarks.faults.event_checks import check_plant
from tools.benchmarks.faults.job_copy import Copy
from tools.benchmarks.faults.on_flink import OnFlink
from tools.benchmarks.faults.verifier import verify
from tools.servers.kafka import Kafka
from tools.servers.postgres import Postgres
from tools.servers.server import Server

_PREFIX = "labelsieve."
_RATE = 0.1
_ROWS = 60
_HELD_OUT = 48
_STALLED_SECONDS = 180
_STEADY_SECONDS = 15
"""The job takes a source for live only after it has listened for a while, and only such a one can fall silent."""
# Uneven, so that some streams meet their cap while others are still buying.
_STREAMS = ["hot"] * 6 + ["a", "b", "c"]


def main(
    kills: int = 100, seed: int = 0, outage_seconds: float = 15, flink: bool = False, frames: bool = False
) -> None:
    """With --frames, which needs the video extra, a camera sends frames beside the samples and readings."""
    raw = ["readings", "frames"] if frames else ["readings"]
    chance = random.Random(seed)
    caps = {"rate": _RATE, "max_labels": 20 * kills, "max_per_day": 30 * kills}
    command = ["run", "--max-open=100000", f"--seed={seed}"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in caps.items()]
    started = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)
        kafka = stack.enter_context(Kafka(folder / "kafka"))
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        with open_topics(Settings(bootstrap_servers=kafka.address)) as topics:
            for name in raw:
                topics.create(Topic(name))
        ledger = stack.enter_context(Ledger(Settings(ledger=postgres.url()), create=True))
        environment = {
            "LABELSIEVE_BOOTSTRAP_SERVERS": kafka.address,
            "LABELSIEVE_LEDGER": postgres.url(),
            "LABELSIEVE_BATCH_TIMEOUT": "2",
            "LABELSIEVE_STREAMS": json.dumps((RAW_SETTINGS if frames else feeds.SETTINGS) | plant.SETTINGS),
        }
        # SIGQUIT is PostgreSQL's crash: it stops every backend with no checkpoint.
        outages = {kills // 4: (kafka, signal.SIGKILL), kills // 2: (postgres, signal.SIGQUIT)}
        with Vendor(kafka.address, _PREFIX, seed), ExitStack() as running:
            producer = running.enter_context(
                Producer(kafka.address, _PREFIX, Messages(_STREAMS, seed, _ROWS), 0.5, raw)
            )
            producer.limit = 1
            sensors = running.enter_context(Plant(kafka.address, _PREFIX))
            copies: list[Copy | OnFlink] = []
            for number in range(kills):
                if number == 0 or (number == kills * 3 // 5 and not flink):
                    # The second copy keeps only one stream's state in memory.
                    own = environment | ({"LABELSIEVE_WORKER_MEMORY_MB": "1"} if number else {})
                    copies.append((OnFlink if flink else Copy)(command, own, folder / f"job-{number}.log"))
                    running.callback(copies[-1].discard)
                _wait_for_a_batch(ledger, copies, producer)
                if number == 0:
                    time.sleep(_STEADY_SECONDS)
                    _teach_plant(folder, environment)
                if number == kills * 2 // 5:
                    sensors.is_quiet = True
                if number == kills * 3 // 5:
                    _wait_until(lambda: _is_silent(ledger), copies, "The quiet source was never found silent.")
                if number in outages:
                    _interrupt(*outages[number], outage_seconds)
                    _wait_for_a_batch(ledger, copies, producer)
                if number == kills // 3:
                    _add_holdout(folder, environment)
                # Offsets are stored only every few seconds, so some lives must be longer than that.
                time.sleep(chance.uniform(0, 1.5) + chance.choice([0, 0, 0, 5]))
                victim = chance.choice(copies)
                what = victim.kill()
                handled = _samples_handled(ledger)
                print(f"kill {number + 1} of {kills}: {what}, {handled:,} samples", file=sys.stderr)
                victim.reshard(chance.randint(1, 3))
                victim.start()
                sensors.is_quiet &= number < kills * 3 // 5
        Copy([*command, "--until-idle"], environment, folder / "last.log").wait()
        values = read_topics(kafka.address, _PREFIX, *raw)
        verdict = verify(values, postgres.url(), **caps, held_out=_HELD_OUT)
        check_plant(verdict, values, _record_of_plant(folder, environment))

    print(f"Seed {seed}: {kills} kills, a broker crash and a database crash in {time.monotonic() - started:.0f} s")
    for name, count in ({"samples handled by the last kill": handled} | verdict.counts).items():
        print(f"{count:>9,}  {name}")
    for fault, cases in verdict.broken.items():
        print(f"BROKEN: {fault} ({len(cases)}), such as {cases[:3]}")
    if verdict.broken:
        raise typer.Exit(1)
    print("No sample or answer was lost, no sample was bought twice, and every budget held.")
    print("Each of the plant's faults and problems was an event, on the topic and in the record.")


def _add_holdout(folder: Path, environment: dict[str, str]) -> None:
    """The job is killed just after, often before it has scored these samples."""
    file = folder / "holdout.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in holdout_rows(_HELD_OUT)))
    Copy(["holdout", "add", str(file), "--stream", "b"], environment, folder / "holdout.log").wait()


def _teach_plant(folder: Path, environment: dict[str, str]) -> None:
    """The job is killed just after, often while it fits or reads the backlog again."""
    file = folder / "lesson.csv"
    file.write_text("\n".join(plant.lesson()))
    Copy(["labels", "import", str(file), "--stream", plant.STREAM], environment, folder / "lesson.log").wait()


def _record_of_plant(folder: Path, environment: dict[str, str]) -> list[dict[str, Any]]:
    file = folder / "record.jsonl"
    Copy(["events", "--stream", plant.STREAM, "--out", str(file)], environment, folder / "record.log").wait()
    return list(map(json.loads, file.read_text().splitlines()))


def _is_silent(ledger: Ledger) -> bool:
    sources = with_retries(lambda: SqlStreams(ledger).read(plant.STREAM, lambda work: work.sources.progress(None)))
    return any(each.kind == "silent" for each in sources["quiet"].problems)


def _samples_handled(ledger: Ledger) -> int:
    return sum(row.stats.intake.samples for row in with_retries(ledger.streams) if row.name in _STREAMS)


def _wait_for_a_batch(ledger: Ledger, copies: list[Copy | OnFlink], producer: Producer) -> None:
    """So that kills fall on a job at work, however slow the machine. A job that has stalled fails the run."""
    for copy in copies:
        copy.wait_until_running()
    before = _samples_handled(ledger)
    # The traffic follows the job's pace, and leaves no backlog for the last run. A batch may have one broken row.
    producer.limit = before // (_ROWS - 1) + 8
    _wait_until(lambda: _samples_handled(ledger) != before, copies, "The job has stalled.")


def _wait_until(is_done: Callable[[], bool], copies: list[Copy | OnFlink], complaint: str) -> None:
    deadline = time.monotonic() + _STALLED_SECONDS
    while not is_done():
        for copy in copies:
            copy.check(None)
        if time.monotonic() > deadline:
            sys.exit("\n".join([complaint, *(copy.diagnosis() for copy in copies)]))
        time.sleep(0.1)


def _interrupt(server: Server, how: signal.Signals, seconds: float) -> None:
    print(f"{type(server).__name__} is down for {seconds:g} s", file=sys.stderr)
    server.stop(how)
    time.sleep(seconds)
    server.start()


if __name__ == "__main__":
    typer.run(main)
