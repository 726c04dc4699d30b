"""Embeds one stream's frames."""

import io
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from PIL import Image

from ...datasets.storage.paths import is_local, to_path
from ...features.video.features import Pending, VideoFeatures
from ...features.video.pictures import BadPicture, HugePicture, opened, upright_rgb
from ...schemas import limits
from ...schemas.elements import RawFrame, dead_letter
from ...schemas.errors import BadRecord, LabelsieveError, Outage
from ...schemas.extract_settings import VideoSettings
from ...schemas.partition import Partition
from ...schemas.records import DeadLetter

_NAMES_KEPT = 100_000


class FrameEmbedder:
    """Turns a stream's frames into samples. It takes one frame of a source for each `every` seconds."""

    def __init__(self, settings: VideoSettings) -> None:
        self._features = VideoFeatures(
            settings.model, device=settings.device, precision=settings.precision, every=settings.every
        )
        self.batch_size = self._features.batch_size
        self._prefixes = settings.prefixes
        self._taken: dict[str, None] = {}
        """The latest stretches of time that have their frame."""

    def embed(self, frames: Sequence[RawFrame]) -> tuple[pa.Table | None, list[tuple[Partition, DeadLetter]]]:
        """Return the frames' samples, and dead letters for the bad ones. Raises Outage while a store is away."""
        pending: list[Pending] = []
        letters, taken = [], dict[str, None]()
        for frame in frames:
            name = self._features.name_on_clock(frame.source, frame.time)
            if name in self._taken or name in taken:
                continue
            try:
                image = _decoded(frame.image or self._fetched(frame.uri or ""))
            except BadRecord as error:
                letter = dead_letter(
                    error.reason, error.detail, frame.partition, frame.offset, None, stream=frame.stream
                )
                letters.append((frame.partition, letter))
                continue
            pending += self._features.prepare_frame(image, frame.source, frame.time, frame.boxes, frame.label)
            if name:
                taken[name] = None
        self._taken |= taken
        if len(self._taken) > 2 * _NAMES_KEPT:
            self._taken = dict.fromkeys(list(self._taken)[-_NAMES_KEPT:])
        return self._features.samples(pending) if pending else None, letters

    def _prefix_of(self, uri: str) -> str:
        """Return the prefix under which a uri lies. Raises BadRecord if there is none, or the uri could leave it."""
        prefix = next((prefix for prefix in self._prefixes if uri.startswith(prefix)), None)
        if prefix is None or ".." in uri.split("/") or not uri.isprintable() or "?" in uri:
            raise BadRecord("bad_picture", "the uri lies under none of the stream's video.prefixes")
        return prefix

    def _fetched(self, uri: str) -> bytes:
        """Return the picture at a uri, which must lie under one of the stream's prefixes."""
        prefix = self._prefix_of(uri)
        try:
            path = to_path(prefix) / uri.removeprefix(prefix).lstrip("/")
            if is_local(path) and not (path.resolve().is_relative_to(Path(prefix).resolve()) and path.is_file()):
                raise FileNotFoundError
            with path.open("rb") as file:
                content = file.read(limits.MESSAGE_BYTES + 1)
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            raise BadRecord("bad_picture", "there is no picture at the uri, or the job may not read it") from None
        except (OSError, LabelsieveError) as error:
            raise Outage(f"cannot fetch frames from {prefix}: {error}") from None
        if len(content) > limits.MESSAGE_BYTES:
            raise BadRecord("too_large", f"the picture is over the limit of {limits.MESSAGE_BYTES:,} bytes")
        return content


def _decoded(content: bytes) -> Image.Image:
    try:
        with opened(io.BytesIO(content), limits.PICTURE_PIXELS) as image:
            return upright_rgb(image)
    except HugePicture:
        detail = f"the picture has more pixels than the limit of {limits.PICTURE_PIXELS:,}"
        raise BadRecord("too_large", detail) from None
    except BadPicture as error:
        raise BadRecord("bad_picture", str(error)) from None
