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
    """An edition is the number of a stream's edit, and a request's `class_version`."""

    def __init__(self) -> None:
        self._edits: defaultdict[str, dict[int, Edit]] = defaultdict(dict)
        self._rules: dict[str, Rules] = {}

    def add(self, value: bytes) -> None:
        with suppress(ValidationError):
            if (edit := Edit.model_validate_json(value)).change.kind in KINDS:
                self._edits[edit.stream][edit.number] = edit
                self._rules.pop(edit.stream, None)

    def edition(self, stream: str, at: float = math.inf) -> int:
        """That of the last change to a class by then, or 0."""
        changes = (each for each in self._edits[stream].values() if isinstance(each.change, ClassChange))
        return max((each.number for each in changes if each.at <= at), default=0)

    def renamed(self, stream: str, task: str, names: Iterable[str], edition: int) -> list[str]:
        """Today's names for those of an edition, without the classes that were dropped."""
        names = list(names)
        for number, edit in sorted(self._edits[stream].items()):
            if number > edition and isinstance(change := edit.change, ClassChange) and change.task == task:
                names = [new for name in names if (new := change.new if name in change.old else name) is not None]
        return names

    def is_gone(self, request: LabelRequest) -> bool:
        if (stream := request["stream"]) not in self._rules:
            self._rules[stream] = Rules([edit for _, edit in sorted(self._edits[stream].items())])
        return self._rules[stream].is_gone(request)
