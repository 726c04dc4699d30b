"""What the edits topic tells a bridge: the classes' new names, and the samples that nobody may see any more."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from ...schemas.edits import ClassChange, Edit
from ...schemas.records import LabelRequest
from ...stages.edits.rules import KINDS, Rules


class Edits:
    """The edits of all streams so far. An edition is the number of a stream's edit, and a request's `class_version`."""

    def __init__(self) -> None:
        self._edits: defaultdict[str, dict[int, Edit]] = defaultdict(dict)
        self._rules: dict[str, Rules] = {}

    def add(self, value: bytes) -> None:
        """Take in a record of the edits topic, if it bears on classes or requests."""
        with suppress(ValidationError):
            edit = Edit.model_validate_json(value)
            if edit.change.kind in KINDS:
                self._edits[edit.stream][edit.number] = edit
                self._rules.pop(edit.stream, None)

    def edition(self, stream: str, at: float = math.inf) -> int:
        """Return the edition of the last change to a class by the time `at`, or 0."""
        changes = (edit for edit in self._edits[stream].values() if isinstance(edit.change, ClassChange))
        return max((edit.number for edit in changes if edit.at <= at), default=0)

    def renamed(self, stream: str, task: str, names: Iterable[str], edition: int) -> list[str]:
        """Return today's names for those of an edition, without the classes that were dropped."""
        names = list(names)
        for number, edit in sorted(self._edits[stream].items()):
            if number > edition and isinstance(change := edit.change, ClassChange) and change.task == task:
                renamed = [change.new if name in change.old else name for name in names]
                names = [name for name in renamed if name is not None]
        return names

    def is_gone(self, request: LabelRequest) -> bool:
        """Return whether the request's sample has since been erased or removed."""
        if (stream := request["stream"]) not in self._rules:
            self._rules[stream] = Rules([edit for _, edit in sorted(self._edits[stream].items())])
        return self._rules[stream].is_gone(request)
