"""From videos and images to a dataset folder of scenes and objects."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
from PIL import Image

from ...datasets.output.dataset import check_replaceable, write_dataset
from ...datasets.storage.paths import is_local
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import IMAGE_MODEL, PREVIEW_URL, checked_preview_url
from ..previews.frames import inline_uri, served_uri
from .detections import Box, Boxes, Detections
from .features import Pending, VideoFeatures
from .folder_labels import folder_labels
from .media import Frame, Medium, Unreadable, find_media, read_frames, read_oriented_image, tag_of

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class VideoPlan:
    """The flags of `labelsieve features video`."""

    every: float | None = None
    clip_frames: int = 1
    fps: float | None = None
    detections: Path | None = None
    min_score: float = 0.5
    folder_labels: bool = False
    model: str = IMAGE_MODEL
    device: str | None = None
    preview_url: str = PREVIEW_URL
    inline: bool = False
    extractor: str | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        for name, value in (("every", self.every), ("fps", self.fps)):
            if value is not None and not 1e-6 <= value < math.inf:
                raise LabelsieveError(f"{name}: must be a positive number (got {value})")
        if self.detections and self.clip_frames > 1:
            raise LabelsieveError("detections are boxes in single frames, so they do not go with --clip-frames")


@dataclass
class VideoSummary:
    """What went into a dataset of frames. `width` is the number of features, and `tasks` counts the samples of each."""

    files: int
    bad_files: int = 0
    width: int = 0
    tasks: Counter[str] = field(default_factory=Counter)
    classes: Counter[str] = field(default_factory=Counter)
    """The scenes of each class that folders gave."""
    left_out: Counter[str] = field(default_factory=Counter)


def make_video_dataset(
    paths: Sequence[Path], folder: Path, plan: VideoPlan, show: Callable[[str], None] = lambda _: None
) -> VideoSummary:
    """Write the samples of videos, images and folders of them to a dataset folder.

    A file that cannot be read is logged, and the others go on. The readable part of a damaged one is kept.
    """
    check_replaceable(folder)
    media = find_media(paths)
    if not media:
        raise LabelsieveError(f"there is no video or image in {', '.join(map(str, paths))}")
    labels = folder_labels(paths, [medium.path for medium in media]) if plan.folder_labels else []
    extraction = _Extraction(media, dict(zip(media, labels, strict=False)), folder, plan, show)
    write_dataset(folder, extraction.tables(), {"kind": "video", "model": plan.model, "media": extraction.files})
    return extraction.summary


class _Extraction:
    """Decodes and embeds the files in turn, and fills in the summary as it goes."""

    def __init__(
        self,
        media: list[Medium],
        labels: Mapping[Medium, str],
        folder: Path,
        plan: VideoPlan,
        show: Callable[[str], None],
    ) -> None:
        self._media = media
        self._labels = labels
        self._folder = folder.resolve()
        self._plan = plan
        self._show = show
        self._preview_url = checked_preview_url(plan.preview_url)
        self._boxes: dict[Medium, dict[int, Boxes]] = {}
        self._images_seen: Counter[str] = Counter()
        self.files: dict[str, str] = {}
        """Each file's path by its tag, for the preview server."""
        self.summary = VideoSummary(len(media))
        if plan.detections:
            detections = Detections(plan.detections, media, plan.min_score)
            self._boxes = detections.of
            self.summary.left_out[f"boxes that score under {plan.min_score:g}"] = detections.weak
            self.summary.left_out["boxes around crowds"] = detections.crowds
            self.summary.left_out["boxes of files that were not given"] = detections.unmatched
        show(f"Loading {plan.model}")
        self._features = VideoFeatures(
            plan.model, device=plan.device, precision=plan.precision, extractor=plan.extractor
        )
        if plan.clip_frames > 1 and plan.extractor is None:
            self._features.extractor += f"-clip{plan.clip_frames}"

    def tables(self) -> Iterator[pa.Table]:
        """Yield the samples a batch at a time. Raise an error if there is none."""
        pending: list[Pending] = []
        for number, medium in enumerate(self._media, 1):
            try:
                for samples in self._samples_of(medium):
                    pending += samples
                    if len(pending) >= self._features.batch_size:
                        yield self._embedded(pending)
                        pending = []
                        self._show(f"Made {self.summary.tasks.total():,} samples (file {number} of {len(self._media)})")
            except Unreadable as error:
                _LOG.warning(str(error))
                self.summary.bad_files += 1
        if pending:
            yield self._embedded(pending)
        self.summary.left_out["boxes with no area in their frame"] = self._features.empty_boxes
        if not self.summary.tasks:
            raise LabelsieveError("no frame could be read from any file")

    def _embedded(self, pending: list[Pending]) -> pa.Table:
        table = self._features.samples(pending)
        self.summary.tasks.update(table["task"].to_pylist())
        self.summary.width = len(table["features"][0])
        if self._plan.detections:
            return table
        table = table.drop_columns(["parent", "links"])
        return table if self._plan.folder_labels else table.drop_columns("label")

    def _samples_of(self, medium: Medium) -> Iterator[list[Pending]]:
        """Yield each scene of a file, together with its objects."""
        tag = self._register(medium.path)
        name, boxes = f"{medium.name}-{tag[:8]}", self._boxes.get(medium, {})
        if medium.is_image:
            yield self._samples_of_image(medium, tag, name, boxes.get(0))
        else:
            yield from self._samples_of_video(medium, tag, name, boxes)

    def _register(self, path: Path) -> str:
        """Note where the preview server will find a file, and return its tag."""
        try:
            tag = tag_of(path)
        except OSError as error:
            raise Unreadable(f"{path}: {error.strerror or 'cannot be opened'}") from None
        absolute = path.resolve()
        if is_local(absolute) and is_local(self._folder):
            # Relative, so that the dataset and its footage can move together.
            self.files[tag] = os.path.relpath(absolute, self._folder)
        else:
            self.files[tag] = str(absolute)
        return tag

    def _samples_of_image(self, medium: Medium, tag: str, name: str, boxes: Boxes | None) -> list[Pending]:
        """Return an image's samples. With `fps`, the images of a folder count as the frames of one video."""
        number = self._images_seen[medium.group]
        self._images_seen[medium.group] += 1
        time = number / self._plan.fps if self._plan.fps else None
        image, orientation = read_oriented_image(medium.path)
        return self._prepared(medium, tag, name, time, [0], [image], self._placed(boxes, image, orientation))

    def _samples_of_video(
        self, medium: Medium, tag: str, name: str, boxes: Mapping[int, Boxes]
    ) -> Iterator[list[Pending]]:
        """Yield the samples of each frame or clip that is taken. `boxes` are by frame number."""
        last_taken = -1
        for frames in _clips(read_frames(medium.path), self._plan, boxes):
            first, stamps = frames[0], [frame.stamp for frame in frames]
            images = [frame.image() for frame in frames]
            placed = self._placed(boxes.get(first.number), images[0], first.orientation)
            yield self._prepared(medium, tag, f"{name}-{first.number}", first.time, stamps, images, placed)
            last_taken = first.number
        beyond = sum(len(of_frame.boxes) for number, of_frame in boxes.items() if number > last_taken)
        if beyond and not self._plan.every:
            self.summary.left_out["boxes past the end of their video"] += beyond

    def _placed(self, boxes: Boxes | None, image: Image.Image, orientation: int) -> list[Box]:
        """Return the boxes on the upright image, and count those that cannot be placed."""
        if boxes is None:
            return []
        placed = boxes.placed_on(image.size, orientation)
        self.summary.left_out["boxes drawn on a turned copy of their picture"] += len(boxes.boxes) - len(placed)
        return placed

    def _prepared(
        self,
        medium: Medium,
        tag: str,
        name: str,
        time: float | None,
        stamps: Sequence[float],
        images: Sequence[Image.Image],
        boxes: Sequence[Box],
    ) -> list[Pending]:
        """Return a scene and its objects, ready to be embedded. `stamps` are the times of the images in their file."""
        if label := self._labels.get(medium):
            self.summary.classes[label] += 1
        scene = {"id": name, "source": medium.group if medium.is_image else medium.name, "time": time, "label": label}
        uri_of = (
            partial(inline_uri, images) if self._plan.inline else partial(served_uri, self._preview_url, tag, stamps)
        )
        return self._features.prepare(scene, images, boxes, uri_of)


