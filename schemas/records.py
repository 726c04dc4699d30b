"""The JSON records of the topics. The files in `json/` are made from these types."""

from enum import StrEnum
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, model_validator
from pydantic_core import to_json
from typing_extensions import TypedDict

from . import limits
from .clock import seconds_of


class Topic(StrEnum):
    SAMPLES = "samples"
    LABEL_REQUESTS = "label-requests"
    LABELS = "labels"
    PREDICTIONS = "predictions"
    MODEL_VERSIONS = "model-versions"
    DEAD_LETTERS = "dead-letters"
    EVENTS = "events"
    EDITS = "edits"
    READINGS = "readings"
    FRAMES = "frames"


RAW_TOPICS = Topic.READINGS, Topic.FRAMES
"""These exist only once a stream uses them."""
INPUT_TOPICS = Topic.SAMPLES, Topic.LABELS, *RAW_TOPICS
STANDARD_TOPICS = tuple(topic for topic in Topic if topic not in RAW_TOPICS)


def as_text(value: Any) -> Any:
    """Spell a JSON number or boolean as JSON does, and leave anything else as it is."""
    return to_json(value).decode() if isinstance(value, int | float) else value


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    if len(text.encode()) > limits.NAME_BYTES:
        raise ValueError(f"is longer than the limit of {limits.NAME_BYTES} bytes")
    return text


def _timestamp(text: str) -> str:
    seconds_of(text)
    return text


_TextOrNumber = BeforeValidator(as_text, json_schema_input_type=str | float)
ShortText = Annotated[str, AfterValidator(_storable), _TextOrNumber]
Name = Annotated[str, Field(min_length=1), AfterValidator(_storable), _TextOrNumber]
Timestamp = Annotated[str, Field(json_schema_extra={"format": "date-time"}), AfterValidator(_timestamp)]


class Envelope(BaseModel):
    """Which stream and batch a message of samples belongs to."""

    stream: Name
    batch: Name | None = None
    part: int | None = Field(None, ge=0)
    parts: int | None = Field(None, ge=1, le=100_000)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.part is None) != (self.parts is None):
            raise ValueError("part and parts come together or not at all")
        if self.part is not None and self.parts is not None:
            if self.batch is None:
                raise ValueError("part and parts need a batch")
            if self.part >= self.parts:
                raise ValueError(f"part counts from 0, so it must be below parts (got {self.part} of {self.parts})")
        return self


class Sample(BaseModel):
    """One thing that could be labelled."""

    id: str | int
    features: (
        Annotated[list[float | None], Field(max_length=limits.FEATURE_WIDTH)] | dict[str, float | bool | str | None]
    )
    task: str | None = "default"
    parent: str | int | None = None
    source: str | int | None = None
    time: float | Timestamp | None = None
    links: list[str | int] | None = None
    uri: str | None = None
    text: str | None = None
    label: str | float | list[str | float] | None = None
    extractor: str | None = None
    probabilities: dict[str, float] | None = None
    unknown_classes: list[str] | None = None
    feature_names: list[str] | None = None
    categories: dict[str, str | None] | None = None


class SampleBatch(Envelope):
    """A batch of samples, or one part of it."""

    samples: list[Sample] = Field(max_length=limits.BATCH_ROWS)


class BareSample(Sample, Envelope):
    """One sample in a message of its own."""


class ReadingBurst(BaseModel):
    """One reading or several of a source: each with its `time`, or from `start` at `rate` a second.

    Times that are no dates need `first`: the time and the values of their recording's first reading.
    """

    stream: Name
    source: str | int
    time: float | Timestamp | list[float] | None = None
    start: float | Timestamp | None = None
    rate: float | None = None
    channels: dict[str, float | list[float | None] | None]
    first: list[float] | None = None


class FrameBox(BaseModel):
    """In pixels from the top left."""

    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat
    label: Name | None = None
    track: ShortText | None = None


class Frame(BaseModel):
    """An encoded picture in `image`, as base64, or the `uri` of one."""

    stream: Name
    source: str | int
    time: float | Timestamp | None = None
    image: str | None = None
    uri: str | None = None
    boxes: list[FrameBox] | None = None
    label: Name | None = None


class SuggestedPeriod(TypedDict):
    """A run of one class that the model predicts within a request's stretch, in seconds."""

    start: float
    end: float
    label: str


class StretchChannel(TypedDict):
    """A channel's `values` at the stretch's `times`. They are empty if it has no reading there.

    Where the picked window has more readings than are shown, its two spectra give an amplitude for each frequency.
    """

    name: str
    values: list[float]
    spectrum: NotRequired[list[float]]
    envelope_spectrum: NotRequired[list[float]]


class StretchFrame(TypedDict):
    time: float
    uri: str


