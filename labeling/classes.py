"""A task's class table, and which class a name means.

An edition counts a stream's edits. The table keeps every name with the edition that gave it, so a name can be read as
it was meant at any time.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..schemas import limits
from ..schemas.errors import BadRecord
from ..schemas.label_sets import is_set
from ..schemas.settings import StreamSettings
from .names import Spellings
from .stats import StreamStats
from .stats.classes import ClassEntry, ClassTable
from .targets import ClassId, bits_of

LATEST = 2**62
NO_CLASSES = ClassTable()


class Naming(NamedTuple):
    """How a label's names are read: as they were `offered` in one edition, and `sent` in another, `at` a time.

    With `match_case`, another case is another class. Classes with a single label may be junk, so they do not count
    against one that a person or a second sample has `confirmed`. With `revive`, a dropped name makes a new class.
    """

    offered: int = LATEST
    sent: int = LATEST
    at: float = 0
    match_case: bool = False
    confirmed: bool = True
    revive: bool = False


class Classes:
    """Reads and changes a table, and gives each new one to `keep`. The `fixed` names are the settings'."""

    def __init__(
        self,
        table: ClassTable,
        fixed: Sequence[str] | None = None,
        multi_label: bool | None = None,
        keep: Callable[[ClassTable], None] = lambda _: None,
    ) -> None:
        self.table = table
        self._keep = keep
        self._setting = multi_label
        self._fixed_names = fixed or ()
        self._index()
        if multi_label and not table.multi_label:
            self.settle_kind(True)

    @property
    def live(self) -> list[ClassId]:
        """The classes that are neither merged away nor dropped, in the order that models number them."""
        return [class_id for class_id, entry in enumerate(self.table.entries) if entry.ended is None]

    @property
    def offered(self) -> list[ClassId]:
        """What annotators choose from."""
        return self.fixed or self.table.in_use

    def names(self, ids: Iterable[ClassId]) -> list[str]:
        return [self.table.entries[class_id].name for class_id in ids]

    def old_names(self, class_id: ClassId) -> list[str]:
        """Return the earlier names that still mean this class."""
        parts = [entry for part_id, entry in enumerate(self.table.entries) if self.meaning(part_id) == class_id]
        names = dict.fromkeys(name for entry in parts for _, name in entry.names)
        return [name for name in names if name != parts[0].name and self.exactly(name) == class_id]

    def meaning(self, class_id: ClassId, edition: int = LATEST) -> ClassId:
        """Return the class that one had been merged into by an edition, or itself. That may since have been dropped."""
        while (entry := self.table.entries[class_id]).into is not None and entry.has_ended(edition):
            class_id = entry.into
        return class_id

    def is_dropped(self, class_id: ClassId, edition: int = LATEST) -> bool:
        return self.table.entries[self.meaning(class_id, edition)].has_ended(edition)

    def known_by(self, time: float) -> int:
        """Return the bits of the classes that had come by then."""
        return bits_of(class_id for class_id, entry in enumerate(self.table.entries) if entry.arrived <= time)

    def bits_meaning(self, ids: Collection[ClassId], edition: int = LATEST) -> int:
        """Return the bits of these classes, and of all that had been merged into them by an edition."""
        return bits_of(part for part in range(len(self.table.entries)) if self.meaning(part, edition) in ids)

    def knows(self, name: str) -> bool:
        """Return whether any class has ever had this name, in any spelling."""
        return self._spellings(LATEST).find(name) is not None

    def exactly(self, name: str, edition: int = LATEST) -> ClassId | None:
        """Return today's class for a name that a model or the settings spelt in some edition. None if it is gone."""
        class_id = self._spellings(edition).exactly(name)
        return None if class_id is None or self.is_dropped(class_id) else self.meaning(class_id)

    def find(self, name: str, naming: Naming) -> ClassId | None:
        """Return the class that a name means, or None if it is new. Raises BadRecord if it is not allowed."""
        match_case = naming.match_case and not self.fixed
        class_id = self._spellings(naming.offered).find(name, match_case=match_case)
        if class_id is not None and self.is_dropped(class_id, naming.sent):
            class_id = self.exactly(self.table.entries[class_id].name)
            if class_id is None and not naming.revive:
                raise BadRecord("unknown_class", f"the class {name!r} was dropped")
            return class_id
        if self.fixed and (class_id is None or not (self.meaning(class_id) in self.fixed or self.is_dropped(class_id))):
            raise BadRecord("unknown_class", f"the label {name!r} is not among the classes in the settings")
        return class_id

    def take(self, name: str, naming: Naming) -> ClassId:
        """Return the class that a name means, as `find` does, and add it if it is new."""
        if (class_id := self.find(name, naming)) is None:
            self._check_new(name, confirmed=naming.confirmed)
            return self.add(name.strip(), naming.at)
        if naming.at < self.table.entries[class_id].arrived:
            self._change_entries({class_id: self.table.entries[class_id]._replace(arrived=naming.at)})
        return class_id

    def add(self, name: str, at: float) -> ClassId:
        """Add a class that arrived `at` a time, and return its id."""
        # Earlier editions keep their meaning of a name that comes back.
        since = 0 if self._spellings(LATEST).exactly(name) is None else self._editions[-1]
        self._store(self.table.with_entries([*self.table.entries, ClassEntry(((since, name),), at)]))
        class_id = len(self.table.entries) - 1
        if since:
            self._index()
        for spellings in self._by_edition.values():
            spellings.add(name, class_id)
        return class_id

    def join(self, ids: Iterable[ClassId], name: str, edition: int) -> None:
        """Rename one class, or merge several. The first keeps its id, so that no other class moves."""
        (first, *others), entries = sorted(set(ids)), self.table.entries
        renamed = entries[first]._replace(names=(*entries[first].names, (edition, name)))
        self._change_entries({first: renamed} | {n: entries[n]._replace(ended=edition, into=first) for n in others})
        self._follow_edit()

    def drop(self, ids: Iterable[ClassId], edition: int, at: float) -> None:
        self._change_entries(
            {class_id: self.table.entries[class_id]._replace(ended=edition, ended_at=at) for class_id in ids}
        )
        self._follow_edit()

    def meet(self, labels: Mapping[str, int]) -> None:
        """Settle the task's kind by most of its first labels, unless it is known. `labels` has their counts."""
        if self.table.multi_label is None and labels:
            sets = sum(count for label, count in labels.items() if is_set(label))
            self.settle_kind(self._setting is not False and 2 * sets >= sum(labels.values()))

    def meet_set(self) -> None:
        """Settle the task's kind as a label that is a set would."""
        self.meet({"[]": 1})

    def settle_kind(self, multi_label: bool) -> None:
        self._store(self.table.kind_settled(multi_label=multi_label))

    def count(self, labels: int, by_class: Mapping[ClassId, int]) -> None:
        """Add to the numbers of labels that stand."""
        self._store(self.table.labels_counted(labels, by_class))

    def note_outside(self, name: str, class_id: ClassId) -> None:
        """Record the class that a name in samples' own `probabilities` means."""
        self._store(self.table.outside_name_met(name, class_id))

    def note_named(self, annotator: str, ids: Iterable[ClassId]) -> int:
        """Record that an annotator has named these. Return the bits of all up to the latest that they ever have."""
        named = self.table.named
        count = max([named.get(annotator, 0), *(class_id + 1 for class_id in ids)])
        if count > named.get(annotator, 0) and (annotator in named or len(named) < limits.ANNOTATORS):
            self._store(self.table.classes_named(annotator, count))
        return (1 << count) - 1

    def _check_new(self, name: str, *, confirmed: bool) -> None:
        """Raise BadRecord if a name cannot be a class, or the task has too many."""
        if not name.strip() or is_set(name.strip()):
            raise BadRecord("bad_field", f"{name!r} cannot name a class: it is blank, or a list")
        if len(self.table.entries) < limits.CLASSES or (live_count := len(self.live)) < limits.CLASSES:
            return
        repeated_count = sum(count > 1 for count in self.table.counts.values())
        if not (confirmed and live_count < 2 * limits.CLASSES and repeated_count < limits.CLASSES):
            raise BadRecord("too_many_classes", f"{name!r} would pass the limit of {limits.CLASSES:,} classes a task")

    def _follow_edit(self) -> None:
        """Bring the table up to date after a merge or a drop. The labels must then be counted again."""
        outside = {
            name: self.meaning(class_id)
            for name, class_id in self.table.outside.items()
            if not self.is_dropped(class_id)
        }
        self._store(self.table.edited(outside))
        self._index()

    def _index(self) -> None:
        """Work out the editions in which names changed, and the `ended` and the `fixed` classes."""
        entries = self.table.entries
        self._editions = sorted({0, *(n for entry in entries for n in (entry.ended or 0, *dict(entry.names)))})
        self._by_edition: dict[int, Spellings] = {}
        self.ended = [class_id for class_id, entry in enumerate(entries) if entry.ended is not None]
        for name in self._fixed_names:
            if self._spellings(LATEST).exactly(name) is None:
                self.add(name, 0)
        fixed_ids = dict.fromkeys(self.exactly(name) for name in self._fixed_names)
        self.fixed = [class_id for class_id in fixed_ids if class_id is not None]

    def _spellings(self, edition: int) -> Spellings:
        """Return the classes by name: that edition's names first, then today's, then all others from the newest."""
        edition = self._editions[bisect_right(self._editions, edition) - 1]
        if edition not in self._by_edition:
            spellings, entries = self._by_edition.setdefault(edition, Spellings()), list(enumerate(self.table.entries))
            for when in dict.fromkeys([edition, *reversed(self._editions)]):
                for class_id, entry in entries:
                    if (name := entry.name_in(when)) is not None:
                        spellings.add(name, class_id)
            for class_id, entry in entries:
                for _, name in entry.names:
                    spellings.add(name, class_id)
        return self._by_edition[edition]

    def _change_entries(self, changed: Mapping[ClassId, ClassEntry]) -> None:
        entries = (changed.get(class_id, entry) for class_id, entry in enumerate(self.table.entries))
        self._store(self.table.with_entries(entries))

    def _store(self, table: ClassTable) -> None:
        self.table = table
        self._keep(table)


def classes_of(task: str, stats: StreamStats, settings: StreamSettings) -> Classes:
    """Return a task's classes, whose changes go into `stats`."""

    def keep(table: ClassTable) -> None:
        stats.classes = stats.classes | {task: table}

    table = stats.classes.get(task, NO_CLASSES)
    return Classes(table, settings.fixed_classes(task), settings.is_multi_label(task), keep)
