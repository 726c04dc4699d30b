"""Opens a file, compressed or not, as bytes or as UTF-8 text. Every reader of text starts here."""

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
    """Return `a.csv` for `a.csv.gz`."""
    return path.with_suffix("") if is_compressed(path) else path


def suffix_of(path: Path) -> str:
    """Return the suffix that gives the file's format, in lower case: `.csv` for `a.CSV.gz`."""
    return without_compression(path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file for reading, and decompress it if its name says so. Reading may raise any of BROKEN_FILE."""
    codec = _CODECS.get(path.suffix.lower())
    if codec == "xz":
        return lzma.open(path)
    if codec is None:
        return path.open("rb")
    # Every command loads this module, for its flags.
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(path.open("rb"), codec))


def read_lines(path: Path) -> Generator[str, None, None]:
    """Yield a text file's lines with their endings, whichever kind it uses."""
    with open_text(path) as file:
        yield from file


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a file as UTF-8. Reading one that is damaged, or in another encoding, raises LabelsieveError."""
    with io.TextIOWrapper(open_bytes(path), "utf-8-sig", newline="") as file:
        try:
            yield file
        except UnicodeDecodeError:
            raise LabelsieveError(f"{path}: not UTF-8 text; save it again with the encoding UTF-8") from None
        except BROKEN_FILE as error:
            raise LabelsieveError(f"{path}: cut short or damaged ({error})") from None
