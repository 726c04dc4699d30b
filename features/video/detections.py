"""Boxes per frame, from a file in COCO's format."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, NamedTuple

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
)
from pydantic_core import from_json

from ...datasets.storage.text import read_lines
from ...schemas.errors import LabelsieveError
from .media import Medium

_Id = Annotated[str, BeforeValidator(lambda value: str(int(value)) if type(value) in (int, float) else value)]
_QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""By EXIF orientation: whether the upright x runs from the stored bottom, and the upright y from the stored right."""
_SAME_SHAPE = 0.02
"""Allows for the rounding of a resized picture's sides."""


class Box(NamedTuple):
    """An object's place in a frame, for `VideoFeatures.add`.

    Attributes:
        x, y: Its top left corner, in pixels from the top left of the upright frame.
        width, height: Its size, in pixels. Any part outside the frame is cut off.
        label: Its class, if that is known. Do not give a detector's guess.
        track: A tracker's id. Boxes with the same one in consecutive frames of a source are linked.
    """

    x: float
    y: float
    width: float
    height: float
    label: str | None = None
    track: str | None = None


@dataclass
class Boxes:
    """One frame's boxes, and the size of the picture that they were drawn on, if known."""

    size: tuple[float, float] | None = None
    boxes: list[Box] = field(default_factory=list)

    def placed_on(self, size: tuple[int, int], orientation: int) -> list[Box]:
        """Return the boxes on the upright picture of this size, which its file stores in this EXIF orientation.

        Some tools draw on the upright picture and some on the stored one; the shape that they report tells which.
        There are no boxes if they were drawn on a turned picture and the file does not say which way it was turned.
        """
        boxes, (width, height) = self.boxes, self.size or self._likely_size(size, orientation)
        is_turned = (width - height) * (size[0] - size[1]) < 0
        if is_turned:
            if orientation in _QUARTER_TURNS:
                boxes = [_upright(box, width, height, orientation) for box in boxes]
                width, height = height, width
            elif math.isclose(height / width, size[0] / size[1], rel_tol=_SAME_SHAPE):
                return []
        across, down = size[0] / width, size[1] / height
        return [Box(box.x * across, box.y * down, box.width * across, box.height * down, *box[4:]) for box in boxes]

    def _likely_size(self, size: tuple[int, int], orientation: int) -> tuple[float, float]:
        """Return the upright size, unless the boxes fit only the stored one."""

        def fit(width: int, height: int) -> bool:
            return all(box.x + box.width <= width + 1 and box.y + box.height <= height + 1 for box in self.boxes)

        stored = size[1], size[0]
        return stored if orientation in _QUARTER_TURNS and fit(*stored) and not fit(*size) else size


def _upright(box: Box, width: float, height: float, orientation: int) -> Box:
    """Return a box that was drawn on the stored picture, of this width and height, as it lies on the upright one."""
    from_bottom, from_right = _QUARTER_TURNS[orientation]
    x = height - box.y - box.height if from_bottom else box.y
    y = width - box.x - box.width if from_right else box.x
    return Box(x, y, box.height, box.width, *box[4:])


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Named(_Entry):
    id: _Id
    name: _Id = Field("", validation_alias=AliasChoices("file_name", "name"))


class _Image(_Named):
    video_id: _Id | None = None
    frame: int | None = Field(None, validation_alias=AliasChoices("frame_id", "frame_index", "frame"))
    width: float | None = None
    height: float | None = None


class _Annotation(_Entry):
    image_id: _Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    category_id: _Id | None = None
    score: float | None = None
    iscrowd: bool | None = None
    track: _Id | None = Field(
        None, validation_alias=AliasChoices("track_id", "instance_id", AliasPath("attributes", "track_id"))
    )

    def box(self, categories: Mapping[str, str]) -> Box:
        """Return its box. The category is the label only without a score: a detector's guess is no known label."""
        label = categories.get(self.category_id or "", self.category_id) if self.score is None else None
        return Box(*self.bbox, label, None if self.track == "-1" else self.track)


class _Coco(_Entry):
    annotations: list[_Annotation]
    images: list[_Image] = []
    categories: list[_Named] = []
    videos: list[_Named] = []

    def all_images(self) -> list[_Image]:
        """Return the listed images, and one with only an id for each other that an annotation names."""
        unlisted = {annotation.image_id for annotation in self.annotations} - {image.id for image in self.images}
        return [*self.images, *(_Image(id=image_id) for image_id in unlisted)]


