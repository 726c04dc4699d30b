"""A stream's running state, as frozen records. They are stored with every commit, so `status` needs no scan.

Each record has one owner, which its docstring names. It changes only through its own methods, each of which names what
has happened and returns a copy: `stats.backlog = stats.backlog.fit_wanted()`. Other stages report to it that way too.

The modules go by owner: `extract`, `intake`, `decide`, `audits`, `labels`, `classes`, `train` and `controls`. `record`
has their base class. The names of all fields are stored, so they never change.
"""

from copy import deepcopy
from types import SimpleNamespace

from pydantic import BaseModel

from ...schemas.reading_counts import LATE, ReadingCounts
from .audits import Audit, Watch
from .classes import ClassTable
from .controls import Controls
from .decide import Pace, Picking, Purchases
from .extract import SensorState
from .intake import Intake
from .labels import LabelChanges, PeriodCounts, Requests
from .train import Backlog, Review, Training


class StreamStats(BaseModel):
    """Holds all of a stream's records. Extract owns `readings`, Decide `audits`, and `StreamWork` `dead_letters`.

    Each field is replaced whole and never changed in place, so a shallow copy is a snapshot.
    """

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
        return sum(table.labels for table in self.classes.values())

    @property
    def own_labels(self) -> int:
        """The labels, counting an answer once however many windows it marks."""
        return max(self.labels - self.periods.windows, 0)

    @property
    def fitted_labels(self) -> int:
        return max(self.labels - self.backlog.unfitted, 0)

    def counts(self) -> SimpleNamespace:
        """Return all that users may want to read, by one name each."""
        records = self.intake, self.requests, self.purchases, self.picking, self.training, self.review
        return SimpleNamespace(
            **{name: value for record in records for name, value in deepcopy(record)},
            whole_batches=self.intake.whole_batches,
            readings=self.readings.received,
            late_readings=self.readings.outcomes.get(LATE, 0),
            windows_left_out=self.readings.windows_left_out,
            pace=self.pace,
            periods_drawn=self.periods.drawn,
            answered_audits=[audit for audit in self.audits.values() if audit.label is not None],
            labels=self.labels,
            unfitted=self.backlog.unfitted,
            requested=self.requests.requested,
            pending=self.requests.pending,
            dead_letters=dict(self.dead_letters),
        )
