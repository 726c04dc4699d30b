"""A stream's running state, as frozen records. They are stored with every commit, so `status` needs no scan."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from ..schemas.event_counts import EventCounts
from ..schemas.extract_settings import Recipe
from ..schemas.reading_counts import LATE, ReadingCounts
from ..schemas.records import VersionNote
from ..schemas.tasks import TaskKey
from .targets import ClassId

Status = Literal["pending", "answered", "skipped", "expired"]
Blocker = Literal[
    "paused", "restore_gap", "max_labels", "max_spend_per_month", "max_per_day", "vendor_silent", "max_open", "rate"
]
_PLAIN_ANSWERS = 5


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def plus(self, **amounts: float) -> Self:
        return self.but(**{name: getattr(self, name) + amount for name, amount in amounts.items()})


def added(counts: Mapping[Any, int], more: Mapping[Any, int]) -> dict[Any, int]:
    total = Counter(counts)
    total.update(more)
    return dict(total)


class Histogram(Record):
    """`counts` has one more entry than `bounds`, for all that is larger."""

    bounds: list[float]
    counts: list[int] = []
    total: float = 0

    def observed(self, values: Iterable[float]) -> Self:
        if not (values := list(values)):
            return self
        counts = list(self.counts) or [0] * (len(self.bounds) + 1)
        for value in values:
            counts[bisect_left(self.bounds, value)] += 1
        return self.but(counts=counts, total=self.total + sum(values))


class Intake(Record):
    """What Extract and Score have reported."""

    samples: int = 0
    labelled_samples: int = 0
    """Samples that earn no `rate` credit: they came with their label, or have come before."""
    reextracted_samples: int = 0
    """Those of `samples` that had come before, under another extractor."""
    unpredicted_samples: int = 0
    """Samples that met no model, and that their topic dropped before there was one."""
    frames: int = 0
    predicted_samples: int = 0
    unknown_samples: int = 0
    unknown_share: float = 0
    """Among the last thousand or so that were predicted."""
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
    """How many samples came at each width."""
    step_seconds: Histogram = Histogram(bounds=[0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60])

    @property
    def whole_batches(self) -> int:
        return self.batches - self.split_batches

    @property
    def distinct_samples(self) -> int:
        return self.samples - self.reextracted_samples

    @property
    def tasks(self) -> set[str]:
        return {key.task for key in self.widths}


class SensorState(Record):
    """How a stream's readings become samples. Extract owns it."""

    recipe: Recipe | None = None
    is_final: bool = False
    """Whether only the settings can change the recipe's channels."""
    windows_by_channel: dict[str, int] = {}
    """Until then, how many windows have held each channel."""
    side_by_side: tuple[str, ...] = ()
    """Those among them that are spelt alike, as `P` and `p` are, and have shown that they are not the same."""
    counts_before: ReadingCounts = ReadingCounts()
    """The stream's counts when its recipe last changed, or it was removed. Advice is about the readings since."""
    grids: tuple[tuple[float, float], ...] = ()
    """Each window and hop that its recipes have had."""
    first_step: float | None = None
    """The seconds between readings in the stream's first windows."""
    text_fields: tuple[str, ...] = ()
    """The fields of a gateway's messages that were passed over, because they hold text."""


class ClassEntry(NamedTuple):
    """`names` pairs each name with the edition that gave it, and `arrived` is when a label first named the class.

    In the edition `ended`, it was merged `into` an earlier class, or else dropped at the time `ended_at`.
    """

    names: tuple[tuple[int, str], ...]
    arrived: float = 0
    ended: int | None = None
    into: ClassId | None = None
    ended_at: float = 0

    @property
    def name(self) -> str:
        return self.names[-1][1]

    def has_ended(self, edition: int) -> bool:
        return self.ended is not None and self.ended <= edition

    def name_in(self, edition: int) -> str | None:
        if self.has_ended(edition):
            return None
        return next((name for since, name in reversed(self.names) if since <= edition), None)


