"""Makes the message for a frame, and fits its picture to what the topic and the job take."""

import io
from contextlib import suppress
from typing import Any

from PIL import Image

from ..features.video.pictures import BadPicture, as_image, is_deep, opened, orientation_of, upright_rgb
from ..schemas import limits
from ..schemas.codecs.samples import json_of
from ..schemas.errors import LabelsieveError

_JPEG_QUALITY = 92
_FITTED_QUALITY = 85
_SCENE_SIDE = 1_280
"""More than a model or an annotator is shown of a whole picture. One with boxes keeps all the detail that fits."""
_SMALLEST_SIDE = 256


def frame_message(fields: dict[str, Any], image: Any, most_bytes: int) -> bytes:
    """Return the JSON for a frame's `fields`, with its picture or uri.

    A frame's id may follow its pixels, so an encoded picture is changed only if it could not be handled as it is.
    """
    if isinstance(image, str):
        return json_of(fields | {"uri": image})
    content = image if isinstance(image, bytes) else _jpeg(_as_shown(as_image(image)), _JPEG_QUALITY)
    message = json_of(fields | {"image": content})
    if len(message) <= most_bytes and _pixels_in(content) <= limits.PICTURE_PIXELS:
        return message
    with opened(io.BytesIO(content)) as stored:
        picture = upright_rgb(stored)
    return _fitted(fields, picture, most_bytes)


def _as_shown(image: Image.Image) -> Image.Image:
    """Return a picture upright and in RGB. One that is upright and 8-bit is converted plainly, so its id stays."""
    return upright_rgb(image) if is_deep(image) or orientation_of(image) != 1 else image.convert("RGB")


def _pixels_in(content: bytes) -> int:
    """Return 0 for a broken picture, which is sent so that the job makes a dead letter of it."""
    with suppress(BadPicture), opened(io.BytesIO(content)) as image:
        return image.width * image.height
    return 0


def _fitted(fields: dict[str, Any], picture: Image.Image, most_bytes: int) -> bytes:
    """Return the message with a picture that is small enough, and with the boxes scaled to it."""
    if fields["boxes"]:
        scale = min(0.99 * (limits.PICTURE_PIXELS / (picture.width * picture.height)) ** 0.5, 1)
    else:
        scale = min(_SCENE_SIDE / max(picture.size), 1)
    while True:
        width, height = (max(round(side * scale), 1) for side in picture.size)
        content = _jpeg(picture.resize((width, height), Image.Resampling.BICUBIC), _FITTED_QUALITY)
        boxes = [_scaled(box, width / picture.width, height / picture.height) for box in fields["boxes"]]
        message = json_of(fields | {"boxes": boxes, "image": content})
        if len(message) <= most_bytes:
            return message
        if max(width, height) < _SMALLEST_SIDE:
            raise LabelsieveError(f"the frame's boxes and names leave no room for its picture in {most_bytes:,} bytes")
        scale *= 0.9 * (most_bytes / len(message)) ** 0.5


def _scaled(box: list[Any], across: float, down: float) -> list[Any]:
    try:
        x, y, width, height = map(float, box[:4])
    except (TypeError, ValueError):
        raise LabelsieveError(f"a box must start with x, y, width and height (got {box!r:.80})") from None
    return [x * across, y * down, width * across, height * down, *box[4:]]


def _jpeg(picture: Image.Image, quality: int) -> bytes:
    picture.save(content := io.BytesIO(), "JPEG", quality=quality)
    return content.getvalue()
