"""A stream's running counts. They are stored with every commit, so status and metrics need no scan."""

from bisect import bisect_left
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from .label_sets import members, same_label
from .tasks import TaskKey

Status = Literal["pending", "answered", "skipped", "expired"]
Blocker = Literal[
    "paused", "restore_gap", "max_labels", "max_spend_per_month", "max_per_day", "vendor_silent", "max_open", "rate"
]

_BATCHES_KEPT = 100
"""Shards commit within seconds of each other."""
_AUDITS_KEPT = 400
"""Enough for an interval of about three points either way, and still small beside the rest of a stream's counts."""


class Histogram(BaseModel):
    """`counts` has one more entry than `bounds`, for all that is larger."""

    bounds: list[float]
    counts: list[int] = []
    total: float = 0

    def observe(self, value: float) -> None:
        self.counts = self.counts or [0] * (len(self.bounds) + 1)
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Pace(BaseModel):
    """How many requests the vendor is trusted to have open."""

    limit: float = 50
    cleared: int = 0
    """Requests that the vendor has closed since the last ones were made."""
    passed_over: int = 0
    """Open requests from before `cleared_at`, which the vendor left behind when it cleared the rest."""
    cleared_at: float = 0
    waiting_since: float | None = None
    last_answer_at: float | None = None
    silent: bool = False


class Agreement(BaseModel):
    """How often an annotator's votes matched the other votes on the same requests."""

    agreed: int = 0
    compared: int = 0


class TaskClasses(BaseModel):
    """`counts` has each class's labels, in the order that models number the classes."""

    counts: dict[str, int] = {}
    renamed: dict[str, str | None] = {}
    """What old names mean now. None is for a class that was dropped."""
    outside: dict[str, str] = {}
    """The class that each name in samples' own `probabilities` means."""
    multi_label: bool = False
    extra: int = 0
    """How far `counts` add up to more than the labels, since a set may have several classes or none."""
    arrivals: dict[str, int] = {}
    """Numbers the classes as they came to a multi-label task. A label says nothing of those after its `known`."""
    named: dict[str, int] = {}
    """By annotator, the latest arrival that they have named, and so know of even if a request did not offer it."""

    @property
    def labels(self) -> int:
        return sum(self.counts.values()) - self.extra

    @property
    def latest(self) -> int:
        return max(self.arrivals.values(), default=0)

    def unknown_to(self, label: str | None, known: int) -> list[str]:
        """The classes that came too late for a label to rule them out."""
        return [name for name in self.counts if self.arrivals.get(name, 0) > known and name not in members(label)]

    def count(self, label: str | None, step: int) -> None:
        if label is not None:
            self.extra += step * (len(names := members(label)) - 1)
            for name in names:
                self.counts[name] = self.counts.get(name, 0) + step

    def is_in_use(self, name: str) -> bool:
        return bool(self.counts.get(name)) or name in self.outside.values()


class Audit(NamedTuple):
    """A sample drawn at random, and what a model that was not fitted on it `predicted`.

    That model stands for `version`, which had `labels` labels. The `first_` fields are from when the sample was asked
    about, as is `surplus`: the confidence in it, less the mean confidence in the samples that it was drawn from.
    """

    task: str
    version: int
    labels: int
    predicted: str | None
    surplus: float
    first_labels: int
    first_predicted: str | None
    label: str | None = None

    @property
    def right(self) -> bool:
        return same_label(self.predicted, self.label)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class LastPick(BaseModel):
    """How things stood when candidates were last picked from, which tells whether it is worth doing again."""

    number: int = 0
    samples: int = 0
    batches: int = 0
    version: int = 0
    closed: int = 0
    bought: int = 0
    """Requests made from the candidates that a cap has kept waiting."""
    wanted: bool = False
    """Whether any candidate was worth a label."""