class Detections:
    """The boxes of a detections file, matched to the media that they belong to.

    `of[medium][frame number]` holds a frame's boxes, and an image is its own frame 0. `weak`, `crowds` and `unmatched`
    count the boxes that were left out: for a low score, for being around a crowd, or for naming none of the media.
    """

    def __init__(self, path: Path, media: Sequence[Medium], min_score: float) -> None:
        coco = _read(path)
        self.of: dict[Medium, dict[int, Boxes]] = {}
        self.weak = self.crowds = self.unmatched = 0
        self._by_name = _by_name(media)
        self._videos = [medium for medium in media if not medium.is_image]
        self._video_names = {video.id: video.name for video in coco.videos}
        categories = {category.id: category.name for category in coco.categories}
        frames = {image.id: self._place(image) for image in coco.all_images()}
        for annotation in coco.annotations:
            self._add(annotation, frames[annotation.image_id], categories, min_score)
        if coco.annotations and self.unmatched == len(coco.annotations):
            raise LabelsieveError(
                f"{path}: none of its images is among the files given; "
                "each needs a file_name that names an image, or a video and a frame_id"
            )

    def _add(
        self, annotation: _Annotation, frame: Boxes | None, categories: Mapping[str, str], min_score: float
    ) -> None:
        """Add an annotation's box to its frame, or count why it is left out."""
        if frame is None:
            self.unmatched += 1
        elif annotation.iscrowd:
            self.crowds += 1
        elif annotation.score is not None and annotation.score < min_score:
            self.weak += 1
        else:
            frame.boxes.append(annotation.box(categories))

    def _place(self, image: _Image) -> Boxes | None:
        """Return where the boxes of one of COCO's images go, or None if it is no image or frame of the media."""
        medium = self._find(image.name or image.id)
        if medium is None:
            medium = self._video_of(image)
            number = _frame_number(image, PureWindowsPath(image.name).stem)
        else:
            # Digits in the name of a whole video are no frame's number.
            number = 0 if medium.is_image else _frame_number(image, "")
        if medium is None or number is None:
            return None
        size = (image.width, image.height) if image.width and image.height else None
        return self.of.setdefault(medium, {}).setdefault(number, Boxes(size))

    def _video_of(self, image: _Image) -> Medium | None:
        """Return the video that `video_id` names, or a name such as walk/12.jpg or walk_12.jpg, or the only one."""
        if name := self._video_names.get(image.video_id or ""):
            return self._find(name)
        path = PureWindowsPath(image.name)
        for name in (re.sub(r"[\W_]*(frame)?[\W_]*\d+$", "", path.stem), path.parent.name, image.video_id or ""):
            if (medium := self._find(name)) and not medium.is_image:
                return medium
        return self._videos[0] if len(self._videos) == 1 else None

    def _find(self, name: str) -> Medium | None:
        """Return the one file that has this name, or the longest end of it that only one has."""
        parts = PureWindowsPath(name.casefold()).parts
        for start in range(len(parts)):
            matches = self._by_name.get("/".join(parts[start:]), ())
            if len(matches) == 1:
                return next(iter(matches))
        return None


def _frame_number(image: _Image, frame_name: str) -> int | None:
    """Return the frame that an image states, or else the last number in the frame's name, or else its id."""
    if image.frame is not None:
        return image.frame
    if numbers := re.findall(r"\d+", frame_name):
        return int(numbers[-1])
    return int(image.id) if image.id.isdecimal() else None


def _by_name(media: Sequence[Medium]) -> dict[str, set[Medium]]:
    """Return the files by each name that may mean them: the ends of the path, the stem, and that stem as a number."""
    names = defaultdict(set)
    for medium in media:
        parts = [part.casefold() for part in medium.path.absolute().parts]
        stem = medium.path.stem.casefold()
        number = [str(int(stem))] if medium.is_image and stem.isdecimal() else []
        for name in (*("/".join(parts[-depth:]) for depth in range(1, 5)), stem, *number):
            names[name].add(medium)
    return names


def _read(path: Path) -> _Coco:
    try:
        content: Any = from_json("".join(read_lines(path)))
        return _Coco.model_validate({"annotations": content} if isinstance(content, list) else content)
    except ValidationError as error:
        first = error.errors()[0]
        raise LabelsieveError(
            f"{path}: not in COCO's format: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    except (ValueError, OverflowError) as error:
        raise LabelsieveError(f"{path}: not valid JSON: {error}") from None