class ClassTable(Record):
    """A task's classes by id, and how many `labels` stand, in all and by class."""

    entries: tuple[ClassEntry, ...] = ()
    labels: int = 0
    counts: dict[ClassId, int] = {}
    multi_label: bool | None = None
    """None until the settings or the first labels tell."""
    single_classes: int = 0
    """How many classes there were when a task of single labels was made to take sets."""
    outside: dict[str, ClassId] = {}
    """The class that each name in samples' own `probabilities` means."""
    named: dict[str, int] = {}
    """How many of a set's classes each annotator has shown to know of, even if a request did not offer them."""

    @property
    def in_use(self) -> list[ClassId]:
        return sorted({*self.counts, *self.outside.values()})


class LabelChanges(Record):
    revision: int = 0
    """Rises with each change to the stream's labels, and is stored with the rows that changed."""
    removals: int = 0
    """Rises when labels or classes are taken away, which voids a fit that is under way."""
    awaits_features: bool = False
    """Whether a label or request has ever been recorded without its sample's features."""


class PeriodCounts(Record):
    """What has been said of stretches of time."""

    covers_time: bool = False
    """Whether any request or label has been about a stretch of time, so that new samples must be compared with it."""
    answers: int = 0
    drawn: int = 0
    """The answers that had periods, and the periods in them."""
    plain_answers: int = 0
    """Those with only a label, since the last that had periods."""
    windows: int = 0
    """The samples whose label has the origin `period`."""
    without_readings: int = 0
    """The periods that could not be cut anew when the recipe changed, and whose readings have not come since."""
    without_channels: tuple[str, ...] = ()
    """The sources whose kept readings have none of the recipe's channels."""

    @property
    def vendor_labels_windows(self) -> bool:
        """Whether so many answers in a row had no periods that the vendor is taken to label single windows."""
        return self.plain_answers >= _PLAIN_ANSWERS

    @property
    def vendor_marks_periods(self) -> bool:
        return self.answers > 0 and not self.vendor_labels_windows


class Annotator(NamedTuple):
    """Counts of the requests on which this is an annotator's last word, and the seconds that these `waited` in all.

    Their votes `agreed` with some of the others that they were `compared` with, and were `upheld` by the label of
    some of the requests that several votes have `decided`.
    """

    labels: int = 0
    skips: int = 0
    retracted: int = 0
    waited: float = 0
    agreed: int = 0
    compared: int = 0
    upheld: int = 0
    decided: int = 0

    @property
    def requests(self) -> int:
        return self.labels + self.skips + self.retracted


class Requests(Record):
    statuses: dict[Status, int] = {"pending": 0, "answered": 0, "skipped": 0, "expired": 0}
    disputed: int = 0
    """Requests whose votes are tied."""
    open_tie_breaks: int = 0
    answers: int = 0
    repeated_answers: int = 0
    retracted_answers: int = 0
    annotators: dict[str, Annotator] = {}
    vendor_seconds: Histogram = Histogram(bounds=[1, 10, 60, 600, 3_600, 14_400, 86_400, 259_200, 604_800])

    @property
    def requested(self) -> int:
        return sum(self.statuses.values())

    @property
    def pending(self) -> int:
        return self.statuses["pending"]

    @property
    def replied(self) -> int:
        """Those that were answered or skipped."""
        return self.statuses["answered"] + self.statuses["skipped"]


class Purchases(Record):
    spent: int = 0
    """Labels bought: requests times their votes."""
    priced: int = 0
    cost: float = 0
    """Of the `priced` labels, which were bought while a price was set."""
    reasons: dict[str, int] = {}
    recovered_requests: int = 0
    """Taken back from their topic after the ledger was restored."""


class Pace(Record):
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


class LastPick(Record):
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


class Picking(Record):
    candidates: int = 0
    last_pick: LastPick = LastPick()
    held_by: Blocker | None = None
    """The cap that cut the last requests short."""
    target_met: float | None = None
    """The `target_accuracy` that held at the last pick, if it did."""


