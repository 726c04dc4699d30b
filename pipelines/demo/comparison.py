"""What random picks would have learnt from the same digits, through the same stages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from threadpoolctl import threadpool_limits

from ...monitoring.report.charts import ACCENT, MUTED, new_chart
from ...schemas.arrays import Doubles
from ..sieve import Sieve
from .digits import CLASSES, Digits
from .live import Moment

RANDOM_RUNS = 5
_RANDOM_LABELS = (10, 20, 30, 45, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500, 650, 800, 1_000, 1_300)


def random_run(digits: Digits, seed: Sequence[int]) -> list[float]:
    """Return the held-out accuracy as more and more of the streamed digits are labelled, in a random order."""
    order = np.random.default_rng(seed).permutation(digits.streamed)
    sieve = Sieve(classes=CLASSES)
    accuracies = []
    with threadpool_limits(1):
        for rows in np.split(order, _RANDOM_LABELS)[:-1]:
            sieve.ask(digits.features[rows], id=digits.ids(rows), label=[digits.labels[row] for row in rows])
            accuracies.append(digits.accuracy(sieve.model))
    return accuracies


@dataclass(frozen=True, eq=False)
class Comparison:
    """The job beside random picks. `curve` is its accuracy by labels fitted, and `random` is (runs, label counts)."""

    strategy: str
    curve: dict[int, float]
    random: Doubles

    @classmethod
    def of(cls, strategy: str, moments: Sequence[Moment], random_runs: Sequence[Sequence[float]]) -> "Comparison":
        curve = {moment.fitted: moment.accuracy for moment in moments if moment.accuracy is not None}
        return cls(strategy, dict(sorted(curve.items())), np.array(random_runs))

    @property
    def labels(self) -> int:
        return max(self.curve)

    @property
    def accuracy(self) -> float:
        return self.curve[self.labels]

    @property
    def random_accuracy(self) -> float:
        """The mean of the runs, with as many labels as the job had."""
        return float(np.interp(self.labels, _RANDOM_LABELS, self.random.mean(axis=0)))

    @property
    def random_labels_to_match(self) -> int | None:
        """Where the mean of the runs first reaches the job's accuracy, if it ever does."""
        counts = np.arange(_RANDOM_LABELS[0], _RANDOM_LABELS[-1] + 1, 10)
        reached = counts[np.interp(counts, _RANDOM_LABELS, self.random.mean(axis=0)) >= self.accuracy]
        return int(reached[0]) if len(reached) else None

    def chart(self) -> Figure:
        figure, axes = new_chart("Labels bought", "Held-out accuracy")
        axes.plot(list(self.curve), list(self.curve.values()), color=ACCENT, lw=2.2, label=self.strategy, zorder=3)
        axes.plot(self.labels, self.accuracy, "o", color=ACCENT, zorder=3)
        name = f"random picks, {len(self.random)} runs"
        axes.plot(_RANDOM_LABELS, self.random.mean(axis=0), color=MUTED, lw=1.6, label=name)
        axes.fill_between(_RANDOM_LABELS, self.random.min(0), self.random.max(0), color=MUTED, alpha=0.18, lw=0)
        matched = self.random_labels_to_match or _RANDOM_LABELS[-1]
        axes.hlines(self.accuracy, self.labels, matched, color=ACCENT, lw=1, ls=":")
        axes.set_xlim(0, min(1.15 * max(matched, self.labels), _RANDOM_LABELS[-1]))
        axes.set_ylim(min(0.7, self.accuracy - 0.1), 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.legend(frameon=False, loc="lower right", fontsize=11)
        return figure
