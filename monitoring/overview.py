"""Where a job stands now, for `status`, the metrics and the report.

It reads running counts and a few index entries, so a large ledger is no slower.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..labeling import budget
from ..labeling.audits import Accuracy, accuracy_of, target_is_met
from ..labeling.stats import StreamStats
from ..labeling.stats.decide import Blocker
from ..ledger.ledger import Ledger, StreamRow
from ..ledger.queries.activity import Activity, read_activity
from ..schemas.errors import LabelsieveError
from ..schemas.partition import Partition
from ..schemas.problems import Problem
from ..schemas.settings import Settings, StreamSettings

State = Blocker | Literal["target_accuracy", "job_stopped", "no_samples", "model_sure", "asking"]

_STOPPED_SECONDS = 30
"""A running job notes its lag every five seconds."""
_NO_SAMPLES_SECONDS = 300


@dataclass(frozen=True)
class StreamOverview:
    """Where one stream stands.

    `settings` are those that the job last ran with. `unpredicted` samples wait for a model, and `without_features`
    labels lack the newest extractor's features.
    """

    name: str
    settings: StreamSettings
    stats: StreamStats
    price: float | None
    blocked_by: Blocker | None
    spent_this_month: float
    without_features: int
    unpredicted: int
    oldest_pending_at: float | None
    other_rates: Sequence[tuple[str, float]] = ()
    """The sources that are read at another rate than the stream's first, with the seconds between their readings."""
    problems: Sequence[tuple[str, Problem]] = ()
    """The open ones, each with its source."""

    @property
    def pinned(self) -> int | None:
        """The version that a rollback has pinned, if any."""
        return self.stats.controls.pinned

    @property
    def model_version(self) -> int:
        """The version that serves."""
        return self.stats.controls.serving

    @cached_property
    def accuracy(self) -> Accuracy:
        return accuracy_of(self.stats, self.settings.votes)

    @property
    def target_met(self) -> bool:
        return target_is_met(self.stats, self.settings.target_accuracy, self.settings.votes)

    @property
    def cost(self) -> float | None:
        """The money spent, or None without a price.

        Labels keep the price that they were bought at. Those bought with none set count at today's.
        """
        stats = self.stats
        if self.price is None and not stats.purchases.priced:
            return None
        return round(stats.purchases.cost + (self.price or 0) * (stats.purchases.spent - stats.purchases.priced), 6)

    @property
    def is_finished(self) -> bool:
        """Whether no cap holds it back, nothing is open, and still it wants no label."""
        stats = self.stats
        wants = stats.picking.candidates and (stats.picking.last_pick.wanted or stats.picking.held_by)
        return self.target_met or not (wants or stats.requests.pending or stats.backlog.unfitted or self.blocked_by)

    @property
    def cost_of_all(self) -> float:
        """What labelling every sample would cost, at the mean price so far, so that it compares with `cost`."""
        spent = self.stats.purchases.spent
        price = (self.cost or 0) / spent if spent else self.price or 0
        return price * self.settings.votes * self.stats.intake.distinct_samples

    @property
    def labels_left(self) -> int | None:
        return (
            None if self.settings.max_labels is None else max(self.settings.max_labels - self.stats.purchases.spent, 0)
        )

    @property
    def open_limit(self) -> int:
        return budget.open_limit(self.stats, self.settings)

    def vendor_silence(self, now: float) -> float:
        """Return the seconds for which requests have been open with no answer to any."""
        if self.oldest_pending_at is None:
            return 0
        return max(now - max(self.oldest_pending_at, self.stats.pace.last_answer_at or 0), 0)


@dataclass(frozen=True)
class Overview:
    """Where the whole job stands.

    `lag` counts unread records. `dead_letters` counts by stream and reason; those of no stream are under NO_STREAM.
    """

    now: float
    streams: list[StreamOverview]
    currency: str
    max_per_day: int
    spent_today: int
    max_spend_per_month: float | None
    spent_this_month: float
    lag: dict[Partition, int]
    last_read_at: float | None
    stopped_cleanly: bool
    dead_letters: dict[str, dict[str, int]]
    last_dead_letter_at: float | None

    @cached_property
    def running(self) -> bool:
        """Whether the job shows signs of life. A long transaction holds up the reader, so a commit is one too."""
        signs = [self.last_read_at, *(stream.stats.intake.last_batch_at for stream in self.streams)]
        return not self.stopped_cleanly and any(at is not None and self.now - at < _STOPPED_SECONDS for at in signs)

    @property
    def left_today(self) -> int:
        return max(self.max_per_day - self.spent_today, 0)

    def state(self, stream: StreamOverview) -> State:
        """Return why the stream is asking for nothing, the most lasting cause first, or that it is asking."""
        stats = stream.stats
        if stream.blocked_by:
            return stream.blocked_by
        if stream.target_met:
            return "target_accuracy"
        if not self.running:
            return "job_stopped"
        patience = _NO_SAMPLES_SECONDS + stream.settings.batch_timeout
        if stats.intake.last_batch_at is None or self.now - stats.intake.last_batch_at > patience:
            return "no_samples"
        if stats.picking.held_by == "rate":
            return "rate"
        # A cap that held the last batch back and has since lifted says nothing about the model.
        return "asking" if stats.picking.last_pick.wanted or stats.picking.held_by else "model_sure"


def read_overview(ledger: Ledger, now: float) -> Overview:
    """Read where the job stands.

    A price or currency in the reader's own settings replaces the job's, so that it can be set afterwards.
    """
    rows = ledger.streams()
    if not rows:
        raise LabelsieveError(f"the job is still setting up the ledger {ledger.database.name}; try again")
    # The first row is the job's own, under NO_STREAM.
    job, stream_rows, reader = rows[0].job, rows[1:], ledger.settings
    activity = read_activity(ledger, stream_rows, now)
    spending = activity.spending
    streams = [_stream(row, reader.for_stream(row.name).price, job, activity) for row in stream_rows]
    return Overview(
        now,
        streams,
        reader.currency if "currency" in reader.model_fields_set else job.currency,
        job.max_per_day,
        spending.today,
        job.max_spend_per_month,
        round(spending.this_month, 6),
        *ledger.lag(),
        activity.stopped_cleanly,
        {row.name: row.stats.dead_letters for row in rows if row.stats.dead_letters},
        activity.last_dead_letter_at,
    )


def _stream(row: StreamRow, price: float | None, job: Settings, activity: Activity) -> StreamOverview:
    """Return where one stream stands. `price` is the reader's own, which replaces the job's if it is set."""
    spending = activity.spending
    caps = spending.caps(
        row.name, row.settings, spending.of_job(job, row.settings.price), paused=row.stats.controls.paused
    )
    return StreamOverview(
        row.name,
        row.settings,
        row.stats,
        row.settings.price if price is None else price,
        budget.blocked_by(row.stats, row.settings, caps),
        round(spending.money.get(row.name, 0), 6),
        activity.without_features[row.name],
        activity.unpredicted[row.name],
        activity.oldest_pending_at.get(row.name),
        activity.other_rates.get(row.name, ()),
        activity.problems.get(row.name, ()),
    )
