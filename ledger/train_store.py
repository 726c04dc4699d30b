"""Train's store: reads a stream's labels outside any lock, and publishes the version if it still stands."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from ..labeling import votes
from ..labeling.accuracy import accuracy_of
from ..labeling.classes import classes_of
from ..learning.data.storage import pack
from ..learning.data.validation import commonest_widths
from ..learning.models.model import Model
from ..learning.train import Fit, TrainState, fit
from ..learning.training.cross_fit import note_repredicted
from ..schemas.clock import rfc3339
from ..schemas.errors import Outage
from ..schemas.events import Heartbeat
from ..schemas.records import VersionNote
from ..schemas.settings import StreamSettings
from ..schemas.stats import StreamStats
from ..stages.score.scorer import final_widths
from ..stages.train.schedule import fit_is_due, note_fit
from .remembered import recent_rows
from .stores import versions
from .stores.labels import LabelStore
from .stores.streams import StreamStore, StreamTransaction

_log = logging.getLogger(__name__)
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 300


@dataclass(frozen=True)
class _Start:
    """A stream as it stood when its fit began."""

    stream: str
    settings: StreamSettings
    stats: StreamStats
    previous: Model
    state: TrainState
    number: int
    at: float


@dataclass(frozen=True)
class _Outcome:
    start: _Start
    result: Fit | None = None
    weights: bytes = b""
    seconds: float = 0
    error: str | None = None


class TrainStore:
    """In the `background`, one fit at a time runs on a thread of its own. `save_recent` is called before each."""

    def __init__(self, store: StreamStore, save_recent: Callable[[str], None], *, background: bool) -> None:
        self._store = store
        self._save_recent = save_recent
        self._thread = ThreadPoolExecutor(1, "labelsieve-train") if background else None
        self._running: dict[str, Future[_Outcome]] = {}
        self._retries: dict[str, tuple[float, float, int]] = {}
        """After a failure: when to try again, how long that wait is, and the revision that failed."""
        self._started = False

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        for stream, running in list(self._running.items()):
            if running.done():
                # After an outage the fit is simply begun again.
                del self._running[stream]
                self._publish(running.result())
        # A run that is to end fits the answers that were waiting for it before it scores anything.
        first = not (self._started or self._thread) and heartbeat.labels_until > 0
        if not (heartbeat.last and self._thread):
            for stream in heartbeat.streams:
                self.fit_if_due(stream, hurry=heartbeat.drain or (first and heartbeat.to_drain))
        self._started |= first

    def fit_if_due(self, stream: str, *, hurry: bool = False) -> None:
        stored, now = self._store.cached.get(stream), self._store.clock()
        if stored is None and hurry:
            stored = self._store.run(stream, lambda step: step.stream)
        if stored is None or stored.pinned or stream in self._running:
            return
        retry_at, _, failed = self._retries.get(stream, (0, 0, -1))
        if now < retry_at and not (hurry and stored.stats.revision != failed):
            return
        if not fit_is_due(stored.stats, stored.settings, now, hurry=hurry or stored.stats.fit_error is not None):
            return
        self._save_recent(stream)
        start = self._store.run(stream, self._start)
        if self._thread:
            self._running[stream] = self._thread.submit(self._fit, start)
        else:
            self._publish(self._fit(start))

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _start(self, step: StreamTransaction) -> _Start:
        if step.stats.annotators:
            step.follow(votes.reweigh(step.requests.split(step.stats.requested), step.stats))
        previous = self._store.versions.get(step.connection, step.name, step.stats.model_version)
        [state] = step.stream.training.load(step.connection) or [TrainState()]
        number = versions.last_number(step.connection, step.name) + 1
        return _Start(step.name, step.settings, step.stats.model_copy(deep=True), previous, state, number, step.now)

    def _fit(self, start: _Start) -> _Outcome:
        began, stats = time.perf_counter(), start.stats
        widths = commonest_widths(stats.widths) | final_widths(start.previous, start.settings)
        # A task that is new to training, or whose width was overruled, needs its older labels too.
        whole = any(
            start.state.widths.get(task) != width for task, width in widths.items() if task.task in stats.classes
        )
        try:
            with self._store.ledger.database.reading() as connection:
                recent = recent_rows(connection, start.stream)
                changes = LabelStore(connection, start.stream).changes(
                    0 if whole else start.state.revision, stats, widths
                )
                human, new = start.state.updated(changes, stats, widths, start.settings.training_rows)
            result = fit(start.previous, start.state, human, new, recent, widths, stats, start.settings)
            result = replace(result, model=replace(result.model, version=start.number))
            return _Outcome(start, result, pack(result.model), time.perf_counter() - began)
        except Outage:
            raise
        except Exception as error:
            return _Outcome(start, error=f"{type(error).__name__}: {error}"[:500])

    def _publish(self, outcome: _Outcome) -> None:
        start, now = outcome.start, self._store.clock()
        if self._store.run(start.stream, lambda step: _publish(step, outcome)) and outcome.result:
            self._store.versions.keep(start.stream, outcome.result.model)
        wait = self._retries.pop(start.stream, (0, 0, 0))[1]
        if outcome.error:
            wait = min(max(2 * wait, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
            self._retries[start.stream] = now + wait, wait, start.stats.revision
            serving = start.stats.model_version
            _log.error(
                "stream %r: the fit failed, so version %d still serves: %s", start.stream, serving, outcome.error
            )


def _publish(step: StreamTransaction, outcome: _Outcome) -> bool:
    """Returns whether a version was added."""
    stats, start, result = step.stats, outcome.start, outcome.result
    if step.stream.pinned or (stats.fits, stats.removals) != (start.stats.fits, start.stats.removals):
        return False
    step.changed = True
    if result is None:
        stats.fit_failures, stats.fit_error = stats.fit_failures + 1, outcome.error
        return False
    if versions.last_number(step.connection, step.name) >= start.number:
        return False

    stats.fits, stats.fit_error, stats.relearn = stats.fits + 1, None, False
    stats.unfitted = max(stats.unfitted - start.stats.unfitted, 0)
    stats.unfitted_since = start.at if stats.unfitted else None
    [step.columns["training"]] = step.stream.training.save(step.connection, [result.state])
    note_repredicted(stats, result.audits, start.number, start.stats.labels)
    changed_at = note_fit(stats, start.previous, result)
    if changed_at and len(step.pool):
        step.pool.keep(step.pool.all.seen_at >= changed_at)
    if not result.model.tasks and not start.previous.tasks:
        return False

    accuracy = accuracy_of(stats, step.settings.votes).overall
    note = VersionNote(
        stream=step.name,
        version=start.number,
        parent=stats.model_version,
        created_at=rfc3339(step.now),
        human_labels=stats.human_labels,
        pseudo_labels=stats.pseudo_labels,
        labels_bought=stats.spent,
        samples_seen=stats.samples,
        classes={task.task: classes_of(task.task, start.stats, step.settings).offered for task in result.model.tasks},
        audit_accuracy=accuracy.estimate if accuracy else None,
        audit_answers=accuracy.answers if accuracy else 0,
    )
    versions.add_version(step.connection, note, outcome.weights)
    versions.prune(step.connection, step.name, start.number, 1 if stats.prune_weights else step.settings.keep_versions)
    stats.model_version, stats.prune_weights = start.number, False
    stats.fit_seconds.observe(outcome.seconds)
    step.outputs.versions.append(note)
    return True
