"""How the job makes samples of a stream's readings or frames."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from .errors import LabelsieveError, describe
from .extraction import HOLD_SECONDS, IMAGE_MODEL, MOST_HELD_WINDOWS, MOST_OVERLAP
from .records import Name


class SensorSettings(BaseModel):
    """How a stream's readings are cut into windows. Lengths are in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    window: float = Field(ge=1e-6, le=1e9, description="The length of a window, in seconds.")
    hop: float | None = Field(
        None, ge=1e-6, le=1e9, description="From one window's start to the next. Unset, `window`."
    )
    channels: tuple[Name, ...] | None = Field(None, min_length=1, description="Unset, those that most windows hold.")
    lateness: float = Field(5, ge=0, le=1e9, description="The most seconds that a window waits for readings it lacks.")
    on_change: bool = Field(False, description="Whether a channel holds its value until its next reading.")
    hold: float = Field(HOLD_SECONDS, gt=0, le=1e9, description="With `on_change`, the most seconds that it does.")
    features: Literal["full", "statistics"] = Field("full", description="`full`, or the smaller `statistics`.")

    @model_validator(mode="after")
    def _check_hop(self) -> Self:
        if self.hop and self.hop * MOST_OVERLAP < self.window:
            raise ValueError(f"hop must be at least 1/{MOST_OVERLAP} of the window")
        if self.on_change and self.hold > MOST_HELD_WINDOWS * (self.hop or self.window):
            raise ValueError(f"hold must be at most {MOST_HELD_WINDOWS:,} times the hop")
        return self

    def recipe(self, channels: Sequence[str]) -> "Recipe":
        """Return the recipe that these settings give for the channels."""
        return Recipe(
            window=self.window,
            hop=self.hop or self.window,
            channels=tuple(sorted(dict.fromkeys(channels), key=str.casefold)),
            features=self.features,
            hold=self.hold if self.on_change else 0,
        )


def checked_sensor_settings(**values: Any) -> SensorSettings:
    """Return the settings, or raise a LabelsieveError that names the wrong one."""
    try:
        return SensorSettings(**values)
    except ValidationError as error:
        raise LabelsieveError(describe(error)) from None


class Recipe(BaseModel):
    """Everything that decides which samples a stream's readings give. Lengths are in seconds.

    `channels` are in the order of their features. A value holds for `hold`, which is 0 without `on_change`.
    """

    model_config = ConfigDict(frozen=True)

    window: float
    hop: float
    channels: tuple[str, ...]
    features: str
    hold: float = 0


class VideoSettings(BaseModel):
    """Which of a stream's frames become samples, and which model gives their features."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    every: float = Field(1, ge=0, description="Seconds from one sample to the next. With 0, each frame is one.")
    model: str = Field(IMAGE_MODEL, description="A model on Hugging Face, or its folder.")
    device: str | None = Field(None, description="PyTorch's device. Unset, `cuda` if there is one.")
    precision: Literal["float32", "bfloat16", "float16"] | None = Field(
        None, description="`float32`, `bfloat16` or `float16`. Unset, the device's quickest."
    )
    prefixes: tuple[str, ...] = Field((), description="The folders or buckets in which a frame's `uri` may lie.")

    @field_validator("prefixes")
    @classmethod
    def _as_folders(cls, prefixes: tuple[str, ...]) -> tuple[str, ...]:
        """End each prefix with a slash, or `s3://plant` would also allow `s3://plant-private`."""
        folders = tuple(prefix.rstrip("/") + "/" for prefix in prefixes)
        if not all(prefix.startswith(("/", "s3://", "gs://", "az://")) for prefix in folders):
            raise ValueError("give absolute folders, or s3://, gs:// or az:// addresses with their bucket")
        return folders
