"""The records of the edits topic: what commands did, so that a ledger which is restored can do it again.

They hold hashes, ids, labels and names, and never features, text or pictures.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field


class ClassChange(BaseModel):
    """The `old` classes become one of the name `new`, or without it are dropped."""

    kind: Literal["classes"] = "classes"
    task: str
    old: list[str]
    new: str | None


class ImportedLabel(NamedTuple):
    """A set says nothing of the `unknown` classes."""

    id: str
    task: str
    label: str
    annotator: str
    unknown: tuple[str, ...] = ()


class Import(BaseModel):
    """`classes` has those that each multi-label task had, which its sets rule out."""

    kind: Literal["import"] = "import"
    labels: list[ImportedLabel]
    classes: dict[str, list[str]] = {}


class ImportedPeriod(NamedTuple):
    """`row` orders the periods of one import. Where times are no dates, a window's `tag` may name its recording."""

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
    """Labels for stretches of time. `classes` is as in an Import."""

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
    """`act`, `annotator` and `given` tell the entry of the sample's history, and `edition` is that entry's."""

    id: str
    task: str
    label: str
    act: int
    annotator: str
    given: tuple[float, int]
    edition: int


class Retraction(BaseModel):
    kind: Literal["retraction"] = "retraction"
    labels: list[RetractedLabel]


class ErasedTime(NamedTuple):
    """When an erased sample of the source with this key was. Where that is no date, `tags` name its recording."""

    source: int
    start: float
    end: float
    tags: tuple[str, ...] = ()


class Erasure(BaseModel):
    """The keys of samples' ids, and of sources, and the `times` that go with those samples."""

    kind: Literal["erasure"] = "erasure"
    keys: list[int]
    sources: list[int] = []
    times: list[ErasedTime] = []


class Removal(BaseModel):
    """Of one task, or of the whole stream."""

    kind: Literal["removal"] = "removal"
    task: str | None


class Pause(BaseModel):
    kind: Literal["pause"] = "pause"
    paused: bool


class Rollback(BaseModel):
    """Without a version, it ends the rollback."""

    kind: Literal["rollback"] = "rollback"
    version: int | None


class Promotion(BaseModel):
    kind: Literal["promotion"] = "promotion"
    version: int


class Backfill(BaseModel):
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
