"""Replay: the job's own stages over labelled data, to show what a strategy would have bought and reached."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.file_labels import check_labels
from ...schemas import limits
from ...schemas.arrays import Indices
from ...schemas.errors import LabelsieveError
from ...schemas.event_counts import EventCounts
from ...schemas.label_sets import label_text
from ...schemas.records import LabelRequest
from ...schemas.settings import StreamSettings
from ..sieve import Sieve
from .data import Dataset
from .event_scores import event_counts
from .quality import Quality, calibration_error, guesses_in, quality_of, right_rows
from .short_events import ShortEventQuality, ShortEvents
from .vendor import Flaws, Vendor

REQUESTS = pa.schema(
    {
        "sample_id": pa.string(),
        "task": pa.string(),
        "batch": pa.string(),
        "reason": pa.string(),
        "suggested": pa.string(),
        "confidence": pa.float64(),
        "model_version": pa.int64(),
    }
)
_MOST_POINTS = 20
_BATCHES_TO_EXPIRE = 3
_RANDOM_MULTIPLES = (1, 2, 4)
_RANDOM_RUNS = 3
_LEAST_GAP = 0.005


class Point(NamedTuple):
    """A point on a learning curve."""

    labels: int
    quality: Quality


class Serving(NamedTuple):
    """How the final model does in one way of predicting. `events` are None unless the test rows are recordings."""

    accuracy: float
    calibration_error: float
    events: ShortEventQuality | None
    events_by_class: dict[str, EventCounts]


@dataclass(frozen=True, eq=False)
class Run:
    """One pass over the train rows. `curve` ends at the final model, and is empty without test labels.

    The `predictions` and the `curve` are live.
    """

    name: str
    sieve: Sieve
    predictions: pa.Table
    requests: pa.Table
    labels_per_batch: list[int]
    curve: list[Point]
    periods_drawn: int = 0
    live: Serving | None = None
    whole_file: Serving | None = None

    @property
    def labels(self) -> int:
        return sum(self.labels_per_batch)

    @property
    def quality(self) -> Quality | None:
        return self.curve[-1].quality if self.curve else None

    def score(self, measure: str) -> float:
        """Return one field of the final `Quality`, or NaN without test labels."""
        return float(getattr(self.quality, measure, math.nan))


@dataclass(frozen=True)
class Comparison:
    """The strategies' `runs`, beside random picks and `everything`, which is a run with all labels.

    `best` is the cheapest of those that are `tied` by `measure`. `random` holds a group of runs with as many labels as
    it has, and then groups with more, until all runs of one match it.
    """

    runs: list[Run]
    measure: str
    best: Run
    random: list[list[Run]]
    everything: Run | None
    tied: Sequence[Run] = ()

    @property
    def labels_to_match(self) -> list[float]:
        """What each random seed needs to match the best, ascending, or infinity if no number that was tried did."""
        return sorted(self._labels_needed(list(runs)) for runs in zip(*self.random, strict=True))

    def _labels_needed(self, runs: list[Run]) -> float:
        """Return the labels at which one seed's runs match the best, interpolated on a log scale."""
        if self.everything and self.everything.labels <= 2 * runs[-1].labels:
            runs.append(self.everything)
        target = self.best.score(self.measure)
        for place, run in enumerate(runs):
            if run.score(self.measure) >= target:
                bracket = runs[max(place - 1, 0) : place + 1]
                scores = [near.score(self.measure) for near in bracket]
                log_labels = [math.log(near.labels or 1) for near in bracket]
                return round(math.exp(np.interp(target, scores, log_labels)))
        return math.inf


