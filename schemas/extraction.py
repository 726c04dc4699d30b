"""Defaults of feature extraction, kept apart from its heavy imports."""

from urllib.parse import urlsplit

from .errors import LabelsieveError

SENSOR_FEATURES = FULL, STATISTICS = "full", "statistics"
IMAGE_MODEL = "facebook/dinov2-small"
PRECISIONS = ("float32", "bfloat16", "float16")
PREVIEW_PORT = 8377
PREVIEW_URL = f"http://127.0.0.1:{PREVIEW_PORT}"


def checked_preview_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and not (parts.query or parts.fragment)
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise LabelsieveError(f"the preview URL must look like {PREVIEW_URL} (got {url!r:.80})")
    return url.rstrip("/")
