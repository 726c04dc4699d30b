"""Defaults of feature extraction, and the names that it gives to extractors and windows.

They stand apart from `features/`, whose imports are heavy.
"""

import re
from urllib.parse import urlsplit

from .errors import LabelsieveError
from .tasks import TaskKey

FULL, STATISTICS = "full", "statistics"
MOST_OVERLAP = 1_000
"""How many windows may hold the same reading."""
HOLD_SECONDS = 3_600
MOST_HELD_WINDOWS = 100_000
"""How many windows one reading may fill under `on_change`."""
FIRST_DATE = 1e8
"""In 1973. Smaller times count from the start of a recording, or of a device."""
SCENE, OBJECT = "scene", "object"
IMAGE_MODEL = "facebook/dinov2-small"
PRECISIONS = ("float32", "bfloat16", "float16")
PREVIEW_PORT = 8377
PREVIEW_URL = f"http://127.0.0.1:{PREVIEW_PORT}"
_IMAGE_EXTRACTOR = re.compile(r".+-[0-9a-f]{8}(-mean)?(-clip\d+)?")
"""The name of our own features of pictures: a model's name and a hash, as in `dinov2-small-1a2b3c4d`."""
_SENSOR_EXTRACTOR = re.compile(r"sensor-(\d+(?:\.\d+)?(?:e-\d+)?)s-\d+ch-")
"""The window's seconds in a name that starts like `sensor-0.5s-3ch-`."""
WINDOW_TAG = r"-(?P<tag>[0-9a-f]{8})-(?:at-)?-?\d+$"
"""The tag in a window's id, as a pattern for Arrow."""
_WINDOW_ID = re.compile(r"(?P<source>.*)-(?P<tag>[0-9a-f]{8})-(?P<burst>at-)?(?P<number>-?\d+)", re.DOTALL)
"""`pump-1a2b3c4d-12`, or `pump-1a2b3c4d-at-12` for a burst."""


def window_id_parts(sample_id: str) -> re.Match[str] | None:
    """Return the `source`, `tag`, `burst` and `number` in the id of one of our own windows, or None."""
    return _WINDOW_ID.fullmatch(sample_id)


def window_tag(sample_id: str) -> str:
    """Return what the ids of all windows share that have one length and hop, and are of one clock or recording."""
    parts = window_id_parts(sample_id)
    return parts["tag"] if parts else ""


def window_seconds(extractor: str | None) -> float:
    """Return how long a sample of this extractor lasts, if it is one of our own windows, and otherwise 0."""
    match = _SENSOR_EXTRACTOR.match(extractor or "")
    return float(match[1]) if match else 0


def window_for(step: float) -> float:
    """Return a round length of window, in seconds, that holds about ten readings which are `step` seconds apart."""
    return float(f"{10 * step:.2g}")


def embeds_pictures(task: TaskKey) -> bool:
    """Whether these are our own features of frames. An id then names its pixels, but machines round differently."""
    return task.task in (SCENE, OBJECT) and bool(_IMAGE_EXTRACTOR.fullmatch(task.extractor))


def checked_preview_url(url: str) -> str:
    """Return the preview server's address without a last slash, or raise LabelsieveError."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and not (parts.query or parts.fragment)
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise LabelsieveError(f"the preview URL must look like {PREVIEW_URL} (got {url!r:.80})")
    return url.rstrip("/")
