"""How a stream or a model makes samples of raw files."""

from typing import Self

from pydantic import BaseModel

from .extract_settings import Recipe, SensorSettings, VideoSettings


class RawRecipe(BaseModel):
    """The settings that turn readings or frames into samples. Each is None if the stream has none of that kind."""

    sensor: SensorSettings | None = None
    video: VideoSettings | None = None

    @classmethod
    def of(cls, sensor: SensorSettings | None, video: VideoSettings | None, stored: Recipe | None) -> Self:
        """Make one from a stream's settings, with the channels of its `stored` recipe if they name none."""
        if sensor and stored and not sensor.channels:
            sensor = sensor.model_copy(update={"channels": stored.channels})
        # The device and the folders are those of the job's machine.
        return cls(sensor=sensor, video=video and video.model_copy(update={"device": None, "prefixes": ()}))
