"""Label Studio's annotations as answers. Its API and its JSON export give them in the same shape."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel, field_validator

from ...labeling.names import split
from ...schemas.label_sets import NONE_OF_THESE
from ...schemas.records import Timestamp
from .regions import (
    FIRST_FRAME,
    GUESS_ID,
    LAST_FRAME,
    NEW_CLASS,
    REGION_NAME,
    REGIONS,
    Region,
    axis_seconds,
    frame_periods,
    region_periods,
)

CHOICE = "label"
TYPED = "new_label"
GUESS = "accepted_guess"
NONE = "no_label"
"""The names of the bridge's controls, which are also columns of Label Studio's flat exports."""


def label_set(names: Sequence[str]) -> list[str] | None:
    """Return a multi-label answer from all that was ticked and typed, or None if nothing was."""
    return sorted(set(names) - {NONE_OF_THESE}) if names else None


def typed_names(text: str, is_class: Callable[[str], bool] = lambda _: False) -> list[str]:
    """Return the classes in a line that was typed in a multi-label task, such as `hare; mole`."""
    return split(text, is_class) or [NONE_OF_THESE]


class Voter(BaseModel):
    """Who saved an annotation, and when. The bridge lists these in a task's data, as Label Studio keeps no history.

    `user` is their number, and `name` is what the job calls them. `annotation` is None once their work is gone.
    """

    annotation: int | None
    user: str
    name: str
    at: Timestamp


class _Value(BaseModel):
    choices: list[str] = []
    text: list[str] | str = []
    timeserieslabels: list[str] = []
    start: Any = None
    end: Any = None
    number: Any = None

    def names(self, split_line: Callable[[str], list[str]] = lambda line: [line]) -> list[str]:
        lines = [self.text] if isinstance(self.text, str) else self.text
        return self.choices + [name for line in lines if line.strip() for name in split_line(line)]


class _Result(BaseModel):
    id: Any = None
    from_name: str = ""
    value: _Value = _Value()


class Annotation(BaseModel):
    """One annotation of a task. Its users are given by their numbers."""

    id: int | None = None
    completed_by: str | None = None
    updated_by: str | None = None
    updated_at: str | None = None
    was_cancelled: bool = False
    result: list[_Result] | None

    @field_validator("completed_by", "updated_by", mode="before")
    @classmethod
    def _user_number(cls, user: Any) -> Any:
        number = user.get("id") if isinstance(user, dict) else user
        return None if number is None else str(number)

    @property
    def author(self) -> str | None:
        """The user who saved it last. Anyone may edit an annotation, and it then says what they think."""
        return self.updated_by or self.completed_by

    def label(self, split_line: Callable[[str], list[str]], *, multi_label: bool) -> str | list[str] | None:
        """Return what was ticked or typed, or None for a skip or a blank. `split_line` gives a typed line's classes.

        Several classes where one is wanted come as a list, for the caller to refuse.
        """
        if multi_label:
            return label_set([name for names in self._names_in(_CONTROLS, split_line) for name in names])
        # Results are listed in the order of their making, and the guess counts only if nothing overrules it.
        if chosen := self._names_in((CHOICE, TYPED), split_line):
            names = chosen[-1]
        elif guessed := self._names_in((GUESS,), split_line):
            names = guessed[0]
        else:
            names = [name for result in self._results() for name in result.value.choices]
        return names[0] if len(names) == 1 else names or None

    def regions(self, split_line: Callable[[str], list[str]]) -> list[Region]:
        """Return what is drawn on the plot. A typed name counts only while its region is labelled as a new class."""
        typed = {result.id: result.value.names(split_line) for result in self._results_of(REGION_NAME)}
        regions = []
        for result in self._results_of(REGIONS):
            names = result.value.timeserieslabels
            names = typed.get(result.id, []) if names == [NEW_CLASS] else names
            is_guess = str(result.id).startswith(GUESS_ID)
            regions.append(Region(axis_seconds(result.value.start), axis_seconds(result.value.end), names, is_guess))
        return regions

    def number(self, control: str) -> float | None:
        """Return the number that was entered in a control, if any."""
        numbers = (result.value.number for result in self._results_of(control))
        return next((number for number in numbers if isinstance(number, int | float)), None)

    def _names_in(self, controls: Sequence[str], split_line: Callable[[str], list[str]]) -> list[list[str]]:
        """Return the classes of each result of these controls that has any."""
        return list(filter(None, (result.value.names(split_line) for result in self._results_of(*controls))))

    def _results_of(self, *controls: str) -> list[_Result]:
        return [result for result in self._results() if result.from_name in controls]

    def _results(self) -> list[_Result]:
        return [] if self.was_cancelled else self.result or []


_CONTROLS = (CHOICE, TYPED, GUESS, NONE)


class Task(BaseModel):
    """A task of Label Studio, which stands for one request.

    `overlap` is how many annotations Label Studio wants. In an export, `predictions` are only numbers.
    """

    id: int | None = None
    data: dict[str, Any]
    annotations: list[Annotation] = []
    predictions: list[Any] = []
    overlap: int = 1
    is_labeled: bool = False
    created_at: str | None = None
    known_classes: set[str] = set()
    """Set by the bridge, so that a class's own name is never split."""

    @property
    def multi_label(self) -> bool:
        return bool(self.data.get("multi_label"))

    @property
    def voters(self) -> list[Voter]:
        return [Voter.model_validate(voter) for voter in self.data.get("voters") or ()]

    def ticked(self) -> set[str]:
        """Return the classes that any of its annotations took from the project's list."""
        results = (result for annotation in self.annotations for result in annotation.result or ())
        values = (result.value for result in results if result.from_name in (CHOICE, REGIONS))
        return {name for value in values for name in value.choices + value.timeserieslabels}

    def counted(self) -> list[Annotation]:
        """Return the annotations, less those of the users whose tied votes this task is to settle."""
        return [
            annotation
            for annotation in self.annotations
            if annotation.author not in (self.data.get("excluded_users") or ())
        ]

    def fields(self, annotation: Annotation, annotator: str | None) -> dict[str, Any]:
        """Return the fields of the Answer that an annotation gives."""
        label = annotation.label(self._split_line, multi_label=self.multi_label)
        return {
            "request_id": self.data.get("request_id"),
            "label": label,
            "periods": self._periods(annotation, label) or None,
            "status": "skipped" if annotation.was_cancelled else "ok",
            "annotator": annotator,
            "answered_at": annotation.updated_at,
        }

    def _split_line(self, line: str) -> list[str]:
        return typed_names(line, self.known_classes.__contains__) if self.multi_label else [line]

    def _periods(self, annotation: Annotation, label: str | list[str] | None) -> list[dict[str, Any]]:
        if regions := annotation.regions(self._split_line):
            guessed, window_seconds = self.data.get("guessed_ranges") or (), self.data.get("window_seconds") or 0
            return region_periods(regions, guessed, window_seconds, multi_label=self.multi_label)
        if isinstance(label, list) and not self.multi_label:
            return []
        first, last = annotation.number(FIRST_FRAME), annotation.number(LAST_FRAME)
        return frame_periods(label, first, last, self.data.get("frame_times") or (), self.data.get("picked_frame", 1))

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each annotation in an export.

        A user whom the bridge has not met here goes by their number.
        """
        names = {voter.user: voter.name for voter in self.voters}
        about = {name: self.data.get(name) for name in ("stream", "sample_id")} | {"multi_label": self.multi_label}
        for annotation in self.counted():
            fields = self.fields(annotation, names.get(annotation.author or "", annotation.author))
            yield about | fields | ({NONE: NONE_OF_THESE} if fields["label"] == [] else {})
