"""Hashes that identify samples, and the request ids made from them. Ledgers store these: never change them."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from .arrays import Floats, Keys

NO_KEY = 0
_REQUEST_ID = re.compile(r"r([0-9a-f]{12})-([0-9a-f]{16})(?:-\d{1,3})?")
"""The stream's tag and the sample's key in `r1a2b3c4d5e6f-0123456789abcdef`, perhaps followed by `-2`."""


def text_keys(texts: pa.Array) -> Keys:
    """Return `text_key` of each text, and NO_KEY for each null."""
    keys = np.full(len(texts), NO_KEY, np.int64)
    if texts.null_count == len(texts):
        return keys
    present = texts.drop_null().cast(pa.binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(xxh3_64_intdigest, present), np.uint64, len(present))
    keys[pc.is_valid(texts).to_numpy(zero_copy_only=False)] = hashes.view(np.int64)
    return keys


def text_key(text: str) -> int:
    """Return the key of a text such as a sample's id: its 64-bit hash, as a signed number."""
    return int.from_bytes(xxh3_64_intdigest(text.encode()).to_bytes(8), signed=True)


def content_keys(task: str, features: Floats) -> Keys:
    """Return a key for each row of a task's (rows, width) features."""
    rows = np.ascontiguousarray(features)
    # Narrow rows are quickest as a list of bytes, which for wide ones would be a large copy.
    row_bytes = rows if rows.shape[1] > 1_024 else rows.view(f"V{rows.shape[1] * 4}").ravel().tolist()
    hashes = np.fromiter(map(xxh3_64_intdigest, row_bytes), np.uint64)
    return hashes.view(np.int64) ^ np.int64(text_key(task))


def seen_keys(keys: Keys, extractor: str) -> Keys:
    """Return the keys under which ids are remembered as seen, which differ for each extractor."""
    return keys ^ np.int64(text_key(extractor)) if extractor else keys


@lru_cache(maxsize=1_024)
def stream_tag(stream: str) -> str:
    """Return the 12 hexadecimal digits that stand for a stream in its request ids."""
    return f"{xxh3_64_intdigest(stream.encode()):016x}"[:12]


def request_id(stream: str, key: int, *, tie_break: bool = False) -> str:
    """Return the id of a sample's one request, or of its one extra vote. Spreadsheets leave a leading letter alone."""
    return f"r{stream_tag(stream)}-{key % 2**64:016x}{'-2' if tie_break else ''}"


def is_tie_break(text: str) -> bool:
    """Return whether a request id is that of an extra vote."""
    return text.strip().endswith("-2")


def parse_request_id(text: str) -> tuple[str, int] | None:
    """Return the stream's tag and the sample's key, or None if this is no id of ours."""
    match = _REQUEST_ID.fullmatch(text.strip().lower())
    return (match[1], int.from_bytes(bytes.fromhex(match[2]), signed=True)) if match else None
