"""Draws a frame, a clip or an object for annotators, and gives the `uri` that shows it."""

import base64
import io
import math
from collections.abc import Sequence
from typing import TypeVar

from PIL import Image, ImageDraw, ImageOps

Corners = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

_CLIP_PICTURES = 4
_SERVED_SIDE = 1_280
_INLINE_SIDE = 480
_SMALLEST_SIDE = 256
_Item = TypeVar("_Item")


def frame_picture(images: Sequence[Image.Image], box: Corners | None, side: int = _SERVED_SIDE) -> bytes:
    """Return a JPEG of about `side` pixels: up to four frames of a clip, or the first with a box around an object."""
    images = images[:1] if box else _spaced(images)
    across = math.ceil(math.sqrt(len(images)))
    fitted = max(min(side // across, max(images[0].size)), _SMALLEST_SIDE // across)
    tiles = [ImageOps.contain(image, (fitted, fitted)) for image in images]
    width, height = tiles[0].size
    picture = Image.new("RGB", (across * width, math.ceil(len(tiles) / across) * height))
    for place, tile in enumerate(tiles):
        picture.paste(tile, (place % across * width, place // across * height))
    if box:
        _draw_box(picture, [corner * width / images[0].width for corner in box])
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=80)
    return content.getvalue()


def _draw_box(picture: Image.Image, corners: Sequence[float]) -> None:
    left, top, right, bottom = corners
    width, height = picture.size
    # Yellow within black shows on any background.
    for colour, margin, line in (("black", 4, 5), ("yellow", 3, 3)):
        outline = max(left - margin, 0), max(top - margin, 0), min(right + margin, width), min(bottom + margin, height)
        ImageDraw.Draw(picture).rectangle(outline, outline=colour, width=line)


def inline_uri(images: Sequence[Image.Image], box: Corners | None) -> str:
    """Return an address that holds a small picture itself, and so needs no server."""
    return f"data:image/jpeg;base64,{base64.b64encode(frame_picture(images, box, _INLINE_SIDE)).decode()}"


def served_uri(base: str, tag: str, stamps: Sequence[float], box: Corners | None) -> str:
    """Return the address at which the server at `base` shows the frames at these times of the file with this tag."""
    moments = "_".join(f"{stamp:.4f}" for stamp in (stamps[:1] if box else _spaced(stamps)))
    corners = "/" + "_".join(map(str, box)) if box else ""
    return f"{base}/frame/{tag}/{moments}{corners}.jpg"


def _spaced(items: Sequence[_Item]) -> list[_Item]:
    """Return as many evenly spaced items as a clip's picture shows."""
    count = min(len(items), _CLIP_PICTURES)
    return [items[place * len(items) // count] for place in range(count)]