class StreamStats(BaseModel):
    samples: int = 0
    labelled_samples: int = 0
    """Samples that came with their label, or under a second extractor. They earn no `rate` credit."""
    reextracted_samples: int = 0
    """Those of `samples` that had come before, under another extractor."""
    unpredicted_samples: int = 0
    """Samples that met no model, and that their topic dropped before there was one."""
    offered_at_start: int = 0
    """The samples that the stream first came with, before any was counted."""
    repeated_samples: int = 0
    batches: int = 0
    split_batches: int = 0
    """How many of `batches` were a further shard's rows of one of the `latest_batches`."""
    latest_batches: list[int] = []
    last_batch_at: float | None = None
    intakes: int = 0
    """How often Decide has taken in the shards' shortlists."""
    widths: dict[TaskKey, dict[int, int]] = {}
    """By task key, how many samples came at each width."""
    final_widths: dict[TaskKey, int] = {}
    """Those of the tasks that have a model."""
    classes: dict[str, TaskClasses] = {}
    spent: int = 0
    """Labels bought: requests times their votes."""
    priced: int = 0
    cost: float = 0
    """Of the `priced` labels, which were bought while a price was set."""
    reasons: dict[str, int] = {}
    statuses: dict[Status, int] = {"pending": 0, "answered": 0, "skipped": 0, "expired": 0}
    recovered_requests: int = 0
    """Taken back from their topic after the ledger was restored."""
    disputed: int = 0
    """Requests whose votes are tied."""
    answers: int = 0
    repeated_answers: int = 0
    retracted_answers: int = 0
    annotators: dict[str, Agreement] = {}
    dead_letters: dict[str, int] = {}
    pace: Pace = Pace()
    held_by: Blocker | None = None
    """The cap that cut the last requests short."""
    last_pick: LastPick = LastPick()
    candidates: int = 0
    revision: int = 0
    """Rises with each change to the stream's labels, and is stored with the rows that changed."""
    removals: int = 0
    """Rises when labels or classes are taken away, which voids a fit that is under way."""
    awaits_features: bool = False
    """Whether a label or request has ever been recorded without its sample's features."""

    model_version: int = 0
    """The newest version; a pinned one may be serving in its place."""
    human_labels: int = 0
    pseudo_labels: int = 0
    pseudo_labels_checked: int = 0
    pseudo_labels_right: int = 0
    unfitted: int = 0
    unfitted_since: float | None = None
    fits: int = 0
    fit_failures: int = 0
    fit_error: str | None = None
    drifting: bool = False
    """Whether accuracy has just fallen, or a class may be changing its meaning."""
    drifts: int = 0
    """How often a class was found to have changed, so that its older labels lost their weight."""
    surprised_at: int = 0
    """Requests answered by the last drift or new class. Spending dies down from there."""
    relearn: bool = False
    """Many labels were withdrawn, so the next fit keeps nothing of the last model."""
    prune_weights: bool = False
    """Samples were erased, so the next version replaces the weights of all earlier ones."""
    audits: dict[int, Audit] = {}
    """The latest, by sample key, in the order in which they were asked."""
    target_met: float | None = None
    """The `target_accuracy` that held at the last pick, if it did."""

    step_seconds: Histogram = Histogram(bounds=[0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60])
    fit_seconds: Histogram = Histogram(bounds=[0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600])
    vendor_seconds: Histogram = Histogram(bounds=[1, 10, 60, 600, 3_600, 14_400, 86_400, 259_200, 604_800])

    @property
    def requested(self) -> int:
        return sum(self.statuses.values())

    @property
    def pending(self) -> int:
        return self.statuses["pending"]

    @property
    def labels(self) -> int:
        """The human labels that stand."""
        return sum(each.labels for each in self.classes.values())

    @property
    def whole_batches(self) -> int:
        return self.batches - self.split_batches

    def note_shared_batches(self, keys: list[int]) -> None:
        latest = dict.fromkeys([*self.latest_batches, *keys])
        self.split_batches += len(self.latest_batches) + len(keys) - len(latest)
        self.latest_batches = list(latest)[-max(_BATCHES_KEPT, len(keys)) :]

    @property
    def distinct_samples(self) -> int:
        return self.samples - self.reextracted_samples

    def has_task(self, task: str) -> bool:
        return task in (key.task for key in self.widths)

    def note_unfitted(self, count: int, now: float) -> None:
        self.unfitted += count
        if count and self.unfitted_since is None:
            self.unfitted_since = now

    def fit_soon(self) -> None:
        self.unfitted, self.unfitted_since = self.unfitted + 1, -1e9

    @property
    def fitted_labels(self) -> int:
        return max(self.labels - self.unfitted, 0)

    @property
    def answered_audits(self) -> list[Audit]:
        return [audit for audit in self.audits.values() if audit.label is not None]

    def add_audit(self, key: int, task: str, version: int, predicted: str | None, surplus: float) -> None:
        labels = self.fitted_labels
        self.audits[key] = Audit(task, version, labels, predicted, surplus, labels, predicted)
        if len(self.audits) > _AUDITS_KEPT:
            del self.audits[next(iter(self.audits))]
