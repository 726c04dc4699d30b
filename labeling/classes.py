"""A task's classes, and which of them a label means."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from ..schemas import limits
from ..schemas.errors import BadRecord, LabelsieveError
from ..schemas.label_sets import NONE_OF_THESE, is_set, members, printed_list, set_text
from ..schemas.settings import StreamSettings
from ..schemas.stats import StreamStats, TaskClasses

_WHOLE_NUMBER = re.compile(r"^([+-]?\d+)\.0+$")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?")
_NO_CLASS = (NONE_OF_THESE, "none of these", "(none)", "none")
_HOW_TO_ALLOW = "if a sample can have several, set `multi_label` for its task or pass --multi-label"

_FEWEST_TO_JUDGE = 20
"""Fewer distinct labels than this pass for classes, whatever they look like."""
_FEWEST_NAMES_TO_JUDGE = 200
"""One example of each class is a fair way to start, so short names need far more rows to look like free text."""
_ALL_DIFFERENT = 0.97
"""A random batch from a thousand real classes stays under this share."""
_LONGEST_NAME = 40
"""In characters. Labels that are longer on average are sentences."""


def plain(label: str) -> str:
    """A label without what typing and spreadsheets add: outer or doubled spaces, and a trailing `.0`."""
    return _WHOLE_NUMBER.sub(r"\1", " ".join(unicodedata.normalize("NFC", label).split()))


def not_classes(counts: Mapping[str, int]) -> str | None:
    """Why labels with these counts look like free text or measurements, if they do."""
    total, distinct = sum(counts.values()), len(counts)
    if distinct <= limits.CLASSES and (distinct < _FEWEST_TO_JUDGE or 2 * distinct <= total):
        return None
    measured = 2 * sum(bool(_FRACTION.fullmatch(label)) for label in counts) > distinct
    unique = distinct > limits.CLASSES or (distinct > _FEWEST_NAMES_TO_JUDGE and distinct > _ALL_DIFFERENT * total)
    if not (measured or unique or sum(map(len, counts)) > _LONGEST_NAME * distinct):
        return None
    return (
        f"the labels look like {'measured numbers' if measured else 'free text or ids'}, not classes:"
        f" {distinct:,} of {total:,} differ, such as {next(iter(counts))!r:.60}."
        f" If they are classes, list them in the `classes` setting (which has a limit of {limits.CLASSES:,})"
    )


def check_labels(labels: Iterable[tuple[str, str | None]], settings: StreamSettings) -> None:
    """Refuse a file whose labels, given with their tasks, are no classes."""
    by_task: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for (task, label), count in Counter(labels).items():
        if label is not None:
            by_task[task][label] = count
    for task, counts in by_task.items():
        classes = blank_classes(task, settings, counts)
        if not classes.fixed and (reason := not_classes(classes.member_counts(counts))):
            raise LabelsieveError(f"{reason}, or name another column with --label-column")
        for label in () if classes.fixed or classes.multi_label else sorted(counts, key=len):
            classes.label(label, match_case=True)


def with_sets(tasks: Sequence[str], labels: Sequence[str | None], settings: StreamSettings) -> list[str | None]:
    """A file's labels, in which those of its multi-label tasks are sets however they were written."""
    listed = {task for task, label in set(zip(tasks, labels, strict=True)) if is_set(label)}
    classes = {task: blank_classes(task, settings, ["[]"] * (task in listed)) for task in set(tasks)}
    return [
        set_text(classes[task].split(label)) if label and label.strip() and classes[task].multi_label else label
        for task, label in zip(tasks, labels, strict=True)
    ]