def _clips(frames: Iterator[Frame], plan: VideoPlan, listed: Mapping[int, Boxes]) -> Iterator[list[Frame]]:
    """Yield up to `clip_frames` evenly spaced frames of each `every` seconds."""
    clip: list[Frame] = []
    clip_number = -1
    try:
        for interval, frame in _first_of_each_interval(frames, plan, listed):
            if clip and interval // plan.clip_frames > clip_number:
                yield clip
                clip = []
            clip.append(frame)
            clip_number = interval // plan.clip_frames
    except Unreadable:
        if clip:
            yield clip
        raise
    if clip:
        yield clip


def _first_of_each_interval(
    frames: Iterator[Frame], plan: VideoPlan, listed: Mapping[int, Boxes]
) -> Iterator[tuple[int, Frame]]:
    """Yield the frames to take, each with the number of its interval, of which a clip has `clip_frames`.

    If detections have `listed` frames, only those are taken, and without `every` all of them.
    """
    seconds = (plan.every or 1) / plan.clip_frames
    last_interval = -1
    for frame in frames:
        if listed and frame.number not in listed:
            continue
        interval = frame.number if listed and not plan.every else math.floor(frame.time / seconds + 1e-3)
        if interval > last_interval:
            last_interval = interval
            yield interval, frame
