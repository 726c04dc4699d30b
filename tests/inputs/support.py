"""A real preview server."""

import io
import re
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
from PIL import Image

from labelsieve.schemas.extraction import PREVIEW_URL
from tests.support.command import COMMAND


@contextmanager
def previews(*folders):
    """Runs `labelsieve preview` on a free port, and gives a function that fetches a sample's uri or a path."""
    with subprocess.Popen([*COMMAND, "preview", *folders, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            base = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            yield lambda uri: httpx.get(base + uri.removeprefix(PREVIEW_URL), trust_env=False, timeout=60)
        finally:
            server.terminate()
    assert server.returncode == 0


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB")).astype(int)
