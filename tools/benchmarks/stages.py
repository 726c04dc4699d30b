"""Where one hot stream's CPU time goes: `python -m tools.benchmarks.stages [by_stage by_fleet two_shards]`.

Read, Decode, WindowByBatch, Extract, Score and Write spread over a cluster's workers. Decide cannot, so its share sets
the ceiling. Train runs beside the others, and is given apart.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from labelsieve.learning.data.sharding import split_by_shard
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.stores import sharding as shards
from labelsieve.ledger.stores.shards import SqlShards
from labelsieve.messaging.retry import STOPPING
from labelsieve.pipelines.beam_import import import_beam
from labelsieve.schemas.codecs.samples import decode_samples
from labelsieve.schemas.elements import Batch, Record
from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import Topic
from labelsieve.stages.score.stage import ScoreStage
from tools.benchmarks import readings
from tools.benchmarks.job import BATCH, prepared, publish, stream_stats, work_done
from tools.benchmarks.workload import SPAWN, UNCAPPED, Workload, live_vendor, run_job
from tools.servers.kafka import Kafka
from tools.servers.postgres import Postgres

WORKLOADS = {"no links": Workload(), "linked in time": Workload(sources=16)}
SPENDING = {"default caps": {"max_open": None, "max_per_day": 2_000}, "rate 0.01, no caps": {"rate": 0.01, **UNCAPPED}}


def timed(stage, seconds):
    """A stage's own time: the clock stops while later stages work on what it yields."""
    handle = stage.handle

    def measured(slot, event):
        started = time.thread_time()
        for each in handle(slot, event):
            seconds[stage.__name__] += time.thread_time() - started
            yield each
            started = time.thread_time()
        seconds[stage.__name__] += time.thread_time() - started

    stage.handle = staticmethod(measured)


def live_until_scored(settings, rows, seconds):
    """The CPU seconds of a live job's own thread. Those of its fits, which have another, go to `seconds`."""
    wanted = rows + sum(each.samples for each in stream_stats(settings))
    with Ledger(settings) as ledger, ThreadPoolExecutor(1) as watcher:

        def stop_when_scored():
            while ledger.stream("s").stats.intake.samples < wanted:
                time.sleep(0.25)
            STOPPING.set()
            return time.thread_time()

        watched, process, thread = watcher.submit(stop_when_scored), time.process_time(), time.thread_time()
        run_job(settings, until_idle=False)
        process, thread = time.process_time() - process, time.thread_time() - thread
    STOPPING.clear()
    publishing = seconds["Train"]
    seconds["Train"] += process - thread - watched.result()
    return thread - publishing


@cache
def stage_seconds():
    """Return a counter to which the stages add their CPU time from now on."""
    import_beam()
    from labelsieve.transforms import stages

    seconds = Counter()
    # Beam pickles the stages by name, so the job finds these.
    for stage in (stages.Extract, stages.Score, stages.Decide, stages.Train, stages.Write):
        timed(stage, seconds)
    return seconds


def by_fleet(folder, windows=40_000):
    """Fleets that send a JSON burst of six channels at 50 Hz each second, under the default caps."""
    seconds = stage_seconds()
    print("CPU ms for a machine's second | Read and decode | Extract | Score | Write | Decide | Train |")
    with Kafka(folder / "kafka") as broker:
        for machines in (100, 1_000):
            fleet, length = readings.Fleet(machines), windows * readings.WINDOW // machines
            settings, topic = readings.prepared(folder, broker.address, fleet)
            readings.send(broker.address, topic, fleet.bursts(0, length))
            seconds.clear()
            with live_vendor(settings, fleet):
                total = live_until_scored(settings, windows, seconds)
            later = [seconds[name] for name in ("Extract", "Score", "Write", "Decide")]
            times = [f"{1e3 * each / machines / length:.3f}" for each in (total - sum(later), *later, seconds["Train"])]
            print(f"{machines:,} machines |", " | ".join(times), f"| Decide's share {seconds['Decide'] / total:.1%}")


def by_stage(folder, rows=3_000_000):
    seconds = stage_seconds()
    print("| Stream | Spending | Read to window | Score | Write | Decide | Decide's share | Ceiling | Train |")
    for name, workload in WORKLOADS.items():
        for spending, values in SPENDING.items():
            settings = prepared(folder, workload, **values)
            publish(settings, (workload.batch(first, BATCH) for first in range(0, rows, BATCH)))
            seconds.clear()
            with live_vendor(settings, workload):
                total = live_until_scored(settings, rows, seconds)
            front = total - seconds["Score"] - seconds["Decide"] - seconds["Write"]
            times = [f"{1e6 * each / rows:.2f}" for each in (front, *map(seconds.get, ("Score", "Write", "Decide")))]
            share, train = seconds["Decide"] / total, 1e6 * seconds["Train"] / rows
            print("|", " | ".join([name, spending, *times, f"{share:.1%}", f"{1 / share:.0f}×", f"{train:.2f}"]), "|")
            print(f"  µs a sample; {work_done(settings)}", file=sys.stderr)


def score_alone(settings, shard, workload, rows, start, results):
    batches = []
    for first in range(0, rows, BATCH):
        offsets = enumerate(workload.batch(first, BATCH), first)
        records = [Record(Partition(Topic.SAMPLES, 99), offset, 0, message.value) for offset, message in offsets]
        pieces = [split_by_shard(piece, shard.of)[shard.number] for piece in decode_samples(records)]
        batches.append(Batch("s", str(first), tuple(pieces)))
    with Ledger(settings) as ledger, threadpool_limits(1):
        store = SqlShards(ledger, {}, time.time)
        stage = ScoreStage(store, time.time)
        start.wait()
        began = time.monotonic()
        for batch in batches:
            for due in stage.add(shard, batch) + [shard] * (batch is batches[-1]):
                stage.commit(due)
                store.take_entries()
        results.put((began, time.monotonic()))


def two_shards(folder, rows=1_000_000):
    """Score alone, in a process for each shard, on input that is already in memory. The ledger is PostgreSQL."""
    folder.chmod(0o711)
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        # A source stays on one shard, and the hashes of these 16 happen to fall 13 to 3.
        for name, workload in (WORKLOADS | {"linked, 256 sources": Workload(sources=256)}).items():
            rates = []
            for count in (1, 2):
                settings = prepared(folder, workload, ledger=postgres.new_database(), shards=count)
                with Ledger(settings) as ledger, ledger.database.reading() as connection:
                    own = [shard for shard, _ in shards.layout(connection)["s"]]
                shared = workload, rows, SPAWN.Barrier(count), (results := SPAWN.Queue())
                for shard in own:
                    SPAWN.Process(target=score_alone, args=(settings, shard, *shared)).start()
                began, ended = zip(*(results.get(timeout=600) for _ in own), strict=True)
                rates.append(rows / (max(ended) - min(began)))
            print(f"{name}: {rates[0]:,.0f} and {rates[1]:,.0f} rows/s; ratio {rates[1] / rates[0]:.2f}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (by_stage, by_fleet, two_shards)}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
