"""A WAV file as readings.

A recorder that loses power leaves a header whose lengths are stale, so the file itself says where the frames end.
"""

import io
import logging
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Doubles
from ...schemas.errors import LabelsieveError
from ..storage.text import BROKEN_FILE, is_compressed, open_bytes
from .chunks import Chunk

_LOG = logging.getLogger(__name__)
WAV_CHANNELS = "channel*"
_VALUES_AT_ONCE = 2**18
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
"""The four characters that start a RIFF chunk, such as `bext` or `cue `."""
_TAGS = (b"LIST", b"id3 ", b"ID3\x02", b"ID3\x03", b"ID3\x04", b"APETAGEX")
_ID3V1_BYTES = 128


class _Header(NamedTuple):
    """`form` is the whole `fmt ` chunk. The frames lie from byte `start`, and are said to take `size` bytes."""

    order: Literal["little", "big"]
    form: bytes
    channels: int
    rate: int
    frame_bytes: int
    start: int
    size: int


def wav_chunks(path: Path) -> Iterator[Chunk]:
    """Yield the frames, as `time_s` in seconds from 0 and `channel1` onwards, with full scale as 1 at any bit depth."""
    try:
        with _seekable(path) as file:
            header = _read_header(file)
            count = _count_frames(path, file, header)
            size = _VALUES_AT_ONCE // header.channels + 1
            file.seek(header.start)
            for start in range(0, count, size):
                stop = min(start + size, count)
                values = _decoded(header, file.read((stop - start) * header.frame_bytes))
                columns = {"time_s": pa.array(np.arange(start, stop) / header.rate)}
                columns |= {f"channel{number}": pa.array(signal) for number, signal in enumerate(values, 1)}
                yield Chunk(columns, range(start + 1, stop + 1), "frame")
    except (*BROKEN_FILE, ValueError, TypeError, struct.error, ZeroDivisionError) as error:
        raise LabelsieveError(f"{path}: not a WAV file of PCM or floating-point frames ({error!s:.200})") from None


@contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    """Yield the file's bytes, from a temporary copy if it is a pipe or is compressed."""
    with open_bytes(path) as file:
        if file.seekable() and not is_compressed(path):
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def _read_header(file: IO[bytes]) -> _Header:
    """Read a file's chunks up to its first frame. Raises ValueError."""
    kind, _, wave = struct.unpack("4s4s4s", file.read(12))
    if kind not in (b"RIFF", b"RIFX", b"RF64") or wave != b"WAVE":
        raise ValueError("it does not start as one")
    order: Literal["little", "big"] = "big" if kind == b"RIFX" else "little"
    form, long_size = b"", None
    while len(head := file.read(8)) == 8:
        name, size, start = head[:4], int.from_bytes(head[4:], order), file.tell()
        if name == b"fmt ":
            form = head + file.read(size + size % 2)
        elif name == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], order)
        elif name == b"data" and form:
            return _Header(order, form, *_frame_format(form, order), start, size if long_size is None else long_size)
        file.seek(start + size + size % 2)
    raise ValueError("it ends before its first frame")


def _frame_format(form: bytes, order: str) -> tuple[int, int, int]:
    """Return the channels, frames a second and bytes a frame that a `fmt ` chunk gives."""
    channels, rate, _, frame_bytes = struct.unpack_from(">HIIH" if order == "big" else "<HIIH", form, 10)
    if not (channels and rate and frame_bytes):
        raise ValueError("its header gives no sampling rate, or no channels")
    return channels, rate, frame_bytes


def _count_frames(path: Path, file: IO[bytes], header: _Header) -> int:
    """Return how many whole frames the file holds, and warn if its header says otherwise."""
    file_size, said_end = file.seek(0, io.SEEK_END), header.start + header.size
    if said_end >= file_size:
        end = file_size
    elif any(_starts_metadata(file, said_end + pad, file_size, header) for pad in {0, header.size % 2}):
        end = said_end
    else:
        # Some recorders fill a file with zeros before they record into it.
        end = _end_before_zeros(file, said_end, file_size)
        end = min(end + (header.start - end) % header.frame_bytes, file_size)
    count, said = (end - header.start) // header.frame_bytes, header.size // header.frame_bytes
    if count != said:
        _LOG.warning(
            f"{path}: its header says {said / header.rate:,.2f} s, but it holds {count / header.rate:,.2f} s, "
            "which are read; the recording may have been cut off"
        )
    return count


def _starts_metadata(file: IO[bytes], place: int, file_size: int, header: _Header) -> bool:
    """Whether what lies here is a tag, or chunks that run to the end of the file or to a tag, and so is no sound."""
    while True:
        file.seek(place)
        head = file.read(8)
        if head.startswith(_TAGS) or (head.startswith(b"TAG") and file_size - place == _ID3V1_BYTES):
            return True
        size = int.from_bytes(head[4:], header.order)
        place += 8 + size
        if not _CHUNK_NAME.match(head) or place > file_size:
            return False
        if _end_before_zeros(file, place, file_size) == place:
            return True
        place += size % 2


def _end_before_zeros(file: IO[bytes], start: int, stop: int) -> int:
    """Return where the bytes from `start` to `stop` end, less the zeros at their end."""
    while stop > start:
        place = file.seek(max(stop - _VALUES_AT_ONCE, start))
        if rest := file.read(stop - place).rstrip(b"\0"):
            return place + len(rest)
        stop = place
    return start


def _decoded(header: _Header, content: bytes) -> Doubles:
    """Return (channels, frames) values. SciPy is given these frames as a small file with true lengths."""
    from scipy.io import wavfile

    body = b"WAVE" + header.form + b"data" + len(content).to_bytes(4, header.order) + content
    kind = b"RIFX" if header.order == "big" else b"RIFF"
    frames = wavfile.read(io.BytesIO(kind + len(body).to_bytes(4, header.order) + body))[1].reshape(-1, header.channels)
    full_scale = 1 if frames.dtype.kind == "f" else 2.0 ** (8 * frames.dtype.itemsize - 1)
    silence = full_scale if frames.dtype.kind == "u" else 0
    return (np.array(frames.T, np.float64, order="C") - silence) / full_scale
