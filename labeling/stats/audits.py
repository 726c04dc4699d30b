"""A stream's audits, and the record by which `labeling.audit_pace` tells when more are needed."""

from typing import NamedTuple, Self

from ..targets import ClassId
from .record import Record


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
    """Holds what is usual for a stream's samples, and how many audits and samples it had when they last changed.

    It `is_settled` from the first time that accuracy was known well enough. `labeling.audit_pace` owns it.
    """

    recent: Levels = Levels()
    highest: Levels = Levels()
    is_settled: bool = False
    audits_at_change: int = 0
    samples_at_change: int = 0

    def levels_measured(self, recent: Levels, highest: Levels, *, is_settled: bool) -> Self:
        return self._but(recent=recent, highest=highest, is_settled=is_settled)

    def data_changed(self, *, audits: int, samples: int) -> Self:
        return self._but(audits_at_change=audits, samples_at_change=samples)
