"""A task's class table, which `labeling.classes.Classes` owns."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from ..targets import ClassId
from .record import Record, added


class ClassEntry(NamedTuple):
    """Holds one class's names and fate.

    `names` pairs each name with the edition that gave it, and `arrived` is when a label first named the class.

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
        """Return the name that the class had in an edition, or None if it had none or had ended."""
        if self.has_ended(edition):
            return None
        return next((name for since, name in reversed(self.names) if since <= edition), None)


class ClassTable(Record):
    """Holds a task's classes by id, and how many `labels` stand, in all and by class. `Classes` owns it."""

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

    def with_entries(self, entries: Iterable[ClassEntry]) -> Self:
        return self._but(entries=tuple(entries))

    def kind_settled(self, *, multi_label: bool) -> Self:
        single_classes = len(self.entries) if self.multi_label is False else 0
        return self._but(multi_label=multi_label, single_classes=single_classes)

    def labels_counted(self, labels: int, by_class: Mapping[ClassId, int]) -> Self:
        """Add to the numbers of labels that stand. An amount is negative for labels that are gone."""
        counts = {class_id: count for class_id, count in added(self.counts, by_class).items() if count}
        return self._but(labels=self.labels + labels, counts=counts)

    def outside_name_met(self, name: str, class_id: ClassId) -> Self:
        return self._but(outside=self.outside | {name: class_id})

    def classes_named(self, annotator: str, count: int) -> Self:
        return self._but(named=self.named | {annotator: count})

    def edited(self, outside: dict[str, ClassId]) -> Self:
        """Take the `outside` names as they are after a merge or a drop, and count the labels from zero again."""
        return self._but(outside=outside, labels=0, counts={})
