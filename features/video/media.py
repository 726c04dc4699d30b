"""Finds and decodes videos and images."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from xxhash import xxh3_64

from ...datasets.formats.parts import in_natural_order
from ...datasets.output.dataset import short_names
from ...datasets.storage.paths import is_local
from ...schemas.errors import LabelsieveError
from ...schemas.extras import needed
from .pictures import BadPicture, as_image, opened, orientation_of, upright_rgb

_IMAGES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm"}
_REFUSED_IMAGES = {".heic", ".heif"}
"""Found with the others, so that each is refused by name and none is passed over in silence."""
_VIDEOS = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv"}
_TAGGED_BYTES = 2**20


class Unreadable(LabelsieveError):
    """A file that cannot be decoded, or not to its end."""


@dataclass(frozen=True)
class Medium:
    """A video or an image. `name` is unique among those found together, and `group` names its folder."""

    path: Path
    name: str
    group: str

    @property
    def is_image(self) -> bool:
        return is_image(self.path)


class Frame(NamedTuple):
    """A video's frame as PyAV `decoded` it. `stamp` is its seconds in the file, and `time` those since the first."""

    number: int
    stamp: float
    time: float
    decoded: Any

    @property
    def orientation(self) -> int:
        """The EXIF orientation that matches the video's rotation, which is anticlockwise."""
        return {90: 8, 180: 3, 270: 6}.get(self.decoded.rotation % 360, 1)

    def image(self) -> Image.Image:
        """Return the frame as upright RGB."""
        # FFmpeg takes all 16 bits as used, which leaves a thermal or 12-bit camera's frames flat.
        if self.decoded.format.name in ("gray16le", "gray16be"):
            image = upright_rgb(as_image(self.decoded.to_ndarray()))
        else:
            image = self.decoded.to_image()
        return image.rotate(self.decoded.rotation, expand=True) if self.decoded.rotation else image


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES | _REFUSED_IMAGES


def is_medium(path: Path) -> bool:
    return is_image(path) or path.suffix.lower() in _VIDEOS


def is_footage(paths: Sequence[Path]) -> bool:
    """Return whether these are videos, pictures or folders, and not files of readings."""
    return all(path.is_dir() or is_medium(path) for path in paths)


def find_media(paths: Sequence[Path]) -> list[Medium]:
    """Return the files at these paths, and the videos and images anywhere in the folders, each only once."""
    by_resolved_path: dict[Path, Path] = {}
    for path in paths:
        for file in _media_in(path) if path.is_dir() else [path]:
            by_resolved_path.setdefault(file.resolve(), file)
    files = list(by_resolved_path.values())
    folders = list(dict.fromkeys(path.absolute().parent for path in files))
    groups = dict(zip(folders, short_names(folders), strict=True))
    return [
        Medium(path, name, groups[path.absolute().parent]) for path, name in zip(files, short_names(files), strict=True)
    ]


def _media_in(folder: Path) -> list[Path]:
    """Return the videos and images at any depth that are not hidden, in the order of the numbers in their names."""
    files = [
        path
        for path in folder.rglob("*")
        if is_medium(path) and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    return in_natural_order(files)


def tag_of(path: Path) -> str:
    """Return a hash that stands for a file's content, from its size and both its ends."""
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = xxh3_64(file.read(_TAGGED_BYTES), seed=size)
        file.seek(max(size - _TAGGED_BYTES, 0))
        digest.update(file.read(_TAGGED_BYTES))
    return digest.hexdigest()


def read_image(path: Path) -> Image.Image:
    """Return the picture as upright RGB, or raise Unreadable."""
    return read_oriented_image(path)[0]


def read_oriented_image(path: Path) -> tuple[Image.Image, int]:
    """Return the upright picture, and the EXIF orientation in which the file stores it."""
    with _image(path) as image:
        orientation = orientation_of(image)
        return upright_rgb(image), orientation


def check_image(path: Path) -> None:
    """Raise Unreadable unless the picture can be decoded to its end."""
    with _image(path) as image:
        # A JPEG is then decoded at an eighth of its size, which is much quicker.
        image.draft(None, (1, 1))
        image.load()


@contextmanager
def _image(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps a plain TIFF into memory, and scrambles it if it is turned.
        with path.open("rb") as file, opened(file) as image:
            yield image
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror or 'cannot be opened'}") from None
    except BadPicture as error:
        raise Unreadable(f"{path}: {error}") from None


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield every frame. A damaged file raises Unreadable after the frames that it could give."""
    with _video(path) as (container, stream):
        frame = None
        damaged: list[float] = []
        for frame in _decoded(container, stream, damaged):
            yield frame
        if frame is None:
            raise Unreadable(f"{path}: no frame could be decoded")
        step = frame.time / frame.number if frame.number else 1
        promised = _promised_seconds(container, stream)
        if frame.time + max(4 * step, float(frame.decoded.duration * stream.time_base) + step) < promised:
            raise Unreadable(f"{path}: cut short at {frame.time:.1f} s of {promised:.1f} s")
        if damaged:
            raise Unreadable(f"{path}: damaged or cut short near {damaged[0]:.1f} s")


def frame_at(path: Path, stamp: float) -> Image.Image:
    """Return the frame at this time in the file, by seeking, or else by decoding from the start."""
    for seek in (True, False):
        with _video(path) as (container, stream):
            if seek and stream.start_time is None:
                continue
            if seek:
                container.seek(int(stamp / stream.time_base), stream=stream)
            frames = _decoded(container, stream, [])
            nearest = next((frame for frame in frames if frame.stamp > stamp - 1e-3), None)
            # Some containers seek only roughly, and land past the frame.
            if nearest and nearest.stamp < stamp + 1e-3:
                return nearest.image()
    raise Unreadable(f"{path}: there is no frame at {stamp} s")


@contextmanager
def _video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Open a video, and yield PyAV's container and its best video stream."""
    av = needed("av", "video")
    try:
        # A playlist that poses as a video must not make us fetch anything.
        options = {"protocol_whitelist": "file" if is_local(path) else "none"}
        # Before version 19, a title that is not UTF-8 stops a video from opening unless we say otherwise.
        lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
        with (
            nullcontext(str(path.resolve())) if is_local(path) else path.open("rb") as file,
            av.open(file, options=options, **lenient) as container,
        ):
            if (stream := container.streams.best("video")) is None:
                raise Unreadable(f"{path}: there is no video in it")
            yield container, stream
    except av.FFmpegError as error:
        raise Unreadable(f"{path}: not a readable video ({error.strerror})") from None


def _decoded(container: Any, stream: Any, damaged: list[float]) -> Iterator[Frame]:
    """Yield the frames. Packets that cannot be decoded are passed over, and their times added to `damaged`."""
    errors = needed("av", "video").FFmpegError
    number, first, stamp = 0, None, 0.0
    for packet in container.demux(stream):
        try:
            frames, whole = packet.decode(), not packet.is_corrupt
        except errors:
            frames, whole = [], False
        if not whole:
            damaged.append(stamp - (first or 0))
        for frame in frames:
            stamp = number / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            first = stamp if first is None else first
            yield Frame(number, stamp, round(stamp - first, 6), frame)
            number += 1


def _promised_seconds(container: Any, stream: Any) -> float:
    """Return how long the header says that the video is. The container's own length may be that of its sound."""
    if container.format.name == "avi" and stream.frames:
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * stream.time_base)
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return int(clock[1]) * 3_600 + int(clock[2]) * 60 + float(clock[3]) - start
    return (container.duration or 0) / 1e6 - start if len(container.streams) == 1 else 0
