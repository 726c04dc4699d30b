"""From frames and their boxes to samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from xxhash import xxh3_64_hexdigest

from ...schemas.arrays import Floats
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import FIRST_DATE, IMAGE_MODEL, OBJECT, SCENE
from ...schemas.samples import SCHEMA, feature_column
from ..previews.frames import Corners, inline_uri
from .detections import Box
from .encoder import Encoder, Picture
from .pictures import as_image, upright_rgb

FRAMES = pa.schema(
    [field for field in SCHEMA if field.name not in ("text", "probabilities", "feature_names", "categories")]
)


@dataclass(frozen=True, eq=False)
class Pending:
    """A sample without its features, and the pictures whose mean embedding they will be."""

    sample: dict[str, Any]
    pictures: list[Picture]


class VideoFeatures:
    """Embeds frames with a pretrained model: a name on Hugging Face, or a folder. It needs the `video` extra.

    `precision` is by default the quickest that the device has.
    `extractor` names the features in place of the model, and "" leaves them unnamed.
    With `every`, a frame whose time is a date is named for the stretch of that many seconds in which it falls.
    """

    def __init__(
        self,
        model: str | Path = IMAGE_MODEL,
        *,
        device: str | None = None,
        precision: str | None = None,
        extractor: str | None = None,
        every: float = 0,
    ) -> None:
        self._every = every
        self._encoder = Encoder(model, device, precision)
        self.batch_size = self._encoder.batch_size
        """Pictures that are best embedded together."""
        self.extractor = self._encoder.name if extractor is None else extractor
        self._tracks: dict[str, dict[str, str]] = {}
        self.empty_boxes = 0
        """Boxes left out for having no area within their frame."""

    def embed(self, images: Sequence[Any]) -> Floats:
        """(images, width) for Pillow images, (height, width, 3) arrays of RGB bytes, or arrays of grey values."""
        if not len(images):
            raise LabelsieveError("there are no images to embed")
        return self._encoder.embed([self._encoder.shrunk(upright_rgb(as_image(each))) for each in images])

    def add(
        self,
        frame: Any,
        *,
        source: str = "camera",
        time: float | None = None,
        boxes: Sequence[Sequence[Any]] = (),
        label: str | None = None,
    ) -> pa.Table:
        """A `scene` sample and an `object` sample for each box, ready for `Publisher.publish` or `Sieve.ask`.

        A box is (x, y, width, height) in pixels, then perhaps a label and a track. Each `uri` holds a small picture.
        """
        return self.samples(self.prepare_frame(upright_rgb(as_image(frame)), source, time, boxes, label))

    def name_on_clock(self, source: str, time: float | None) -> str | None:
        """The id that all frames of a stretch share, so that it matters not which of them is met first."""
        if not (self._every and time and time >= FIRST_DATE):
            return None
        return f"{source}-{self._every:g}s-{math.floor(round(time / self._every, 6))}"

    def prepare_frame(
        self, image: Image.Image, source: str, time: float | None, boxes: Sequence[Sequence[Any]], label: str | None
    ) -> list[Pending]:
        name = self.name_on_clock(source, time)
        name = name or f"{source}-{xxh3_64_hexdigest(image.tobytes() + repr(time).encode())[:12]}"
        scene = {"id": name, "source": source, "time": time, "label": label}
        return self.prepare(scene, [image], [Box(*box) for box in boxes], lambda corners: inline_uri([image], corners))

    def prepare(
        self,
        scene: dict[str, Any],
        images: Sequence[Image.Image],
        boxes: Sequence[Box],
        uri_of: Callable[[Corners | None], str],
    ) -> list[Pending]:
        """The scene, from one frame or a clip's, and then the objects of its first frame."""
        shrunk = self._encoder.shrunk
        found = [Pending(scene | {"task": SCENE, "uri": uri_of(None)}, list(map(shrunk, images)))]
        earlier, tracks = self._tracks.pop(scene["source"], {}), {}
        for number, box in enumerate(boxes, 1):
            if (corners := _corners(box, images[0].size)) is None:
                self.empty_boxes += 1
                continue
            # Named for its place, so that a run with other detections gives no old id to a new object.
            name = f"{scene['id']}-{'_'.join(map(str, corners))}"
            if any(each.sample["id"] == name for each in found):
                name += f"-{number}"
            sample = {"id": name, "task": OBJECT, "parent": scene["id"], "label": box.label, "uri": uri_of(corners)}
            if box.track is not None:
                tracks[box.track] = name
                sample["links"] = [earlier[box.track]] if box.track in earlier else None
            found.append(Pending(scene | sample, [shrunk(images[0].crop(corners))]))
        if tracks:
            self._tracks[scene["source"]] = tracks
        return found

    def samples(self, pending: Sequence[Pending]) -> pa.Table:
        counts = np.array([len(each.pictures) for each in pending])
        vectors = self._encoder.embed([picture for each in pending for picture in each.pictures])
        means = np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]
        table = pa.Table.from_pylist([each.sample | {"extractor": self.extractor or None} for each in pending], FRAMES)
        return table.set_column(FRAMES.get_field_index("features"), "features", feature_column(means))


def _corners(box: Box, size: tuple[int, int]) -> Corners | None:
    left, top = max(math.floor(box.x), 0), max(math.floor(box.y), 0)
    right, bottom = min(math.ceil(box.x + box.width), size[0]), min(math.ceil(box.y + box.height), size[1])
    return (left, top, right, bottom) if left < right and top < bottom and box.width > 0 < box.height else None