class Stretch(TypedDict):
    """What there is to see from a request's `start` to its `end`: a sensor's `channels`, or a camera's `frames`.

    The picked window lasts from the request's `time` to `window_end`. `times` are in seconds after `start`, and the
    frequencies in hertz.
    """

    window_end: float
    times: NotRequired[list[float]]
    channels: NotRequired[list[StretchChannel]]
    frequencies: NotRequired[list[float]]
    envelope_frequencies: NotRequired[list[float]]
    frames: NotRequired[list[StretchFrame]]


class LabelRequest(TypedDict):
    """A sample that the vendor should label. It may be delivered again, under the same `request_id`."""

    request_id: str
    stream: str
    batch: str
    sample_id: str
    task: str
    uri: str | None
    text: str | None
    source: str | None
    time: float | None
    classes: list[str]
    suggested: str | None
    confidence: float | None
    reason: str
    votes: int
    model_version: int
    requested_at: Timestamp
    due_at: Timestamp
    answered_by: NotRequired[list[str]]
    multi_label: NotRequired[bool]
    suggested_labels: NotRequired[list[str] | None]
    class_version: NotRequired[int]
    price: NotRequired[float | None]
    start: NotRequired[float | None]
    end: NotRequired[float | None]
    suggested_periods: NotRequired[list[SuggestedPeriod] | None]
    stretch: NotRequired[Stretch | None]


class AnswerPeriod(BaseModel):
    """A class from `start` to `end`, in seconds or as timestamps. If the two are equal, it marks an instant."""

    start: FiniteFloat | Timestamp
    end: FiniteFloat | Timestamp
    label: ShortText | list[ShortText]

    @property
    def seconds(self) -> tuple[float, float]:
        """Its start and its end."""
        start, end = (seconds_of(time) if isinstance(time, str) else time for time in (self.start, self.end))
        return start, end

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.seconds[1] < self.seconds[0]:
            raise ValueError(f"a period cannot end before it starts (got {self.start} to {self.end})")
        return self


class Answer(BaseModel):
    """A `label` or some `periods` for a request, which is named by `request_id` or by `stream` and `sample_id`."""

    request_id: ShortText | None = None
    stream: Name | None = None
    sample_id: Annotated[str, _TextOrNumber] | None = None
    label: ShortText | list[ShortText] | None = None
    annotator: ShortText | None = None
    answered_at: Timestamp | None = None
    status: Literal["ok", "skipped", "withdrawn"] | None = "ok"
    class_version: int | None = Field(None, ge=0, lt=2**62)
    periods: list[AnswerPeriod] | None = Field(None, max_length=limits.ANSWER_PERIODS)

    @model_validator(mode="before")
    @classmethod
    def _missing_numbers_are_blank(cls, record: Any) -> Any:
        # Data frames write an empty cell as NaN, which must not become a class.
        if isinstance(record, dict):
            return {name: None if value != value else value for name, value in record.items()}
        return record

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if not self.request_id and (self.stream is None or self.sample_id is None):
            raise ValueError("an answer needs request_id, or stream and sample_id")
        return self

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class Prediction(TypedDict):
    """One row of the predictions topic. `confidence` is null while the task has no model."""

    stream: str
    batch: str
    id: str
    task: str
    label: str | None
    confidence: float | None
    model_version: int
    labels: NotRequired[list[str] | None]
    novelty: NotRequired[float | None]
    unknown: NotRequired[bool | None]
    source: NotRequired[str | None]
    time: NotRequired[float | None]


class PredictionBatch(TypedDict):
    """A message of the predictions topic when `predictions_format` is `json`."""

    predictions: list[Prediction]


class Event(TypedDict):
    """A period of one class in a source, of `unknown` samples, or of a sensor's `problem`.

    It comes when it begins, and again with its `end`.
    """

    event_id: str
    stream: str
    task: str
    source: str | None
    label: str | None
    start: float
    end: float | None
    samples: int
    confidence: float
    unknown: bool
    problem: NotRequired[Literal["silent", "no_values", "rate"] | None]
    channel: NotRequired[str | None]


class VersionNote(TypedDict):
    """Announces a model version."""

    stream: str
    version: int
    parent: int
    created_at: Timestamp
    human_labels: int
    pseudo_labels: int
    labels_bought: int
    samples_seen: int
    classes: dict[str, list[str]]
    audit_accuracy: float | None
    audit_answers: int
    weights_of: NotRequired[int]
    holdout_accuracy: NotRequired[float]
    kept_back: NotRequired[str]


class DeadLetter(TypedDict):
    """A record that was refused. Without `payload`, its topic, partition and offset point to it."""

    reason: str
    detail: str
    topic: str
    partition: int
    offset: int
    stream: str | None
    id: str | None
    row: int | None
    payload: NotRequired[str]