class Classes:
    """Changes `state` in place. `fixed` are the settings' classes, which follow renames like any label.

    `multi_label` is the setting. A task that has taken a set stays multi-label whatever that says.
    """

    def __init__(self, state: TaskClasses, fixed: Sequence[str] | None = None, multi_label: bool | None = None) -> None:
        self.state = state
        self._setting = multi_label
        self.fixed = fixed and [name for name in dict.fromkeys(state.renamed.get(n, n) for n in fixed) if name]
        self._exact: dict[str, str | None] = {}
        self._plain: dict[str, str | None] = {}
        self._folded: dict[str, str | None] = {}
        for name in self.fixed or ():
            if name not in state.counts:
                self._add(name)
        for spelling, meaning in ({name: name for name in state.counts} | state.renamed).items():
            # A class that was taken out of the settings keeps its labels, but matches nothing.
            if not self.fixed or meaning in self.fixed:
                self._index(spelling, meaning)

    @property
    def offered(self) -> list[str]:
        """What annotators choose from."""
        return list(self.fixed or filter(self.state.is_in_use, self.state.counts))

    @property
    def multi_label(self) -> bool:
        return self.state.multi_label or bool(self._setting)

    def meet(self, labels: Iterable[str]) -> None:
        """A list among labels that are published or imported makes the task multi-label."""
        self.state.multi_label |= self._setting is not False and any(map(is_set, labels))

    def knows(self, name: str) -> bool:
        return name in self._exact or plain(name).casefold() in self._folded

    def split(self, label: str) -> list[str]:
        """The names in a list, or in a cell such as `a;b` or `a, b`. The name of a class is never split."""
        if is_set(label.strip()):
            return list(members(label.strip()))
        if self.knows(label):
            return [label]
        if (listed := printed_list(label)) is not None:
            return listed
        if plain(label).casefold() in _NO_CLASS:
            return []
        parts = re.split(r"[;|\n]", label)
        names = [name.strip() for part in parts for name in ([part] if self.knows(part) else part.split(","))]
        return list(filter(None, names)) or [label]

    def member_counts(self, counts: Mapping[str, int]) -> Counter[str]:
        """From counts of labels as they were given to counts of the names in them."""
        found = Counter[str]()
        for label, count in counts.items():
            found.update(dict.fromkeys(self.split(label) if self.multi_label else [label], count))
        return found

    def label(self, given: str, *, match_case: bool = False, confirmed: bool = True, revive: bool = False) -> str:
        """The label to store for what was given, whose new classes are added as by `name`. Raises BadRecord."""
        if not self.multi_label:
            if is_set(given.strip()):
                raise BadRecord("multi_label", f"the label is a list, but the task takes one class; {_HOW_TO_ALLOW}")
            if not self.knows(given) and len(parts := self.split(given)) > 1 and all(map(self.knows, parts)):
                raise BadRecord("multi_label", f"the label {given!r} joins {len(parts)} classes; {_HOW_TO_ALLOW}")
            return self.name(given, match_case=match_case, confirmed=confirmed, revive=revive)
        # The rest of a set is still worth having once one of its classes is dropped.
        names = [name for name in self.split(given) if revive or not self._is_dropped(name)]
        for name in names:
            if not name.strip() or "\0" in name or len(name.encode()) > limits.NAME_BYTES:
                raise BadRecord("bad_field", f"a class must have 1 to {limits.NAME_BYTES} bytes, and no NUL")
            if self.fixed and not self._is_dropped(name):
                self.find(name)
        self.state.multi_label = True
        return set_text(self.name(name, match_case=match_case, confirmed=confirmed, revive=revive) for name in names)

    def find_label(self, given: str) -> str | None:
        """A published label, as far as its classes are known. Nothing is added."""
        found = []
        for name in self.split(given) if self.multi_label else [given]:
            with suppress(BadRecord):
                found.append(self.find(name, match_case=True))
        return set_text(filter(None, found)) if self.multi_label else next(iter(found), None)

    def find(self, label: str, *, match_case: bool = False) -> str | None:
        """The class that a label means, or None if it is new. Raises BadRecord if the label is not allowed.

        Annotators' answers match in any case; with `match_case`, another case is another class.
        """
        tries = [(self._exact, label), (self._exact, label.strip()), (self._plain, plain(label))]
        if self.fixed or not match_case:
            tries.append((self._folded, plain(label).casefold()))
        for meanings, spelling in tries:
            if spelling in meanings:
                if (name := meanings[spelling]) is None:
                    raise BadRecord("unknown_class", f"the class {label!r} was dropped")
                return name
        if self.fixed:
            raise BadRecord("unknown_class", f"the label {label!r} is not among the classes in the settings")
        return None

    def name(self, label: str, *, match_case: bool = False, confirmed: bool = True, revive: bool = False) -> str:
        """Like `find`, and adds a class that is new.

        Classes with a single label may be junk, so they do not count against one that a person or a second sample
        has `confirmed`. With `revive`, a class that was dropped comes back.
        """
        self.state.multi_label = self.multi_label
        if revive and self._is_dropped(label):
            del self.state.renamed[label.strip()]
            self._add(label.strip())
        if (name := self.find(label, match_case=match_case)) is not None:
            return name
        if not label.strip() or is_set(label.strip()):
            raise BadRecord("bad_field", f"{label!r} cannot name a class: it is blank, or a list")
        counts = self.state.counts
        if len(counts) >= limits.CLASSES and not (
            confirmed and len(counts) < 2 * limits.CLASSES and sum(n > 1 for n in counts.values()) < limits.CLASSES
        ):
            raise BadRecord("too_many_classes", f"{label!r} would pass the limit of {limits.CLASSES:,} classes a task")
        self._add(name := label.strip())
        return name

    def _add(self, name: str) -> None:
        self.state.counts[name] = 0
        if self.multi_label:
            self.state.arrivals[name] = self.state.latest + 1
        self._index(name, name)

    def _is_dropped(self, name: str) -> bool:
        return self.state.renamed.get(name.strip(), name) is None

    def _index(self, spelling: str, meaning: str | None) -> None:
        self._exact[spelling] = meaning
        self._plain.setdefault(plain(spelling), meaning)
        self._folded.setdefault(plain(spelling).casefold(), meaning)


def classes_of(task: str, stats: StreamStats, settings: StreamSettings) -> Classes:
    state = stats.classes.setdefault(task, TaskClasses())
    return Classes(state, settings.fixed_classes(task), settings.is_multi_label(task))


def takes_sets(tasks: Iterable[str], stats: StreamStats, settings: StreamSettings) -> bool:
    """Whether any of the stream's tasks is multi-label. `tasks` may add some that have no classes yet."""
    return any(each.multi_label for each in stats.classes.values()) or any(map(settings.is_multi_label, tasks))


def blank_classes(task: str, settings: StreamSettings, labels: Iterable[str]) -> Classes:
    """Those of a task outside any job, which is about to get these labels."""
    classes = Classes(TaskClasses(), settings.fixed_classes(task), settings.is_multi_label(task))
    classes.meet(labels)
    return classes
