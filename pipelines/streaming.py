"""The job: read, decode, window, extract, score, decide, train, write."""

import copy
import gc
import logging
import shutil
import time
from collections.abc import Callable
from typing import Any, Self

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from threadpoolctl import threadpool_limits

from ..learning.selection.strategies.registry import strategy_for
from ..learning.training.task_fit import check_learner
from ..ledger.ledger import Ledger
from ..messaging.retry import STOPPING
from ..messaging.source import Until
from ..schemas.errors import LedgerRestored
from ..schemas.partition import NO_STREAM
from ..schemas.settings import Settings
from ..transforms import Decide, Decode, Extract, Read, Reading, Score, Train, WindowByBatch, WorkerHandle, Write

_log = logging.getLogger(__name__)


def build(pipeline: Any, worker: WorkerHandle, reading: Reading) -> None:
    """Add the job's transforms to a pipeline.

    The same chain serves every runner. In process it is live only while it has no Flatten or shuffle.
    """
    batches = pipeline | Read(worker, reading) | Decode(worker) | WindowByBatch(worker)
    _ = batches | Extract(worker) | Score(worker) | Decide(worker) | Train(worker) | Write(worker)


def check_settings(settings: Settings) -> None:
    """Refuse a bad strategy or learner now, and not when the stream's first batch comes."""
    for stream in map(settings.for_stream, (NO_STREAM, *settings.streams)):
        strategy_for(stream)
        check_learner(stream)


def divide_streams(ledger: Ledger, parallelism: int) -> None:
    """Give each stream as many shards as its settings say, or else as there are workers."""
    for stream, shards in ledger.layout().items():
        if stream == NO_STREAM:
            continue
        wanted = ledger.settings_of(stream).shards or parallelism
        if len(shards) != wanted:
            ledger.reshard(stream, wanted)


class InProcessJob:
    """The job on Beam's in-process runner. It keeps its state between runs, until it is closed.

    A `live` job runs until STOPPING is set. `divide` is off for finishing what a job on Flink has left.
    """

    def __init__(
        self, settings: Settings, *, live: bool = True, divide: bool = True, clock: Callable[[], float] | None = None
    ) -> None:
        check_settings(settings)
        self._handle = WorkerHandle(settings, live=live)
        self._clock = clock or time.time
        self._graphs: dict[Until, Any] = {}
        worker = self._handle.open(self._clock)
        if divide:
            divide_streams(worker.ledger, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, until: Until = None) -> None:
        """Run until STOPPING is set, or until the input is used up.

        `until="caught_up"` ends once all that is due has been done. `"idle"` also closes open batches and fits every
        label.
        """
        # Named by class: "DirectRunner" would first try to download another runner.
        runner, options = FnApiRunner(), PipelineOptions([], no_save_main_session=True)
        if until not in self._graphs:
            build(pipeline := beam.Pipeline(runner, options), self._handle, Reading(until=until))
            self._graphs[until] = pipeline.to_runner_api(default_environment=runner._default_environment)
            # Beam removes this folder only if the pipeline object itself is run.
            shutil.rmtree(pipeline.local_tempdir)
        self._handle.open(self._clock).finished = False
        # The matrices are small: more threads only spin, and would make results depend on the machine.
        with threadpool_limits(1):
            while not (self._handle.open(self._clock).finished or STOPPING.is_set()):
                try:
                    runner.run_via_runner_api(copy.deepcopy(self._graphs[until]), options)
                except LedgerRestored as error:
                    _log.warning("starting again, since %s", error)
                    self._handle.close()

    def close(self) -> None:
        self._handle.close()


def run_in_process(settings: Settings, *, until_idle: bool = False, divide: bool = True) -> None:
    """Run until the input is used up, or until STOPPING is set."""
    with InProcessJob(settings, live=not until_idle, divide=divide) as job:
        # Small messages set off full collections, and scanning the loaded libraries would take a fifth of the time.
        gc.freeze()
        try:
            job.run("idle" if until_idle else None)
        finally:
            gc.unfreeze()
