"""Finds which of the folders around each file names its class."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from ...schemas.spelling import name_key

_SPLIT = re.compile(r"(train|training|test|testing|val|valid|validation)(set|data)?")
_VERDICT = re.compile(r"good|bad|ok|nok|ng|normal|abnormal|pass|fail|defects?|defective|anomaly")


def folder_labels(paths: Sequence[Path], files: Sequence[Path]) -> list[str]:
    """Return the class of each of the `files`, which were found in the files and folders at `paths`.

    All classes lie at one depth, as in `good/part_1/a.jpg` or `train/line_2/good/a.jpg`.
    """
    shared = _shared_depth(paths)
    folders = [_possible_classes(file.absolute().parent, shared) for file in files]
    depths = range(max(map(len, folders)))
    by_depth = [[names[min(depth, len(names) - 1)] for names in folders] for depth in depths]
    return max(by_depth, key=_likeness_to_classes)


def _shared_depth(paths: Sequence[Path]) -> int:
    """Return how many leading folders all the paths have in common."""
    roots = [(path if path.is_dir() else path.parent).absolute().parts for path in paths]
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*roots, strict=False)))


def _possible_classes(folder: Path, shared: int) -> list[str]:
    """Return the names on a folder's path below the `shared` ones, less those of splits, or else its own."""
    return [name for name in folder.parts[shared:] if not _SPLIT.fullmatch(name_key(name))] or [folder.name]


def _likeness_to_classes(labels: list[str]) -> tuple[bool, bool, bool]:
    """Rank a depth's names: best with one such as `good`, then several, and then not merely `part_1` and `part_2`."""
    names = set(map(name_key, labels))
    stems = {re.sub(r"\d+", "", name) for name in names}
    return any(map(_VERDICT.fullmatch, names)), len(names) > 1, len(stems) > 1
