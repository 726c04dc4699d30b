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
    classes: Classes

    @abstractmethod
    def names_in(self, given: str) -> list[str]: ...

    @abstractmethod
    def parse(self, given: str, naming: Naming) -> Target:
        """Adds the classes that are new. A set rules out nothing yet. Raises BadRecord."""

    @abstractmethod
    def of_ids(self, ids: Collection[ClassId]) -> Target | None: ...

    @abstractmethod
    def ruling_out(self, target: Target, known: int, unknown: Iterable[str] = ()) -> Target:
        """As a label from someone who knew the classes whose bits are given, less the `unknown` ones."""

    @abstractmethod
    def current(self, target: Target | None) -> Target | None:
        """What is left of a label after all merges and drops."""

    @abstractmethod
    def ballots(self, votes: Mapping[str, Target], edition: int) -> list[Ballot]: ...

    @abstractmethod
    def consensus(self, winners: list[ClassId | None], votes: Iterable[Target]) -> Target | None:
        """From the winner of each ballot."""

    @abstractmethod
    def text(self, target: Target) -> str:
        """A class's name, or a set's as a JSON list."""

    def unknown_in(self, target: Target) -> list[ClassId]:
        """The classes of which a current label says nothing."""
        return []

    def choice(self, target: Target | None, edition: int = LATEST) -> frozenset[ClassId] | None:
        """By which labels are compared: the classes that one names, as they were merged by then."""
        return None if target is None else frozenset(self.classes.meaning(each, edition) for each in classes_in(target))

    def current_ids(self, target: Target | None) -> tuple[ClassId, ...] | None:
        return None if (left := self.current(target)) is None else classes_in(left)

    def current_text(self, target: Target | None) -> str | None:
        return None if (left := self.current(target)) is None else self.text(left)

    def find(self, given: str, naming: Naming) -> Target | None:
        """A label as far as its classes are known. Nothing is added."""
        found = []
        for name in self.names_in(given):
            with suppress(BadRecord):
                found.append(self.classes.find(name, naming))
        return self.of_ids([each for each in found if each is not None])

    def name_counts(self, labels: Mapping[str, int]) -> Counter[str]:
        """From counts of labels as they were given to counts of the names in them."""
        found = Counter[str]()
        for label, count in labels.items():
            found.update(dict.fromkeys(self.names_in(label), count))
        return found


class SingleLabel(TaskKind):
    def names_in(self, given: str) -> list[str]:
        return [given]

    def parse(self, given: str, naming: Naming) -> Target:
        knows = self.classes.knows
        if is_set(given.strip()):
            raise BadRecord("multi_label", f"the label is a list, but the task takes one class; {_HOW_TO_ALLOW}")
        if not knows(given) and len(parts := split(given, knows)) > 1 and all(map(knows, parts)):
            raise BadRecord("multi_label", f"the label {given!r} joins {len(parts)} classes; {_HOW_TO_ALLOW}")
        found = self.classes.take(given, naming)
        self.classes.meet({given: 1})
        return found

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
            known = bits_of(each for each in ids_in(known) if self.classes.meaning(each) not in left_open)
        present = self._as_set(target).present
        return ClassBits(present, known & ~present)

    def current(self, target: Target | None) -> Target | None:
        return None if target is None else self._in_edition(target, LATEST)

    def ballots(self, votes: Mapping[str, Target], edition: int) -> list[Ballot]:
        sets = {who: self._in_edition(vote, edition) for who, vote in votes.items()}
        return [
            {who: n if own.present >> n & 1 else None for who, own in sets.items() if sum(own) >> n & 1}
            for n in {n for own in sets.values() for n in ids_in(own.present)}
        ]

    def consensus(self, winners: list[ClassId | None], votes: Iterable[Target]) -> Target | None:
        known = bits_of(each for vote in votes for each in ids_in(sum(self._as_set(vote))))
        return self.ruling_out(ClassBits(bits_of(each for each in winners if each is not None)), known)

    def text(self, target: Target) -> str:
        return set_text(self.classes.names(classes_in(target)))

    def unknown_in(self, target: Target) -> list[ClassId]:
        told = sum(self._as_set(target))
        return [each for each in self.classes.live if not told >> each & 1]

    def _as_set(self, target: Target) -> ClassBits:
        """A class from before the task took sets rules out the others that there were."""
        if isinstance(target, ClassBits):
            return target
        return ClassBits(1 << target, ((1 << self.classes.table.single_classes) - 1) & ~(1 << target))

    def _in_edition(self, target: Target, edition: int) -> ClassBits:
        """A merged class is there if any of its parts is, and ruled out only if all of them are."""
        present, absent = self._as_set(target)
        # A part is merged into an earlier class, so going backwards settles each before the class that took it.
        for each in reversed(self.classes.ended):
            if (entry := self.classes.table.entries[each]).has_ended(edition):
                if entry.into is not None:
                    present |= (present >> each & 1) << entry.into
                    absent &= ~((~absent >> each & 1) << entry.into)
                present, absent = present & ~(1 << each), absent & ~(1 << each)
        return ClassBits(present, absent & ~present)

    def _was_dropped(self, name: str, naming: Naming) -> bool:
        """Raises BadRecord for a name outside the fixed classes, before any other has been added."""
        try:
            self.classes.find(name, naming)
        except BadRecord:
            if self.classes.find(name, naming._replace(revive=True)) is None:
                return True
        return False


def task_kind(classes: Classes) -> TaskKind:
    return MultiLabel(classes) if classes.table.multi_label else SingleLabel(classes)
