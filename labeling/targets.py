"""What a label says, in class ids. An id counts a task's classes as they came, and never changes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

ClassId = int


class ClassBits(NamedTuple):
    """The label of a multi-label task, with a bit for each class id.

    Of a class that is neither `present` nor `absent`, the label says nothing.
    """

    present: int
    absent: int = 0


Target = ClassId | ClassBits


def bits_of(ids: Iterable[ClassId]) -> int:
    """Return the number in which the bits of these class ids are set. `ids_in` undoes it."""
    return sum({1 << class_id for class_id in ids})


def ids_in(bits: int) -> tuple[ClassId, ...]:
    return tuple(place for place, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")


def classes_in(target: Target) -> tuple[ClassId, ...]:
    """Return the classes that a label names."""
    return ids_in(target.present) if isinstance(target, ClassBits) else (target,)


def encode(target: Target | None) -> str | None:
    """Return a label as the ledger stores it. `decode` undoes it."""
    if isinstance(target, ClassBits):
        return f"{target.present:x}/{target.absent:x}"
    return None if target is None else str(target)


@lru_cache(maxsize=4_096)
def decode(text: str | None) -> Target | None:
    if text is None:
        return None
    present, is_set, absent = text.partition("/")
    return ClassBits(int(present, 16), int(absent, 16)) if is_set else int(text)
