"""The records that follow from labels and requests, which `stages.label_update` owns."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Self

from .record import Histogram, Record, added

Status = Literal["pending", "answered", "skipped", "expired"]
_PLAIN_ANSWERS = 5


class LabelChanges(Record):
    """Tells Train and Score that labels have changed. `LabelUpdate` owns it."""

    revision: int = 0
    """Rises with each change to the stream's labels, and is stored with the rows that changed."""
    removals: int = 0
    """Rises when labels or classes are taken away, which voids a fit that is under way."""
    awaits_features: bool = False
    """Whether a label or request has ever been recorded without its sample's features."""

    def revised(self) -> Self:
        return self._plus(revision=1)

    def labels_removed(self) -> Self:
        return self._plus(removals=1)

    def features_awaited(self) -> Self:
        return self._but(awaits_features=True)


class PeriodCounts(Record):
    """Counts what has been said of stretches of time. `LabelUpdate` owns it."""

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

    def time_covered(self) -> Self:
        return self if self.covers_time else self._but(covers_time=True)

    def answered_with_periods(self, periods: int) -> Self:
        return self._plus(answers=1, drawn=periods)._but(plain_answers=0)

    def answered_plainly(self) -> Self:
        return self._plus(plain_answers=1)

    def windows_labelled(self, change: int) -> Self:
        return self._plus(windows=change) if change else self

    def lacking_readings(self, periods: int) -> Self:
        return self._but(without_readings=periods)

    def lacking_channels(self, sources: Iterable[str]) -> Self:
        return self._but(without_channels=tuple(sources))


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
    """Counts a stream's requests and their answers. `LabelUpdate` owns it."""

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

    @property
    def closed(self) -> int:
        return self.requested - self.pending

    def statuses_changed(self, by_status: Mapping[Status, int], *, disputed: int = 0, open_tie_breaks: int = 0) -> Self:
        """Add these amounts, which are negative for the state that a request has left."""
        counts = self._plus(disputed=disputed, open_tie_breaks=open_tie_breaks)
        return counts._but(statuses=added(self.statuses, by_status))

    def answers_taken(self, new: int, *, repeated: int = 0, waits: Iterable[float] = ()) -> Self:
        """Count answers. `waits` has the seconds that each request waited for its first."""
        counts = self._plus(answers=new, repeated_answers=repeated)
        return counts._but(vendor_seconds=self.vendor_seconds.observed(waits))

    def answers_retracted(self, count: int) -> Self:
        return self._plus(retracted_answers=count)

    def annotators_tallied(self, annotators: dict[str, Annotator]) -> Self:
        return self._but(annotators=annotators)
