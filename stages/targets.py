"""Converts between labels, which hold class ids, and the arrays of the maths, which number a model's classes."""

from collections.abc import Collection, Sequence

import numpy as np

from ..labeling.kinds import TaskKind
from ..labeling.targets import ClassId, Target
from ..learning.data.marks import ABSENT, PRESENT, UNKNOWN, Marks, Targets
from ..learning.graph.graph import UNLABELLED
from ..schemas.arrays import Indices


def as_arrays(
    targets: Sequence[Target | None], kind: TaskKind, ids: Sequence[ClassId | None], *, multi_label: bool
) -> tuple[Indices, Marks | None]:
    """Return a class number for each label (rows,), and for sets their marks (rows, classes).

    `ids` has today's class id for each of the model's class numbers. A row without a usable label gets UNLABELLED.
    """
    codes = {target: code for code, target in enumerate(set(targets))}
    numbers = {class_id: number for number, class_id in reversed(list(enumerate(ids)))}
    labels, marks = np.full(len(codes), UNLABELLED), np.full((len(codes), len(ids) * multi_label), ABSENT, np.int8)
    for target, code in codes.items():
        if (current := kind.current(target)) is None:
            continue
        named = kind.current_ids(current) or ()
        if multi_label:
            labels[code], unknown = 0, {*kind.unknown_in(current), None}
            marks[code] = [_mark(class_id, named, unknown) for class_id in ids]
        elif len(named) == 1:
            labels[code] = numbers.get(named[0], UNLABELLED)
    rows = np.fromiter(map(codes.__getitem__, targets), np.int64, len(targets))
    return labels[rows], marks[rows] if multi_label else None


def _mark(class_id: ClassId | None, named: Collection[ClassId], unknown: Collection[ClassId | None]) -> int:
    if class_id in named:
        return PRESENT
    return UNKNOWN if class_id in unknown else ABSENT


def as_targets(decided: Targets, kind: TaskKind, ids: Sequence[ClassId | None]) -> list[Target | None]:
    """Return the labels for a model's class numbers (rows,) or marks (rows, classes), less any dropped class."""
    by_row = decided[:, None].tolist() if decided.ndim == 1 else [np.flatnonzero(row).tolist() for row in decided]
    ids_by_row = ([ids[number] for number in numbers] for numbers in by_row)
    return [kind.of_ids([class_id for class_id in named if class_id is not None]) for named in ids_by_row]
