"""How a stream or a model makes samples of raw files."""

from typing import Self

from pydantic import BaseModel

from .extract_settings import Recipe, SensorSettings, VideoSettings


class RawRecipe(BaseModel):
    """A stream that has neither kind of settings has neither part."""

    sensor: SensorSettings | None = None
    video: VideoSettings | None = None

    @classmethod
    def of(cls, sensor: SensorSettings | None, video: VideoSettings | None, stored: Recipe | None) -> Self:
        """From a stream's settings, and the recipe that it has `stored` if they name no channels."""
        if sensor and stored and not sensor.channels:
            sensor = sensor.model_copy(update={"channels": stored.channels})
        # The device and the folders are those of the job's machine.
        return cls(sensor=sensor, video=video and video.model_copy(update={"device": None, "prefixes": ()}))
