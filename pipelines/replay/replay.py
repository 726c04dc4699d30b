"""Replay: the job's own step over labelled data, to show what a strategy would have bought and reached."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.audits import Share, wilson
from ...labeling.file_labels import check_labels
from ...labeling.names import plain
from ...schemas import limits
from ...schemas.arrays import Floats, Mask
from ...schemas.errors import LabelsieveError
from ...schemas.event_counts import EventCounts
from ...schemas.label_sets import label_text, members
from ...schemas.samples import rows_by_task
from ...schemas.settings import StreamSettings
from ..sieve import Sieve
from .data import Dataset
from .event_scores import event_counts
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
_CONFIDENCE_BINS = 10


class Quality(NamedTuple):
    """Means over the tasks, as shares, and the recall of each class."""

    accuracy: float
    macro_f1: float
    mean_recall: float
    recall: dict[str, Share]


class Point(NamedTuple):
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
        return float(getattr(self.quality, measure, math.nan))


@dataclass(frozen=True)
class Comparison:
    """`best` is the cheapest of those that are `tied` by `measure`.

    `random` holds several runs at its labels, then at more until all of them match it.
    """

    runs: list[Run]
    measure: str
    best: Run
    random: list[list[Run]]
    everything: Run | None
    tied: Sequence[Run] = ()

    @property
    def labels_to_match(self) -> list[float]:
        """What each random run needs to match the best, ascending, or infinity if no number that was tried did."""
        reached, needed = self.best.score(self.measure), []
        for runs in zip(*self.random, strict=True):
            if self.everything and self.everything.labels <= 2 * runs[-1].labels:
                runs = (*runs, self.everything)
            enough = next((n for n, run in enumerate(runs) if run.score(self.measure) >= reached), None)
            if enough is None:
                needed.append(math.inf)
            else:
                span = runs[max(enough - 1, 0) : enough + 1]
                scores, logs = zip(*((run.score(self.measure), math.log(run.labels or 1)) for run in span), strict=True)
                needed.append(round(math.exp(np.interp(reached, scores, logs))))
        return sorted(needed)


@dataclass(frozen=True)
class Replay:
    """Train rows stream by in file order, and each test row is predicted as the newest of its source.

    With `points` of 1, only the final model is tested. `progress` gets a run's name and its batches done.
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
        """Answers that are still on their way after the last batch are waited for, since they were paid for."""
        if settings.votes > 1:
            raise LabelsieveError(f"votes: replay plays one annotator, so it must be 1 (got {settings.votes})")
        check_labels(zip(self.dataset.train["task"].to_pylist(), self.dataset.train_labels, strict=True), settings)
        name, train = name or settings.strategy, self.dataset.train
        tasks = {task: each.model_dump() for task, each in settings.tasks.items()}
        tasks |= {task: tasks.get(task, {}) | {"multi_label": True} for task in self.dataset.multi_label_tasks}
        sieve = Sieve(settings, tasks=tasks, expire_after=self.flaws.delay + _BATCHES_TO_EXPIRE)
        vendor = Vendor(self.dataset, self.flaws, settings.seed)
        requests, per_batch, curve = [], [], []
        tested_after = {self.batches * point // self.points for point in range(1, self.points)}
        for batch, rows in enumerate(np.array_split(np.arange(len(train)), self.batches)):
            result = sieve.ask(train.slice(rows[0], len(rows)), now=batch)
            if result.faults:
                fault = result.faults[0]
                raise LabelsieveError(f"sample {train['id'][rows[fault.row]].as_py()!r}: {fault.detail}")
            requests += [
                each | {"suggested": label_text(each.get("suggested_labels")) or each["suggested"]}
                for each in result.requests
            ]
            per_batch.append(len(result.requests))
            vendor.take_requests(batch, result.requests)
            self._deliver(sieve, vendor, batch)
            if batch + 1 in tested_after and self.dataset.scorable:
                curve.append(Point(sum(per_batch), self.quality(self._predict(sieve))))
            self.progress(name, batch + 1)
        for batch in vendor.still_due():
            self._deliver(sieve, vendor, batch)
        if error := sieve.stats.fit_error:
            raise LabelsieveError(f"the last fit failed: {error}")
        predictions = self._predict(sieve)
        run = Run(
            name,
            sieve,
            predictions,
            pa.Table.from_pylist(requests, REQUESTS),
            per_batch,
            curve,
            sieve.stats.periods_drawn,
        )
        if not self.dataset.scorable:
            return run
        curve.append(Point(sum(per_batch), self.quality(predictions)))
        events = ShortEvents.of(self.dataset.test, self.dataset.test_labels, settings.seed)
        live, whole_file = (self._serving(sieve, events, live=each) for each in (True, False))
        return replace(run, live=live, whole_file=whole_file)

    def compare(self, each_settings: Sequence[StreamSettings]) -> Comparison:
        """Run each, and if the test rows have labels, random picks and all labels on the same learner."""
        runs, shared = [self.run(settings) for settings in each_settings], each_settings[0]
        measure = "mean_recall" if shared.objective == "balanced" else "accuracy"
        # Recall alone would favour naming every class, and whole sets say little of the rare ones.
        measure = "macro_f1" if self.dataset.multi_label_tasks else measure
        if not self.dataset.scorable:
            return Comparison(runs, measure, runs[0], [], None)
        best = max(runs, key=lambda run: (run.score(measure), -run.labels))
        unlimited = {"strategy": "random", "max_labels": None, "max_open": None, "target_accuracy": None}

        def at_random(rate: float, name: str, turn: int = 0, points: int = 1) -> Run:
            settings = shared.model_copy(update=unlimited | {"rate": rate, "seed": shared.seed + turn})
            # All labels are those of every row, however the others are bought.
            settings = settings.model_copy(update={"surroundings": 0}) if rate == 1 else settings
            return replace(self, points=points).run(settings, name)

        def against(chosen: Run) -> list[list[Run]]:
            found: list[list[Run]] = []
            for multiple in _RANDOM_MULTIPLES:
                # Half a label less, since a rate's labels are rounded up.
                rate = (multiple * len(chosen.requests) - 0.5) / len(self.dataset.train)
                matched = found and min(run.score(measure) for run in found[-1]) >= chosen.score(measure)
                if 0 < rate < 1 and not matched:
                    name, points = ("random picks", self.points) if multiple == 1 else (f"random picks ×{multiple}", 1)
                    found.append([at_random(rate, name, turn, points) for turn in range(_RANDOM_RUNS)])
            return found

        tied = _tied(runs, measure, random := against(best))
        cheapest = min(tied, key=lambda run: (run.labels, -run.score(measure)))
        if cheapest.labels < best.labels:
            random = against(cheapest)
        return Comparison(runs, measure, cheapest, random, at_random(1, "all labels"), tied)

    def quality(self, predictions: pa.Table) -> Quality:
        """Over the test rows that have labels. A task without a model gets every row wrong, and a set must be exact."""
        truth, guesses = self.dataset.test_labels, _guesses(predictions)
        spelt = _spellings(truth, guesses)
        scores, recall, tasks = [], {}, rows_by_task(self.dataset.test)
        for task, rows in tasks.items():
            pairs = Counter((truth[row], guesses[row]) for row in rows.tolist() if truth[row] is not None)
            right, hits, actual, claimed, names = 0, Counter[str](), Counter[str](), Counter[str](), dict[str, str]()
            for (label, guess), count in pairs.items():
                given, found = spelt[label].keys(), spelt[guess].keys()
                right, names = right + count * (given == found and guess is not None), spelt[label] | names
                for counts, classes in ((hits, given & found), (actual, given), (claimed, found)):
                    counts.update(dict.fromkeys(classes, count))
            for key, count in sorted(actual.items()):
                name = f"{task}/{names[key]}" if len(tasks) > 1 else names[key]
                recall[name] = Share(hits[key] / count, *wilson(hits[key], count), count)
            if pairs:
                by_class = [(2 * hits[key] / (n + claimed[key]), hits[key] / n) for key, n in actual.items()]
                scores.append((right / pairs.total(), *np.mean(by_class or [(0, 0)], axis=0)))
        accuracy, macro_f1, mean_recall = np.mean(scores, axis=0).tolist()
        return Quality(accuracy, macro_f1, mean_recall, recall)

    def _serving(self, sieve: Sieve, events: ShortEvents | None, *, live: bool) -> Serving:
        predictions, truth = self._predict(sieve, live=live), self.dataset.test_labels
        known = np.array([label is not None for label in truth])
        right, confidence = _right(truth, _guesses(predictions)), np.asarray(predictions["confidence"].fill_null(0))
        found = None
        if events:
            guesses = _guesses(pa.table(sieve.predict(events.samples, live=live)))
            found = events.quality(guesses, _right(events.labels, guesses))
        error = calibration_error(confidence[known], right[known])
        by_class = event_counts(sieve, self.dataset.test, truth, live=live)
        return Serving(self.quality(predictions).accuracy, error, found, by_class)

    def _predict(self, sieve: Sieve, *, live: bool = True) -> pa.Table:
        predictions = pa.table(sieve.predict(self.dataset.test, live=live))
        return predictions.drop_columns(["stream", "batch", "model_version"])

    @staticmethod
    def _deliver(sieve: Sieve, vendor: Vendor, batch: int) -> None:
        if answers := vendor.answers(batch):
            sieve.answer(answers, now=batch)
        sieve.expire(batch)


def calibration_error(confidence: Floats, right: Mask) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    bins = (confidence * _CONFIDENCE_BINS).astype(np.int64).clip(max=_CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _guesses(predictions: pa.Table) -> list[str | None]:
    guesses: list[str | None] = predictions["label"].to_pylist()
    if "labels" not in predictions.column_names:
        return guesses
    return [one or label_text(many) for one, many in zip(guesses, predictions["labels"].to_pylist(), strict=True)]


def _spellings(truth: list[str | None], guesses: list[str | None]) -> dict[str | None, dict[str, str]]:
    """Each label's classes, by the form in which names are compared."""
    return {label: {plain(name).casefold(): name for name in members(label)} for label in {*truth, *guesses}}


def _right(truth: list[str | None], guesses: list[str | None]) -> Mask:
    spelt = _spellings(truth, guesses)
    pairs = zip(truth, guesses, strict=True)
    return np.array([None not in (one, other) and spelt[one].keys() == spelt[other].keys() for one, other in pairs])


def _tied(runs: list[Run], measure: str, random: list[list[Run]]) -> list[Run]:
    """The strategies that are no further behind the best than random runs are apart."""
    chance = [run.score(measure) for group in random[:1] for run in group] or [0]
    least = max(run.score(measure) for run in runs) - max(max(chance) - min(chance), _LEAST_GAP)
    return [run for run in runs if run.score(measure) >= least]
