"""All that differs between a task that takes one class and one that takes a set."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ..schemas import limits
from ..schemas.errors import BadRecord
from ..schemas.label_sets import is_set, set_text
from .classes import LATEST, Classes, Naming
from .names import split
from .targets import ClassBits, ClassId, Target, bits_of, classes_in, ids_in

Ballot = dict[str, ClassId | None]
"""Each annotator's choice on one question: which class it is, or in a set whether one class is there."""
_HOW_TO_ALLOW = "if a sample can have several, set `multi_label` for its task or pass --multi-label"


@dataclass(frozen=True)
class TaskKind(ABC):
    """Reads, compares and counts one task's labels. `task_kind` returns the subclass that the task needs.

    A label is `given` as text, and held as a `Target`.
    """

    classes: Classes

    @abstractmethod
    def names_in(self, given: str) -> list[str]:
        """Return the class names in a label's text."""

    @abstractmethod
    def parse(self, given: str, naming: Naming) -> Target:
        """Return the target that a text means, and add any new class. A set rules out nothing yet. Raises BadRecord."""

    @abstractmethod
    def of_ids(self, ids: Collection[ClassId]) -> Target | None:
        """Return the target that names these classes."""

    @abstractmethod
    def ruling_out(self, target: Target, known: int, unknown: Iterable[str] = ()) -> Target:
        """Return a label as from someone who knew the classes whose bits are given, less the `unknown` ones."""

    @abstractmethod
    def current(self, target: Target | None) -> Target | None:
        """Return what is left of a label after all merges and drops."""

    @abstractmethod
    def ballots(self, votes: Mapping[str, Target], edition: int) -> list[Ballot]:
        """Return the questions that these votes answer, by the classes of an edition."""

    @abstractmethod
    def consensus(self, winners: list[ClassId | None], votes: Iterable[Target]) -> Target | None:
        """Return the label that the winners of the ballots make up."""

    @abstractmethod
    def text(self, target: Target) -> str:
        """Return a class's name, or a set's names as a JSON list."""

    def unknown_in(self, target: Target) -> list[ClassId]:
        """Return the classes of which a current label says nothing."""
        return []

    def choice(self, target: Target | None, edition: int = LATEST) -> frozenset[ClassId] | None:
        """Return the classes that a label names, as they were merged by an edition. Labels are compared by this."""
        return (
            None
            if target is None
            else frozenset(self.classes.meaning(class_id, edition) for class_id in classes_in(target))
        )

    def current_ids(self, target: Target | None) -> tuple[ClassId, ...] | None:
        return None if (left := self.current(target)) is None else classes_in(left)

    def current_text(self, target: Target | None) -> str | None:
        return None if (left := self.current(target)) is None else self.text(left)

    def find(self, given: str, naming: Naming) -> Target | None:
        """Return a label as far as its classes are known. Nothing is added."""
        ids = []
        for name in self.names_in(given):
            with suppress(BadRecord):
                ids.append(self.classes.find(name, naming))
        return self.of_ids([class_id for class_id in ids if class_id is not None])

    def name_counts(self, labels: Mapping[str, int]) -> Counter[str]:
        """Return how often each name occurs, from the counts of labels as they were given."""
        counts = Counter[str]()
        for label, count in labels.items():
            counts.update(dict.fromkeys(self.names_in(label), count))
        return counts


class SingleLabel(TaskKind):
    """A task in which each sample has one class. Its targets are class ids."""

    def names_in(self, given: str) -> list[str]:
        return [given]

    def parse(self, given: str, naming: Naming) -> Target:
        knows = self.classes.knows
        if is_set(given.strip()):
            raise BadRecord("multi_label", f"the label is a list, but the task takes one class; {_HOW_TO_ALLOW}")
        if not knows(given) and len(parts := split(given, knows)) > 1 and all(map(knows, parts)):
            raise BadRecord("multi_label", f"the label {given!r} joins {len(parts)} classes; {_HOW_TO_ALLOW}")
        class_id = self.classes.take(given, naming)
        self.classes.meet({given: 1})
        return class_id

    def of_ids(self, ids: Collection[ClassId]) -> Target | None:
        return next(iter(ids), None)

    def ruling_out(self, target: Target, known: int, unknown: Iterable[str] = ()) -> Target:
        return target

    def current(self, target: Target | None) -> Target | None:
        return None if not isinstance(target, int) or self.classes.is_dropped(target) else self.classes.meaning(target)

    def ballots(self, votes: Mapping[str, Target], edition: int) -> list[Ballot]:
        return [{who: self.classes.meaning(classes_in(vote)[0], edition) for who, vote in votes.items()}]

    def consensus(self, winners: list[ClassId | None], votes: Iterable[Target]) -> Target | None:
        return winners[0]

    def text(self, target: Target) -> str:
        return self.classes.names(classes_in(target))[0]


