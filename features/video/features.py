"""The public `VideoFeatures`: from frames and their boxes to samples, for Python, files and the job alike."""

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
    """Makes samples of frames, and of the objects in them, with a pretrained model. It needs the `video` extra.

    Give frames to `add` for samples, or to `embed` for bare vectors.

    Args:
        model: A name on Hugging Face, or a folder. It needs safetensors weights.
        device: PyTorch's device. By default "cuda" if there is one, and else "cpu".
        precision: "float32", "bfloat16" or "float16". By default the quickest that the device has.
        extractor: A name for the features, in place of the one that the weights give. "" leaves them unnamed.
        every: Seconds. If given, dated frames of a source share an id within each interval of this length, so that
            the job takes only the first.

    Attributes:
        extractor: The name that the samples carry for their features.
        batch_size: How many pictures are best embedded together.
        empty_boxes: How many boxes were left out for having no area within their frame.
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
        self.extractor = self._encoder.name if extractor is None else extractor
        self._tracks: dict[str, dict[str, str]] = {}
        """By source and then by track, the id of the object in the last frame."""
        self.empty_boxes = 0

    def embed(self, images: Sequence[Any]) -> Floats:
        """Return the (images, features) float32 embeddings.

        Args:
            images: Pillow images, (height, width, 3) arrays of RGB bytes, or (height, width) arrays of grey values.
                They may differ in size.
        """
        if not len(images):
            raise LabelsieveError("there are no images to embed")
        return self._encoder.embed([self._encoder.shrunk(upright_rgb(as_image(image))) for image in images])

    def add(
        self,
        frame: Any,
        *,
        source: str = "camera",
        time: float | None = None,
        boxes: Sequence[Sequence[Any]] = (),
        label: str | None = None,
    ) -> pa.Table:
        """Return a `scene` sample of the frame, and an `object` sample of each box.

        Args:
            frame: A Pillow image, a (height, width, 3) array of RGB bytes, or a (height, width) array of grey values.
            source: The camera that it is from.
            time: Its time in seconds. Seconds since 1970 count as a date.
            boxes: Each a `Box`, or its fields: (x, y, width, height) in pixels, then perhaps a label and a track.
            label: The scene's class, if that is known.

        Returns:
            A table with the scene's row first, ready for `Publisher.publish` or `Sieve.ask`. Each object's `parent` is
            the scene, and each `uri` holds a small picture.
        """
        return self.samples(self.prepare_frame(upright_rgb(as_image(frame)), source, time, boxes, label))

    def name_on_clock(self, source: str, time: float | None) -> str | None:
        """Return the id that a source's frames share within `every` seconds, or None without that or a date."""
        if not (self._every and time and time >= FIRST_DATE):
            return None
        return f"{source}-{self._every:g}s-{math.floor(round(time / self._every, 6))}"

    def prepare_frame(
        self, image: Image.Image, source: str, time: float | None, boxes: Sequence[Sequence[Any]], label: str | None
    ) -> list[Pending]:
        """Do the first half of `add` for an upright RGB image, so that `samples` can embed many frames together."""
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
        """Return the scene, from one frame or a clip's, and then the objects of its first frame, for `samples`.

        `scene` has its `id`, `source`, `time` and `label`. `uri_of` gives the address of a box, or of None the scene's.
        """
        shrunk = self._encoder.shrunk
        pending = [Pending(scene | {"task": SCENE, "uri": uri_of(None)}, list(map(shrunk, images)))]
        earlier_tracks, tracks = self._tracks.pop(scene["source"], {}), {}
        for number, box in enumerate(boxes, 1):
            if (corners := _corners(box, images[0].size)) is None:
                self.empty_boxes += 1
                continue
            # Named for its place, so that a run with other detections gives no old id to a new object.
            name = f"{scene['id']}-{'_'.join(map(str, corners))}"
            if any(other.sample["id"] == name for other in pending):
                name += f"-{number}"
            sample = {"id": name, "task": OBJECT, "parent": scene["id"], "label": box.label, "uri": uri_of(corners)}
            if box.track is not None:
                tracks[box.track] = name
                sample["links"] = [earlier_tracks[box.track]] if box.track in earlier_tracks else None
            pending.append(Pending(scene | sample, [shrunk(images[0].crop(corners))]))
        if tracks:
            self._tracks[scene["source"]] = tracks
        return pending

    def samples(self, pending: Sequence[Pending]) -> pa.Table:
        """Embed the pictures of prepared samples, and return those samples with their features."""
        counts = np.array([len(prepared.pictures) for prepared in pending])
        vectors = self._encoder.embed([picture for prepared in pending for picture in prepared.pictures])
        means = np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]
        rows = [prepared.sample | {"extractor": self.extractor or None} for prepared in pending]
        table = pa.Table.from_pylist(rows, FRAMES)
        return table.set_column(FRAMES.get_field_index("features"), "features", feature_column(means))


def _corners(box: Box, size: tuple[int, int]) -> Corners | None:
    """Return the part of a box that is within a frame of this size, in whole pixels, or None if it has no area."""
    left, top = max(math.floor(box.x), 0), max(math.floor(box.y), 0)
    right, bottom = min(math.ceil(box.x + box.width), size[0]), min(math.ceil(box.y + box.height), size[1])
    has_area = left < right and top < bottom and box.width > 0 and box.height > 0
    return (left, top, right, bottom) if has_area else None
