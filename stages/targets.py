"""Between labels in class ids and the arrays of the maths, which number a model's classes."""

from collections.abc import Sequence

import numpy as np

from ..labeling.kinds import TaskKind
from ..labeling.targets import ClassId, Target
from ..learning.data.marks import ABSENT, PRESENT, UNKNOWN, Marks, Targets
from ..learning.graph.graph import UNLABELLED
from ..schemas.arrays import Indices


def as_arrays(
    targets: Sequence[Target | None], kind: TaskKind, ids: Sequence[ClassId | None], *, multi_label: bool
) -> tuple[Indices, Marks | None]:
    """A class number for each row, and for sets their marks. `ids` has today's class for each number."""
    codes = {target: code for code, target in enumerate(set(targets))}
    numbers = {each: number for number, each in reversed(list(enumerate(ids)))}
    labels, marks = np.full(len(codes), UNLABELLED), np.full((len(codes), len(ids) * multi_label), ABSENT, np.int8)
    for target, code in codes.items():
        if (left := kind.current(target)) is None:
            continue
        named = kind.current_ids(left) or ()
        if multi_label:
            labels[code], unknown = 0, {*kind.unknown_in(left), None}
            marks[code] = [PRESENT if each in named else UNKNOWN if each in unknown else ABSENT for each in ids]
        elif len(named) == 1:
            labels[code] = numbers.get(named[0], UNLABELLED)
    rows = np.fromiter(map(codes.__getitem__, targets), np.int64, len(targets))
    return labels[rows], marks[rows] if multi_label else None


def as_targets(decided: Targets, kind: TaskKind, ids: Sequence[ClassId | None]) -> list[Target | None]:
    """From a model's class numbers, or its marks."""
    numbers = decided[:, None].tolist() if decided.ndim == 1 else [np.flatnonzero(row).tolist() for row in decided]
    return [kind.of_ids([each for number in own if (each := ids[number]) is not None]) for own in numbers]