class MultiLabel(TaskKind):
    """A task in which each sample has a set of classes. Its targets are `ClassBits`."""

    def names_in(self, given: str) -> list[str]:
        return split(given, self.classes.knows)

    def parse(self, given: str, naming: Naming) -> Target:
        # The rest of a set is still worth having once one of its classes is dropped.
        names = [name for name in self.names_in(given) if not self._was_dropped(name, naming)]
        if any(not name.strip() or "\0" in name or len(name.encode()) > limits.NAME_BYTES for name in names):
            raise BadRecord("bad_field", f"a class must have 1 to {limits.NAME_BYTES} bytes, and no NUL")
        return ClassBits(bits_of([self.classes.take(name, naming) for name in names]))

    def of_ids(self, ids: Collection[ClassId]) -> Target | None:
        return ClassBits(bits_of(ids))

    def ruling_out(self, target: Target, known: int, unknown: Iterable[str] = ()) -> Target:
        if left_open := {self.classes.exactly(name) for name in unknown}:
            known = bits_of(class_id for class_id in ids_in(known) if self.classes.meaning(class_id) not in left_open)
        present = self._as_set(target).present
        return ClassBits(present, known & ~present)

    def current(self, target: Target | None) -> Target | None:
        return None if target is None else self._in_edition(target, LATEST)

    def ballots(self, votes: Mapping[str, Target], edition: int) -> list[Ballot]:
        sets = {who: self._in_edition(vote, edition) for who, vote in votes.items()}
        return [
            {
                who: class_id if bits.present >> class_id & 1 else None
                for who, bits in sets.items()
                if sum(bits) >> class_id & 1
            }
            for class_id in {class_id for bits in sets.values() for class_id in ids_in(bits.present)}
        ]

    def consensus(self, winners: list[ClassId | None], votes: Iterable[Target]) -> Target | None:
        known = bits_of(class_id for vote in votes for class_id in ids_in(sum(self._as_set(vote))))
        return self.ruling_out(ClassBits(bits_of(class_id for class_id in winners if class_id is not None)), known)

    def text(self, target: Target) -> str:
        return set_text(self.classes.names(classes_in(target)))

    def unknown_in(self, target: Target) -> list[ClassId]:
        told = sum(self._as_set(target))
        return [class_id for class_id in self.classes.live if not told >> class_id & 1]

    def _as_set(self, target: Target) -> ClassBits:
        """Return a label as a set. A class from before the task took sets rules out the others that there were."""
        if isinstance(target, ClassBits):
            return target
        return ClassBits(1 << target, ((1 << self.classes.table.single_classes) - 1) & ~(1 << target))

    def _in_edition(self, target: Target, edition: int) -> ClassBits:
        """Return a set after the merges and drops up to an edition.

        A merged class is there if any of its parts is, and ruled out only if all of them are.
        """
        present, absent = self._as_set(target)
        # A part is merged into an earlier class, so going backwards settles each before the class that took it.
        for ended in reversed(self.classes.ended):
            if (entry := self.classes.table.entries[ended]).has_ended(edition):
                if entry.into is not None:
                    present |= (present >> ended & 1) << entry.into
                    absent &= ~((~absent >> ended & 1) << entry.into)
                present, absent = present & ~(1 << ended), absent & ~(1 << ended)
        return ClassBits(present, absent & ~present)

    def _was_dropped(self, name: str, naming: Naming) -> bool:
        """Return whether a name is that of a dropped class. Raises BadRecord for one outside the fixed classes."""
        try:
            self.classes.find(name, naming)
        except BadRecord:
            if self.classes.find(name, naming._replace(revive=True)) is None:
                return True
        return False


def task_kind(classes: Classes) -> TaskKind:
    return MultiLabel(classes) if classes.table.multi_label else SingleLabel(classes)