@dataclass(frozen=True)
class Replay:
    """A labelled dataset that can be streamed under any settings.

    Train rows stream by in file order, and each test row is predicted as the newest of its source. A learning curve has
    up to so many `points`. `progress` gets a run's name and its batches done.
    """

    dataset: Dataset
    batches: int = 20
    flaws: Flaws = field(default_factory=Flaws)
    points: int = _MOST_POINTS
    progress: Callable[[str, int], None] = lambda name, done: None

    def __post_init__(self) -> None:
        rows = len(self.dataset.train)
        fewest = -(-rows // limits.BATCH_ROWS)
        if not fewest <= self.batches <= rows:
            raise LabelsieveError(f"batches: must be {fewest} to {rows:,} for these train rows (got {self.batches})")

    def run(self, settings: StreamSettings, name: str | None = None) -> Run:
        """Stream the train rows once under these settings, and test the final model."""
        run = self._stream(settings, name or settings.strategy)
        if not self.dataset.scorable:
            return run
        curve = [*run.curve, Point(run.labels, self.quality(run.predictions))]
        short_events = ShortEvents.of(self.dataset.test, self.dataset.test_labels, settings.seed)
        live = self._serving(run.sieve, short_events, live=True)
        whole_file = self._serving(run.sieve, short_events, live=False)
        return replace(run, curve=curve, live=live, whole_file=whole_file)

    def _stream(self, settings: StreamSettings, name: str) -> Run:
        """Ask and answer batch by batch, and test the model at `points` on the way."""
        sieve, vendor = self._new_sieve(settings), Vendor(self.dataset, self.flaws, settings.seed)
        requests: list[dict[str, Any]] = []
        labels_per_batch, curve = [], []
        tested_after = {self.batches * point // self.points for point in range(1, self.points)}
        for batch, rows in enumerate(np.array_split(np.arange(len(self.dataset.train)), self.batches)):
            asked = self._ask(sieve, rows, batch)
            requests += map(_request_row, asked)
            labels_per_batch.append(len(asked))
            vendor.take_requests(batch, asked)
            self._deliver(sieve, vendor, batch)
            if batch + 1 in tested_after and self.dataset.scorable:
                curve.append(Point(sum(labels_per_batch), self.quality(self._predict(sieve))))
            self.progress(name, batch + 1)
        # Answers that are still on their way have been paid for, so they are waited for.
        for batch in vendor.still_due():
            self._deliver(sieve, vendor, batch)
        if error := sieve.stats.fit_error:
            raise LabelsieveError(f"the last fit failed: {error}")
        predictions, request_table = self._predict(sieve), pa.Table.from_pylist(requests, REQUESTS)
        return Run(name, sieve, predictions, request_table, labels_per_batch, curve, sieve.stats.periods_drawn)

    def _new_sieve(self, settings: StreamSettings) -> Sieve:
        """Check the settings against the labels, and return a loop whose clock counts batches."""
        if settings.votes > 1:
            raise LabelsieveError(f"votes: replay plays one annotator, so it must be 1 (got {settings.votes})")
        check_labels(zip(self.dataset.train["task"].to_pylist(), self.dataset.train_labels, strict=True), settings)
        tasks = {task: task_settings.model_dump() for task, task_settings in settings.tasks.items()}
        tasks |= {task: tasks.get(task, {}) | {"multi_label": True} for task in self.dataset.multi_label_tasks}
        return Sieve(settings, tasks=tasks, expire_after=self.flaws.delay + _BATCHES_TO_EXPIRE)

    def _ask(self, sieve: Sieve, rows: Indices, batch: int) -> list[LabelRequest]:
        """Offer consecutive train rows, and return the requests. A row that is refused is an error."""
        train = self.dataset.train
        result = sieve.ask(train.slice(rows[0], len(rows)), now=batch)
        if result.faults:
            fault = result.faults[0]
            raise LabelsieveError(f"sample {train['id'][rows[fault.row]].as_py()!r}: {fault.detail}")
        return result.requests

    def compare(self, each_settings: Sequence[StreamSettings]) -> Comparison:
        """Run each, and if the test rows have labels, random picks and all labels on the same learner."""
        runs, shared = [self.run(settings) for settings in each_settings], each_settings[0]
        measure = self._measure_for(shared)
        if not self.dataset.scorable:
            return Comparison(runs, measure, runs[0], [], None)
        best = max(runs, key=lambda run: (run.score(measure), -run.labels))
        random = self._random_until_matched(shared, best, measure)
        tied = _tied(runs, measure, random)
        cheapest = min(tied, key=lambda run: (run.labels, -run.score(measure)))
        if cheapest.labels < best.labels:
            random = self._random_until_matched(shared, cheapest, measure)
        return Comparison(runs, measure, cheapest, random, self._at_random(shared, 1, "all labels"), tied)

    def _measure_for(self, settings: StreamSettings) -> str:
        """Return the field of `Quality` by which runs are compared."""
        if self.dataset.multi_label_tasks:
            # Recall alone would favour naming every class, and whole sets say little of the rare ones.
            return "macro_f1"
        return "mean_recall" if settings.objective == "balanced" else "accuracy"

    def _random_until_matched(self, settings: StreamSettings, target: Run, measure: str) -> list[list[Run]]:
        """Return groups of random runs: with as many labels as `target`, then with more until all match it."""
        groups: list[list[Run]] = []
        for multiple in _RANDOM_MULTIPLES:
            if groups and min(run.score(measure) for run in groups[-1]) >= target.score(measure):
                break
            # Half a label less, since a rate's labels are rounded up.
            rate = (multiple * len(target.requests) - 0.5) / len(self.dataset.train)
            if 0 < rate < 1:
                name, points = ("random picks", self.points) if multiple == 1 else (f"random picks ×{multiple}", 1)
                groups.append([self._at_random(settings, rate, name, turn, points) for turn in range(_RANDOM_RUNS)])
        return groups

    def _at_random(self, settings: StreamSettings, rate: float, name: str, turn: int = 0, points: int = 1) -> Run:
        """Run random picks at a rate and under no other limit. Each `turn` has its own seed."""
        changes = {"strategy": "random", "rate": rate, "seed": settings.seed + turn}
        changes |= dict.fromkeys(("max_labels", "max_open", "target_accuracy"))
        if rate == 1:
            # All labels are those of every row, however the others are bought.
            changes["surroundings"] = 0
        return replace(self, points=points).run(settings.model_copy(update=changes), name)

    def quality(self, predictions: pa.Table) -> Quality:
        """Score predictions of the test rows."""
        return quality_of(self.dataset, predictions)

    def _serving(self, sieve: Sieve, short_events: ShortEvents | None, *, live: bool) -> Serving:
        """Test the final model, either live or on the whole file."""
        predictions, truth = self._predict(sieve, live=live), self.dataset.test_labels
        has_label = np.array([label is not None for label in truth])
        is_right = right_rows(truth, guesses_in(predictions))
        confidence = np.asarray(predictions["confidence"].fill_null(0))
        on_short_events = None
        if short_events:
            guesses = guesses_in(pa.table(sieve.predict(short_events.samples, live=live)))
            on_short_events = short_events.quality(guesses, right_rows(short_events.labels, guesses))
        error = calibration_error(confidence[has_label], is_right[has_label])
        by_class = event_counts(sieve, self.dataset.test, truth, live=live)
        return Serving(self.quality(predictions).accuracy, error, on_short_events, by_class)

    def _predict(self, sieve: Sieve, *, live: bool = True) -> pa.Table:
        predictions = pa.table(sieve.predict(self.dataset.test, live=live))
        return predictions.drop_columns(["stream", "batch", "model_version"])

    @staticmethod
    def _deliver(sieve: Sieve, vendor: Vendor, batch: int) -> None:
        if answers := vendor.answers(batch):
            sieve.answer(answers, now=batch)
        sieve.expire(batch)


def _request_row(request: LabelRequest) -> dict[str, Any]:
    """Return a request with its guess in one column, whether that is a label or a set."""
    return {**request, "suggested": label_text(request.get("suggested_labels")) or request["suggested"]}


def _tied(runs: list[Run], measure: str, random: list[list[Run]]) -> list[Run]:
    """Return the strategies that are no further behind the best than random runs are apart."""
    chance = [run.score(measure) for group in random[:1] for run in group] or [0]
    least = max(run.score(measure) for run in runs) - max(max(chance) - min(chance), _LEAST_GAP)
    return [run for run in runs if run.score(measure) >= least]
