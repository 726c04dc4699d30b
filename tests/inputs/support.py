"""A real preview server, and the means to test files that are read in several chunks."""

import io
import re
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from PIL import Image

from labelsieve.schemas.extraction import PREVIEW_URL
from tests.support.command import COMMAND

PAST_A_CHUNK = 25_000
"""More rows than the readers take at a time."""
usual_chunks = pytest.mark.parametrize("several_chunks", [None], ids=["usual_chunks"])
"""Exempts a test from its module's fixture `several_chunks`."""


def padded(json_lines, a_chunk):
    """The lines with so many spaces that about `a_chunk` of them fill the 2 MiB that are read at a time."""
    return [line.ljust(2 * 2**20 // a_chunk) for line in json_lines]


def shrink_chunks(monkeypatch, rows):
    """Has files read so many rows at a time, for tests of too many files to make each PAST_A_CHUNK rows long."""
    monkeypatch.setattr("labelsieve.datasets.formats.any_format._CHUNK_ROWS", rows)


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
