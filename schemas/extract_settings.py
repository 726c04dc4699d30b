"""How the job makes samples of a stream's readings or frames."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from .extraction import IMAGE_MODEL, MOST_OVERLAP
from .records import Name


class SensorSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    window: float = Field(ge=1e-6, le=1e9, description="The length of a window, in seconds.")
    hop: float | None = Field(
        None, ge=1e-6, le=1e9, description="From one window's start to the next. Unset, `window`."
    )
    channels: tuple[Name, ...] | None = Field(None, min_length=1, description="Unset, all that a source sends.")
    lateness: float = Field(5, ge=0, le=1e9, description="Seconds that a window waits for readings out of order.")
    features: Literal["full", "statistics"] = Field("full", description="`full`, or the smaller `statistics`.")

    @model_validator(mode="after")
    def _check_hop(self) -> Self:
        if self.hop and self.hop * MOST_OVERLAP < self.window:
            raise ValueError(f"hop must be at least 1/{MOST_OVERLAP} of the window")
        return self


class VideoSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    every: float = Field(1, ge=0, description="Seconds from one sample to the next. With 0, each frame is one.")
    model: str = Field(IMAGE_MODEL, description="A model on Hugging Face, or its folder.")
    device: str | None = Field(None, description="PyTorch's device. Unset, `cuda` if there is one.")
    prefixes: tuple[str, ...] = Field((), description="The folders or buckets in which a frame's `uri` may lie.")

    @field_validator("prefixes")
    @classmethod
    def _as_folders(cls, prefixes: tuple[str, ...]) -> tuple[str, ...]:
        """Or `s3://plant` would also allow `s3://plant-private`."""
        folders = tuple(each.rstrip("/") + "/" for each in prefixes)
        if not all(each.startswith(("/", "s3://", "gs://", "az://")) for each in folders):
            raise ValueError("give absolute folders, or s3://, gs:// or az:// addresses with their bucket")
        return folders
