"""The records of the edits topic: what commands did, so that a ledger which is restored can do it again.

They hold hashes, ids, labels and names, and never features, text or pictures.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field


class ClassChange(BaseModel):
    """Renames or merges a task's `old` classes into `new`, or drops them if that is None."""

    kind: Literal["classes"] = "classes"
    task: str
    old: list[str]
    new: str | None


class ImportedLabel(NamedTuple):
    """One sample's label from a file. If it is a set, it says nothing of the `unknown` classes."""

    id: str
    task: str
    label: str
    annotator: str
    unknown: tuple[str, ...] = ()


class Import(BaseModel):
    """Labels from a file. `classes` has those that each multi-label task had then, which its sets rule out."""

    kind: Literal["import"] = "import"
    labels: list[ImportedLabel]
    classes: dict[str, list[str]] = {}


class ImportedPeriod(NamedTuple):
    """A label for a source's time from `start` to `end`, in seconds.

    `row` orders the periods of one import. Where times are no dates, a window's `tag` may name its recording.
    """

    source: str
    start: float
    end: float
    task: str
    label: str
    annotator: str
    row: int
    unknown: tuple[str, ...] = ()
    tag: str = ""


class PeriodImport(BaseModel):
    """Labelled periods from a file. `classes` is as in an Import."""

    kind: Literal["periods"] = "periods"
    labels: list[ImportedPeriod]
    classes: dict[str, list[str]] = {}


class Holdout(BaseModel):
    """Labels that are never trained on, given as in an Import, and the keys of those that are `released` again."""

    kind: Literal["holdout"] = "holdout"
    labels: list[ImportedLabel] = []
    classes: dict[str, list[str]] = {}
    released: list[int] = []


class RetractedLabel(NamedTuple):
    """A label that is taken back.

    `act`, `annotator`, `given` and `edition` identify its entry in the sample's history.
    """

    id: str
    task: str
    label: str
    act: int
    annotator: str
    given: tuple[float, int]
    edition: int


class Retraction(BaseModel):
    """Takes some labels back."""

    kind: Literal["retraction"] = "retraction"
    labels: list[RetractedLabel]


class ErasedTime(NamedTuple):
    """When an erased sample of the source with this key was. Where that is no date, `tags` name its recording."""

    source: int
    start: float
    end: float
    tags: tuple[str, ...] = ()


class Erasure(BaseModel):
    """Erases the samples whose ids have these `keys`, all those of the `sources`, and the `times` that they covered."""

    kind: Literal["erasure"] = "erasure"
    keys: list[int]
    sources: list[int] = []
    times: list[ErasedTime] = []


class Removal(BaseModel):
    """Removes one task, or the whole stream if `task` is None."""

    kind: Literal["removal"] = "removal"
    task: str | None


class Pause(BaseModel):
    """Stops the buying of labels, or resumes it."""

    kind: Literal["pause"] = "pause"
    paused: bool


class Rollback(BaseModel):
    """Serves an earlier model version, or ends the rollback if `version` is None."""

    kind: Literal["rollback"] = "rollback"
    version: int | None


class Promotion(BaseModel):
    """Serves a model version that was kept back."""

    kind: Literal["promotion"] = "promotion"
    version: int


class Backfill(BaseModel):
    """Has the job predict all that the samples topic holds again."""

    kind: Literal["backfill"] = "backfill"


Change = (
    ClassChange
    | Import
    | PeriodImport
    | Holdout
    | Retraction
    | Erasure
    | Removal
    | Pause
    | Rollback
    | Promotion
    | Backfill
)


class Edit(BaseModel):
    """The `number`th edit of a stream. By partition, the records below `ends` were published before it.

    `ends` is None until someone has asked the topics, and until then the edit comes after every record.
    """

    id: str
    stream: str
    number: int
    at: float
    ends: dict[str, int] | None = None
    change: Annotated[Change, Field(discriminator="kind")]
