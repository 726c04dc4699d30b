"""Label Studio's annotations as answers. Its API and its JSON export give them in the same shape."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, field_validator

from ...schemas.label_sets import NONE_OF_THESE
from ...schemas.records import Timestamp

CHOICE = "label"
TYPED = "new_label"
GUESS = "accepted_guess"
NONE = "no_label"
"""The names of the bridge's controls, which are also columns of Label Studio's flat exports."""


def label_set(names: Sequence[str]) -> list[str] | None:
    """A multi-label answer from all that was ticked and typed, or None if nothing was."""
    return sorted(set(names) - {NONE_OF_THESE}) if names else None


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

    def names(self) -> list[str]:
        lines = [self.text] if isinstance(self.text, str) else self.text
        return self.choices + [line for line in lines if line.strip()]


class _Result(BaseModel):
    from_name: str = ""
    value: _Value = _Value()


class Annotation(BaseModel):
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
        """Anyone may edit an annotation, and it then says what they think."""
        return self.updated_by or self.completed_by

    def label(self, *, multi_label: bool) -> str | list[str] | None:
        """None for a skip or a blank. Several classes where one is wanted come as a list, for the caller to refuse."""
        results = [] if self.was_cancelled else self.result or []
        given = [(each.from_name, names) for each in results if (names := each.value.names())]
        if multi_label:
            return label_set([name for control, names in given if control in _CONTROLS for name in names])
        # Results are listed in the order of their making, and the guess counts only if nothing overrules it.
        own = [names for control, names in given if control in (CHOICE, TYPED)]
        guessed = [names for control, names in given if control == GUESS]
        others = [name for result in results for name in result.value.choices]
        names = own[-1] if own else guessed[0] if guessed else others
        return names[0] if len(names) == 1 else names or None


_CONTROLS = (CHOICE, TYPED, GUESS, NONE)


class Task(BaseModel):
    """`overlap` is how many annotations Label Studio wants. In an export, `predictions` are only numbers."""

    id: int | None = None
    data: dict[str, Any]
    annotations: list[Annotation] = []
    predictions: list[Any] = []
    overlap: int = 1
    is_labeled: bool = False
    created_at: str | None = None

    @property
    def multi_label(self) -> bool:
        return bool(self.data.get("multi_label"))

    @property
    def voters(self) -> list[Voter]:
        return [Voter.model_validate(each) for each in self.data.get("voters") or ()]

    def ticked(self) -> set[str]:
        """In the list of classes, by any of its annotations."""
        results = (each for annotation in self.annotations for each in annotation.result or ())
        return {name for each in results if each.from_name == CHOICE for name in each.value.choices}

    def counted(self) -> list[Annotation]:
        """Without those of the users whose tied votes this task is to settle."""
        return [each for each in self.annotations if each.author not in (self.data.get("excluded_users") or ())]

    def fields(self, annotation: Annotation, annotator: str | None) -> dict[str, Any]:
        """Those of the annotation's answer."""
        return {
            "request_id": self.data.get("request_id"),
            "label": annotation.label(multi_label=self.multi_label),
            "status": "skipped" if annotation.was_cancelled else "ok",
            "annotator": annotator,
            "answered_at": annotation.updated_at,
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """An export's annotations. A user whom the bridge has not yet met here goes by their number."""
        names = {voter.user: voter.name for voter in self.voters}
        about = {name: self.data.get(name) for name in ("stream", "sample_id")} | {"multi_label": self.multi_label}
        for annotation in self.counted():
            fields = self.fields(annotation, names.get(annotation.author or "", annotation.author))
            yield about | fields | ({NONE: NONE_OF_THESE} if fields["label"] == [] else {})
