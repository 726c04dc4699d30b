"""A simulated vendor, who answers from a dataset's own labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ...labeling.periods import borders_between
from ...learning.data.rows import Rows
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import window_seconds
from ...schemas.label_sets import label_value
from ...schemas.records import LabelRequest
from .data import Dataset

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Flaws:
    """How a vendor falls short.

    Answers come `delay` batches late. The share `loss` never comes, and of the rest the share `error` is wrong.
    """

    delay: int = 0
    error: float = 0
    loss: float = 0

    def __post_init__(self) -> None:
        if self.delay < 0:
            raise LabelsieveError(f"vendor-delay: must be 0 or more batches (got {self.delay})")
        for name, share in (("error", self.error), ("loss", self.loss)):
            if not 0 <= share <= 1:
                raise LabelsieveError(f"vendor-{name}: must be a share from 0 to 1 (got {share})")


class Vendor:
    """Answers requests from the train labels. The seed settles each row's fate, so every strategy meets the same
    vendor.

    For a request with a stretch, it marks every run of one class there. A run's fate is that of its first row. A wrong
    answer is another class among those bought so far, so that unbought labels have no influence.
    """

    def __init__(self, dataset: Dataset, flaws: Flaws, seed: int) -> None:
        self._flaws = flaws
        self._labels = dataset.train_labels
        self._tasks = dataset.train["task"].to_pylist()
        self._rows = {sample_id: row for row, sample_id in enumerate(dataset.train["id"].to_pylist())}
        self._draws = np.random.default_rng([seed, 1]).random((len(self._labels), 3))
        self._classes: defaultdict[str, set[str]] = defaultdict(set)
        self._queue: dict[int, list[str]] = {}
        self._stretches: dict[str, tuple[float, float]] = {}
        self._train = dataset.train

    def take(self, batch: int, sample_ids: Sequence[str]) -> None:
        """Accept the samples that were asked about in a batch."""
        self._queue[batch + self._flaws.delay] = list(sample_ids)
        for row in map(self._rows.__getitem__, sample_ids):
            if (label := self._labels[row]) is not None:
                self._classes[self._tasks[row]].add(label)

    def take_requests(self, batch: int, requests: Sequence[LabelRequest]) -> None:
        """Like `take`, and note the stretches that the requests show."""
        self.take(batch, [request["sample_id"] for request in requests])
        for request in requests:
            if (start := request.get("start")) is not None and (end := request.get("end")) is not None:
                self._stretches[request["sample_id"]] = start, end

    def answers(self, batch: int) -> dict[str, Any]:
        """Return what arrives after this batch, by sample id: a label, periods, or None where no row has a label."""
        answers: dict[str, Any] = {}
        for sample_id in self._queue.pop(batch, []):
            row = self._rows[sample_id]
            if self._lost(row):
                continue
            if sample_id in self._stretches:
                answers[sample_id] = self._periods(row, *self._stretches[sample_id]) or None
            else:
                answers[sample_id] = self._answer(row)
        return answers

    def still_due(self) -> list[int]:
        """Return the later batches after which answers will arrive."""
        return sorted(self._queue)

    @cached_property
    def _places(self) -> Rows:
        return Rows.places_of(self._train)

    def _periods(self, picked: int, start: float, end: float) -> list[dict[str, Any]]:
        """Return the runs of one class among the rows of the picked row's source from `start` to `end`."""
        places = self._places
        [(task, rows)] = ((task, rows) for task, rows in places.members.items() if picked in rows)
        length, times = window_seconds(task.extractor), places.times[rows]
        is_shown = (times >= start) & (times < end) & (times + length <= end + _ROUNDING)
        rows = rows[is_shown & (places.sources[rows] == places.sources[picked])]
        rows = rows[np.argsort(places.times[rows], kind="stable")]
        borders, periods = borders_between(places.times[rows], length, start, end), []
        for label, run in groupby(range(len(rows)), lambda place: self._labels[rows[place]]):
            if label is not None:
                run_places = list(run)
                first, last = run_places[0], run_places[-1]
                answer = label_value(self._answer(rows[first]))
                periods.append({"start": borders[first], "end": borders[last + 1], "label": answer})
        return periods

    def _lost(self, row: int) -> bool:
        return bool(self._draws[row, 0] < self._flaws.loss)

    def _answer(self, row: int) -> str | None:
        label = self._labels[row]
        if label is None or self._draws[row, 1] >= self._flaws.error:
            return label
        others = sorted(self._classes[self._tasks[row]] - {label}) or [label]
        return others[int(self._draws[row, 2] * len(others))]
