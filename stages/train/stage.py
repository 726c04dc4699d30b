"""Reads a stream's labels outside any lock, fits, and publishes the version if it still stands."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from ...labeling.stats import StreamStats
from ...labeling.stats.train import Review
from ...labeling.votes import count_votes
from ...learning.models.model import Model
from ...learning.train import Fit, FitInput, fit
from ...learning.training.state import TrainState
from ...schemas.elements import Heartbeat
from ...schemas.errors import LabelsieveError, Outage
from ..label_update import LabelUpdate
from ..streams import Streams
from ..work import StreamWork
from .inputs import fit_input
from .review import review
from .schedule import fit_is_due
from .versions import publish

_log = logging.getLogger(__name__)
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 300
_DISPUTES_WATCHED = 10_000
_MOST_QUEUED = 8
"""A fit that waits holds its stream's training rows."""


@dataclass(frozen=True)
class _Start:
    """A stream as it stood when its fit began."""

    stream: str
    stats: StreamStats
    previous: Model
    state: TrainState
    number: int
    at: float


@dataclass(frozen=True)
class _Outcome:
    """How a fit ended: its `result` or its `failure`. `review` is the result's review and holdout accuracy."""

    start: _Start
    result: Fit | None = None
    seconds: float = 0
    failure: Exception | None = None
    review: tuple[Review, float | None] = Review(), None

    @property
    def error(self) -> str | None:
        return f"{type(self.failure).__name__}: {self.failure}"[:500] if self.failure else None


class TrainStage:
    """Fits a worker's streams when they are due. `save_recent` is called with the stream before each fit.

    In the `background`, one fit at a time runs on a thread of its own. Otherwise fits run in line.
    """

    def __init__(self, streams: Streams, save_recent: Callable[[str], None], *, background: bool) -> None:
        self._streams = streams
        self._save_recent = save_recent
        self._thread = ThreadPoolExecutor(1, "labelsieve-train") if background else None
        self._running: dict[str, Future[_Outcome]] = {}
        self._begun_at: dict[str, float] = {}
        self._retries: dict[str, tuple[float, float, int]] = {}
        """After a failure: when to try again, how long that wait is, and the revision that failed."""
        self._started = False

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Publish the fits that have finished, and begin those that are due."""
        for stream, running in list(self._running.items()):
            if running.done():
                # After an outage the fit is simply begun again.
                del self._running[stream]
                self._finish(running.result())
        # A run that is to end fits the answers that were waiting for it before it scores anything.
        first = not (self._started or self._thread) and heartbeat.labels_until > 0
        if not (heartbeat.last and self._thread):
            for stream in sorted(heartbeat.streams, key=lambda name: self._begun_at.get(name, 0)):
                self.fit_if_due(stream, hurry=heartbeat.drain or (first and heartbeat.to_drain))
        self._started |= first

    def fit_if_due(self, stream: str, *, hurry: bool = False, more_coming: bool = True) -> None:
        """Begin a stream's fit if one is due. `fit_is_due` explains `hurry` and `more_coming`."""
        if hurry and self._streams.last_seen(stream) is None:
            self._streams.run(stream, lambda _: None)
        seen = self._streams.last_seen(stream)
        if not seen or stream in self._running or len(self._running) >= _MOST_QUEUED:
            return
        (_, stats, settings), now = seen, self._streams.clock()
        if stats.controls.pinned or self._awaits_retry(stream, stats, now, hurry=hurry):
            return
        has_failed = stats.training.fit_error is not None
        if fit_is_due(stats, settings, now, hurry=hurry or has_failed, more_coming=more_coming):
            self._begin(stream, now)

    def _awaits_retry(self, stream: str, stats: StreamStats, now: float, *, hurry: bool) -> bool:
        """Return whether it is too soon after a failure. In a `hurry`, new labels end the wait."""
        retry_at, _, failed_revision = self._retries.get(stream, (0, 0, -1))
        return now < retry_at and not (hurry and stats.changes.revision != failed_revision)

    def _begin(self, stream: str, now: float) -> None:
        self._save_recent(stream)
        start = self._streams.run(stream, _start)
        if self._thread:
            self._begun_at[stream] = now
            self._running[stream] = self._thread.submit(self._fit, start)
        else:
            self._finish(self._fit(start))

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _fit(self, start: _Start) -> _Outcome:
        """Fit and review a version, with no lock. Any error but an outage goes into the outcome."""

        def read(work: StreamWork) -> FitInput:
            return fit_input(replace(work, stats=start.stats.model_copy()), start.previous, start.state)

        def judge(work: StreamWork) -> tuple[Review, float | None]:
            return review(replace(work, stats=start.stats.model_copy()), result, start.stats.labels)

        began = time.perf_counter()
        try:
            result = fit(self._streams.read(start.stream, read))
            model = replace(result.model, version=start.number, edition=start.stats.controls.edition)
            result = replace(result, model=model)
            reviewed = self._streams.read(start.stream, judge)
        except Outage:
            raise
        except Exception as error:
            return _Outcome(start, failure=error)
        return _Outcome(start, result, time.perf_counter() - began, review=reviewed)

    def _finish(self, outcome: _Outcome) -> None:
        """Publish a fit, or log its failure and double the wait for the next try."""
        start, now = outcome.start, self._streams.clock()
        stands = self._streams.run(start.stream, partial(_finish, outcome=outcome))
        wait = self._retries.pop(start.stream, (0, 0, 0))[1]
        if outcome.error and stands:
            wait = min(max(2 * wait, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
            self._retries[start.stream] = now + wait, wait, start.stats.changes.revision
            message = "stream %r: the fit failed, so version %d still serves: %s"
            # An error of our own names its cause. Any other is a bug, which needs its traceback.
            bug = None if isinstance(outcome.failure, LabelsieveError) else outcome.failure
            _log.error(message, start.stream, start.stats.controls.serving, outcome.error, exc_info=bug)


def _start(work: StreamWork) -> _Start:
    """Return what a fit starts from, once split votes have been weighed by the annotators' latest records."""
    if any(annotator.compared > annotator.agreed for annotator in work.stats.requests.annotators.values()):
        _weigh_votes_again(work)
    versions = work.versions
    return _Start(
        work.name, work.stats.model_copy(), versions.newest(), versions.training(), versions.last_number() + 1, work.now
    )


def _weigh_votes_again(work: StreamWork) -> None:
    """Change the labels of split votes to follow their annotators' agreement as it now stands."""
    update = LabelUpdate(work, work.requests.of_several_votes(work.stats.requests.requested - _DISPUTES_WATCHED))
    for key, request in update.requests.items():
        history, annotators = update.samples[key].history, work.stats.requests.annotators
        if count_votes(request, history, work.kind(request.task), annotators)[0] != request.label:
            update.change(key)
    update.save()


def _finish(work: StreamWork, outcome: _Outcome) -> bool:
    """Publish a fit or record its failure. Return False if another fit, a rollback or a removal has overtaken it."""
    stats, start = work.stats, outcome.start
    if stats.controls.pinned or work.versions.last_number() >= start.number:
        return False
    if (stats.training.fits, stats.changes.removals) != (start.stats.training.fits, start.stats.changes.removals):
        return False
    if outcome.result:
        publish(work, start.stats, start.at, outcome.result, outcome.seconds, outcome.review)
    else:
        stats.training = stats.training.fit_failed(outcome.error)
    return True
