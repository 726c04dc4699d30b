"""A frame's neighbours as a strip of numbered thumbnails."""

import re
from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np

from ...schemas.records import LabelRequest, StretchFrame

_INLINE = re.compile(r"data:image/(jpeg|png);base64,[\w+/=]+", re.ASCII)
_GRID = "display:grid;grid-template-columns:repeat(auto-fill,minmax(104px,1fr));gap:4px;font-size:12px"
_THUMBNAIL = "display:block;width:100%;height:72px;margin:0"


def frames_of(request: LabelRequest) -> list[StretchFrame]:
    """Return the frames of the request's stretch, or none if the picked frame has no neighbour."""
    stretch = request.get("stretch")
    frames = stretch.get("frames", []) if stretch else []
    return frames if len(frames) > 1 and request["time"] is not None else []


def strip_data(request: LabelRequest, address_of: Callable[[str], str | None]) -> dict[str, Any]:
    """Return the task's data: the strip, and what turns the numbers of its frames into times.

    `address_of` gives the address at which a browser finds a `uri`, if there is one.
    """
    if not (frames := frames_of(request)):
        return {}
    times = [frame["time"] for frame in frames]
    picked = int(np.abs(np.array(times) - (request["time"] or 0)).argmin()) + 1
    return {"strip": _html(frames, picked, address_of), "frame_times": times, "picked_frame": picked}


def _html(frames: list[StretchFrame], picked: int, address_of: Callable[[str], str | None]) -> str:
    cells = []
    for number, frame in enumerate(frames, 1):
        when = "this frame" if number == picked else f"{frame['time'] - frames[picked - 1]['time']:+.4g} s"
        border = "#e8590c" if number == picked else "transparent"
        thumbnail = _thumbnail(frame["uri"], address_of)
        cells.append(f'<div style="border:2px solid {border}">{thumbnail}<b>{number}</b> · {when}</div>')
    return f'<div style="{_GRID}">{"".join(cells)}</div>'


def _thumbnail(uri: str, address_of: Callable[[str], str | None]) -> str:
    if _INLINE.fullmatch(uri):
        # Label Studio strips a `data:` URI from an `img`, but not from a style.
        return f'<div style="{_THUMBNAIL};background:url({uri}) center/contain no-repeat"></div>'
    if address := address_of(uri):
        return f'<img src="{escape(address)}" style="{_THUMBNAIL};object-fit:contain">'
    return f'<div style="{_THUMBNAIL};opacity:0.6">No picture</div>'
