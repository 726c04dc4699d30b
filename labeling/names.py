"""Class names as people type them."""

import re
import unicodedata
from collections.abc import Callable, Mapping

from ..schemas import limits
from ..schemas.label_sets import NONE_OF_THESE, is_set, members, printed_list

_NO_CLASS = (NONE_OF_THESE, "none of these", "(none)", "none")
_WHOLE_NUMBER = re.compile(r"^([+-]?\d+)\.0+$")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?( ?[^\d\s]{1,5})?")
_FEWEST_TO_JUDGE = 20
"""Fewer distinct labels than this pass for classes, whatever they look like."""
_FEWEST_NAMES_TO_JUDGE = 200
"""One example of each class is a fair way to start, so short names need far more rows to look like free text."""
_ALL_DIFFERENT = 0.97
"""A random batch from a thousand real classes stays under this share."""
_LONGEST_NAME = 40
"""In characters. Labels that are longer on average are sentences."""


def plain(label: str) -> str:
    """Return a label without what typing and spreadsheets add: outer or doubled spaces, and a trailing `.0`."""
    return _WHOLE_NUMBER.sub(r"\1", " ".join(unicodedata.normalize("NFC", label).split()))


def is_measurement(label: str) -> bool:
    """Return whether a label is a number with a fraction, perhaps with a unit."""
    return bool(_FRACTION.fullmatch(label))


def not_classes(counts: Mapping[str, int]) -> str | None:
    """Return why labels with these counts look like free text or measurements, or None if they pass for classes."""
    total, distinct = sum(counts.values()), len(counts)
    measured = distinct >= _FEWEST_TO_JUDGE and 2 * sum(map(is_measurement, counts)) > distinct
    if distinct <= limits.CLASSES and not measured and (distinct < _FEWEST_TO_JUDGE or 2 * distinct <= total):
        return None
    unique = distinct > limits.CLASSES or (distinct > _FEWEST_NAMES_TO_JUDGE and distinct > _ALL_DIFFERENT * total)
    if not (measured or unique or sum(map(len, counts)) > _LONGEST_NAME * distinct):
        return None
    return (
        f"the labels look like {'measured numbers' if measured else 'free text or ids'}, not classes:"
        f" {distinct:,} of {total:,} differ, such as {next(iter(counts))!r:.60}."
        f" If they are classes, list them in the `classes` setting (which has a limit of {limits.CLASSES:,})"
    )


def split(label: str, is_class: Callable[[str], bool]) -> list[str]:
    """Return the names in a list, or in a cell such as `a;b` or `a, b`. The name of a class is never split."""
    if is_set(label.strip()):
        return list(members(label.strip()))
    if is_class(label):
        return [label]
    if (listed := printed_list(label)) is not None:
        return listed
    if plain(label).casefold() in _NO_CLASS:
        return []
    parts = re.split(r"[;|\n]", label)
    names = [name.strip() for part in parts for name in ([part] if is_class(part) else part.split(","))]
    return list(filter(None, names)) or [label]


class Spellings:
    """Class ids by name. An exact match wins, and of two classes that match alike the one that was added first."""

    def __init__(self) -> None:
        self._exact: dict[str, int] = {}
        self._plain: dict[str, int] = {}
        self._folded: dict[str, int] = {}

    def add(self, name: str, class_id: int) -> None:
        self._exact.setdefault(name, class_id)
        self._plain.setdefault(tidy := plain(name), class_id)
        self._folded.setdefault(tidy.casefold(), class_id)

    def exactly(self, name: str) -> int | None:
        return self._exact.get(name)

    def find(self, name: str, *, match_case: bool = False) -> int | None:
        """Return the class of a name: as it is, or else tidied, or else in any case unless `match_case`."""
        if (class_id := self._exact.get(name, self._exact.get(name.strip()))) is not None:
            return class_id
        tidy = plain(name)
        return self._plain.get(tidy, None if match_case else self._folded.get(tidy.casefold()))