class Audit(NamedTuple):
    """A sample drawn at random, and the classes that a model which was not fitted on it `predicted`.

    That model stands for `version`, which had `labels` labels. `confidence_offset` is from when the sample was asked
    about: the confidence in it, less the mean in the samples that it was drawn from.
    """

    task: str
    version: int
    labels: int
    predicted: tuple[ClassId, ...] | None
    confidence_offset: float
    label: tuple[ClassId, ...] | None = None
    rival: tuple[ClassId, ...] | None = None
    """What a version that is kept back predicts, as far as it can be judged without having learnt this label."""

    @property
    def right(self) -> bool:
        return self.predicted == self.label


class Levels(NamedTuple):
    """Means over samples: the model's doubt, their novelty, and the shares that are unknown or of a new source."""

    doubt: float = 0
    novelty: float = 0
    unknown: float = 0
    new_sources: float = 0


class Watch(Record):
    """What is usual for a stream's samples, and how many audits and samples it had when they last changed.

    It `is_settled` from the first time that accuracy was known well enough.
    """

    recent: Levels = Levels()
    highest: Levels = Levels()
    is_settled: bool = False
    audits_at_change: int = 0
    samples_at_change: int = 0


class Backlog(Record):
    """The labels that no fit has learnt yet."""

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
    """What was found when the latest versions were fitted."""

    holdout_samples: int = 0
    holdout_accuracy: float | None = None
    holdout_events: dict[str, EventCounts] = {}
    """The serving version's, the events by class."""
    kept_back: str | None = None
    """Why the newest version does not serve."""
    gain: Gain | None = None
    suspect: Suspect | None = None


class ClassGrowth(NamedTuple):
    """The `first_version` that knew a class, and the `version` at which its `labels` last tripled."""

    first_version: int
    version: int
    labels: int


class Training(Record):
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


class Controls(Record):
    serving: int = 0
    """The version that predicts. It is never pruned."""
    pinned: int | None = None
    """During a rollback, the version whose weights serve."""
    paused: bool = False
    removed: bool = False
    edition: int = 0
    """The number of the stream's latest edit."""

    def state_of(self, note: VersionNote, *, kept: bool) -> str:
        if note["version"] == self.serving:
            return "pinned" if self.pinned else "serving"
        return "pruned" if not kept else "kept back" if "kept_back" in note else "kept"


class StreamStats(BaseModel):
    """Each field is replaced whole and never changed in place, so a shallow copy is a snapshot."""

    intake: Intake = Intake()
    readings: ReadingCounts = ReadingCounts()
    sensor: SensorState = SensorState()
    classes: dict[str, ClassTable] = {}
    changes: LabelChanges = LabelChanges()
    periods: PeriodCounts = PeriodCounts()
    requests: Requests = Requests()
    purchases: Purchases = Purchases()
    pace: Pace = Pace()
    picking: Picking = Picking()
    audits: dict[int, Audit] = {}
    """The latest, by sample key, in the order in which they were asked."""
    watch: Watch = Watch()
    backlog: Backlog = Backlog()
    training: Training = Training()
    review: Review = Review()
    controls: Controls = Controls()
    dead_letters: dict[str, int] = {}

    @property
    def labels(self) -> int:
        """The human labels that stand."""
        return sum(each.labels for each in self.classes.values())

    @property
    def own_labels(self) -> int:
        """The labels, counting an answer once however many windows it marks."""
        return max(self.labels - self.periods.windows, 0)

    @property
    def fitted_labels(self) -> int:
        return max(self.labels - self.backlog.unfitted, 0)

    def counts(self) -> SimpleNamespace:
        """All that users may want to read, by one name each."""
        records = self.intake, self.requests, self.purchases, self.picking, self.training, self.review
        return SimpleNamespace(
            **{name: value for each in records for name, value in deepcopy(each)},
            whole_batches=self.intake.whole_batches,
            readings=self.readings.received,
            late_readings=self.readings.outcomes.get(LATE, 0),
            windows_left_out=self.readings.windows_left_out,
            pace=self.pace,
            periods_drawn=self.periods.drawn,
            answered_audits=[each for each in self.audits.values() if each.label is not None],
            labels=self.labels,
            unfitted=self.backlog.unfitted,
            requested=self.requests.requested,
            pending=self.requests.pending,
            dead_letters=dict(self.dead_letters),
        )
