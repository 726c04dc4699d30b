"""The lines of a UTF-8 text file, compressed or not."""

import io
import lzma
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ...schemas.errors import LabelsieveError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
BROKEN_FILE = (OSError, EOFError, lzma.LZMAError, zlib.error)
"""What reading from `open_bytes` raises if the file is cut short or is not what its name says."""


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _CODECS


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if is_compressed(path) else path


def suffix_of(path: Path) -> str:
    return without_compression(path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    codec = _CODECS.get(path.suffix.lower())
    if codec == "xz":
        return lzma.open(path)
    if codec is None:
        return path.open("rb")
    # Every command loads this module, for its flags.
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(path.open("rb"), codec))


def read_lines(path: Path) -> Generator[str, None, None]:
    """Lines with their endings, whichever kind the file uses."""
    with io.TextIOWrapper(open_bytes(path), "utf-8-sig", newline="") as lines, as_text_errors(path):
        yield from lines


@contextmanager
def as_text_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise LabelsieveError(f"{path}: not UTF-8 text; save it again with the encoding UTF-8") from None
    except BROKEN_FILE as error:
        raise LabelsieveError(f"{path}: cut short or damaged ({error})") from None
