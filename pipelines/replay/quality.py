"""How right a replay's predictions of its test rows are."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.audits import Share, wilson
from ...labeling.names import plain
from ...schemas.arrays import Floats, Mask
from ...schemas.label_sets import label_text, members
from ...schemas.samples import rows_by_task
from .data import Dataset

_CONFIDENCE_BINS = 10


class Quality(NamedTuple):
    """Means over the tasks, as shares, and the recall of each class."""

    accuracy: float
    macro_f1: float
    mean_recall: float
    recall: dict[str, Share]


@dataclass
class _Tally:
    """One task's test rows. Classes are keyed by the form in which names are compared, and `names` spells them."""

    rows: int = 0
    right_rows: int = 0
    labelled: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    hits: Counter[str] = field(default_factory=Counter)
    names: dict[str, str] = field(default_factory=dict)

    def add(self, label: str | None, guess: str | None, rows: int) -> None:
        """Count so many rows that have this label and this guess."""
        labelled, predicted = _classes(label), _classes(guess)
        self.rows += rows
        if guess is not None and labelled.keys() == predicted.keys():
            self.right_rows += rows
        self.labelled.update(dict.fromkeys(labelled, rows))
        self.predicted.update(dict.fromkeys(predicted, rows))
        self.hits.update(dict.fromkeys(labelled.keys() & predicted.keys(), rows))
        self.names = labelled | self.names

    def scores(self) -> tuple[float, float, float]:
        """Return the accuracy, the macro F1 and the mean recall."""
        f1_and_recall = [
            (2 * self.hits[key] / (count + self.predicted[key]), self.hits[key] / count)
            for key, count in self.labelled.items()
        ]
        macro_f1, mean_recall = np.mean(f1_and_recall or [(0, 0)], axis=0)
        return self.right_rows / self.rows, macro_f1, mean_recall

    def recall(self) -> dict[str, Share]:
        return {
            self.names[key]: Share(self.hits[key] / count, *wilson(self.hits[key], count), count)
            for key, count in sorted(self.labelled.items())
        }


def quality_of(dataset: Dataset, predictions: pa.Table) -> Quality:
    """Score predictions of the test rows that have labels.

    A task without a model gets every row wrong, and a set of labels must be exact to be right.
    """
    truth, guesses, tasks = dataset.test_labels, guesses_in(predictions), rows_by_task(dataset.test)
    scores = []
    recall: dict[str, Share] = {}
    for task, rows in tasks.items():
        tally = _Tally()
        pairs = Counter((truth[row], guesses[row]) for row in rows.tolist() if truth[row] is not None)
        for (label, guess), count in pairs.items():
            tally.add(label, guess, count)
        prefix = f"{task}/" if len(tasks) > 1 else ""
        recall |= {prefix + name: share for name, share in tally.recall().items()}
        if tally.rows:
            scores.append(tally.scores())
    accuracy, macro_f1, mean_recall = np.mean(scores, axis=0).tolist()
    return Quality(accuracy, macro_f1, mean_recall, recall)


def calibration_error(confidence: Floats, right: Mask) -> float:
    """Return the mean gap between confidence and accuracy, over equal bins of confidence."""
    bins = (confidence * _CONFIDENCE_BINS).astype(np.int64).clip(max=_CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def guesses_in(predictions: pa.Table) -> list[str | None]:
    """Return each row's predicted label, or its set of labels as text."""
    guesses: list[str | None] = predictions["label"].to_pylist()
    if "labels" not in predictions.column_names:
        return guesses
    return [one or label_text(many) for one, many in zip(guesses, predictions["labels"].to_pylist(), strict=True)]


def right_rows(truth: list[str | None], guesses: list[str | None]) -> Mask:
    """Return the rows that have a label and a guess of the same classes."""
    classes = {label: _classes(label).keys() for label in {*truth, *guesses}}
    pairs = zip(truth, guesses, strict=True)
    return np.array([None not in (label, guess) and classes[label] == classes[guess] for label, guess in pairs])


def _classes(label: str | None) -> dict[str, str]:
    """Return a label's class names, by the form in which names are compared."""
    return {plain(name).casefold(): name for name in members(label)}
