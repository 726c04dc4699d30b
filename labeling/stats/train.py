"""The records that Train owns: what is still to be learnt, and what the fits have found."""

from collections.abc import Collection
from typing import NamedTuple, Self

from ...schemas.event_counts import EventCounts
from ...schemas.tasks import TaskKey
from ..targets import ClassId
from .record import Histogram, Record


class Backlog(Record):
    """Counts the labels that no fit has learnt yet, and says what the next fit must do. Train owns it."""

    unfitted: int = 0
    published: int = 0
    """Those of them that came with their samples."""
    since: float | None = None
    urgent: int = 0
    """How many changes call for a fit at once."""
    relearn: bool = False
    """Many labels were withdrawn, so the next fit keeps nothing of the last model."""
    prune_weights: bool = False
    """Samples were erased, so the next version replaces the weights of all earlier ones."""
    must_serve: bool = False
    """The serving version cannot be compared or kept, so the next one serves whatever the holdout set says."""

    def labels_arrived(self, count: int, *, published: int, now: float) -> Self:
        return self._plus(unfitted=count, published=published)._but(since=now if self.since is None else self.since)

    def fit_wanted(self) -> Self:
        return self._plus(urgent=1)

    def labels_withdrawn(self) -> Self:
        return self._but(relearn=True)

    def learnt_samples_erased(self) -> Self:
        return self._but(relearn=True, prune_weights=True)

    def serving_outdated(self) -> Self:
        return self._but(must_serve=True)

    def fitted(self, at_start: "Backlog", started_at: float) -> Self:
        """Take away what a fit has learnt, which is the backlog `at_start`. What has come since still waits."""
        left = self._plus(unfitted=-at_start.unfitted, published=-at_start.published, urgent=-at_start.urgent)
        return left._but(since=started_at if left.unfitted else None, relearn=False, must_serve=False)

    def weights_pruned(self) -> Self:
        return self._but(prune_weights=False)


class Gain(NamedTuple):
    """The change in accuracy from a model of `before` labels to one of `after`, with its 95% interval.

    `doubt` is the share of recent samples that the later one expects to get wrong. So many labels were `bought`
    between the two, each of which may have marked many windows.
    """

    before: int
    after: int
    estimate: float
    low: float
    high: float
    doubt: float
    bought: int = 0


class Suspect(NamedTuple):
    """An annotator who calls `given` what the others call `expected`. Both are None for mixed mistakes."""

    annotator: str
    task: str
    given: ClassId | None
    expected: ClassId | None


class Review(Record):
    """Holds what was found when the latest versions were fitted. `stages.train.review` owns it."""

    holdout_samples: int = 0
    holdout_accuracy: float | None = None
    holdout_events: dict[str, EventCounts] = {}
    """The serving version's, the events by class."""
    kept_back: str | None = None
    """Why the newest version does not serve."""
    gain: Gain | None = None
    suspect: Suspect | None = None

    def labels_removed(self, holdout_samples: int) -> Self:
        """Forget the findings that may have rested on them, and note what is left of the holdout set."""
        return self._but(gain=None, suspect=None, holdout_samples=holdout_samples)

    def served_again(self, accuracy: float | None, events: dict[str, EventCounts]) -> Self:
        """Take the holdout results of an earlier version that serves again."""
        return self._but(holdout_accuracy=accuracy, holdout_events=events)

    def promoted(self) -> Self:
        return self._but(kept_back=None)


class ClassGrowth(NamedTuple):
    """The `first_version` that knew a class, and the `version` at which its `labels` last tripled."""

    first_version: int
    version: int
    labels: int


class Training(Record):
    """Describes the newest fit, and counts all fits. `stages.train.versions` owns it."""

    model_version: int = 0
    """The newest fit. A rollback may be serving another in its place."""
    final_widths: dict[TaskKey, int] = {}
    """Those of the tasks that have a model."""
    human_labels: int = 0
    pseudo_labels: int = 0
    pseudo_labels_checked: int = 0
    pseudo_labels_right: int = 0
    fits: int = 0
    fit_failures: int = 0
    fit_error: str | None = None
    fit_seconds: Histogram = Histogram(bounds=[0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600])
    drifting: bool = False
    """Whether accuracy has just fallen, or a class may be changing its meaning."""
    drifts: int = 0
    """How often a class was found to have changed, so that its older labels lost their weight."""
    surprised_at: int = 0
    """Requests replied to by the last drift or new class. Spending dies down from there."""
    class_growth: dict[str, dict[ClassId, ClassGrowth]] = {}

    def fitted(
        self,
        *,
        widths: dict[TaskKey, int],
        human_labels: int,
        pseudo_labels: int,
        class_growth: dict[str, dict[ClassId, ClassGrowth]],
    ) -> Self:
        """Return the record after a fit that succeeded, with what that was fitted on."""
        return self._plus(fits=1)._but(
            fit_error=None,
            final_widths=widths,
            human_labels=human_labels,
            pseudo_labels=pseudo_labels,
            class_growth=class_growth,
        )

    def pseudo_labels_compared(self, checked: int, right: int) -> Self:
        return self._plus(pseudo_labels_checked=checked, pseudo_labels_right=right)

    def drift_checked(self, new_drifts: int, *, drifting: bool) -> Self:
        return self._plus(drifts=new_drifts)._but(drifting=drifting)

    def surprised(self, requests_replied: int) -> Self:
        return self._but(surprised_at=requests_replied)

    def version_added(self, version: int, seconds: float) -> Self:
        return self._but(model_version=version, fit_seconds=self.fit_seconds.observed([seconds]))

    def fit_failed(self, error: str | None) -> Self:
        return self._plus(fit_failures=1)._but(fit_error=error)

    def tasks_removed(self, removed: Collection[TaskKey]) -> Self:
        return self._but(final_widths={task: width for task, width in self.final_widths.items() if task not in removed})

    def stream_removed(self) -> Self:
        return self._but(model_version=0, human_labels=0, pseudo_labels=0, fit_error=None, drifting=False)
