"""A WAV file as readings."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..schemas.errors import LabelsieveError
from .chunks import Chunk
from .paths import is_local
from .text import BROKEN_FILE, is_compressed, open_bytes

WAV_CHANNELS = "channel*"
_VALUES_AT_ONCE = 2**18


def wav_chunks(path: Path) -> Iterator[Chunk]:
    """`time` in seconds from 0, and `channel1` onwards with full scale as 1, at any bit depth."""
    rate, frames = _read(path)
    if rate <= 0:
        raise LabelsieveError(f"{path}: its header gives no sampling rate")
    frames = frames[:, None] if frames.ndim == 1 else frames
    full_scale = 1 if frames.dtype.kind == "f" else 2.0 ** (8 * frames.dtype.itemsize - 1)
    silence = full_scale if frames.dtype.kind == "u" else 0
    size = _VALUES_AT_ONCE // frames.shape[1] + 1
    for start in range(0, len(frames), size):
        values = (np.array(frames[start : start + size].T, np.float64, order="C") - silence) / full_scale
        stop = start + values.shape[1]
        channels = {f"channel{number}": pa.array(each) for number, each in enumerate(values, 1)}
        yield Chunk({"time_s": pa.array(np.arange(start, stop) / rate)} | channels, range(start + 1, stop + 1), "frame")


def _read(path: Path) -> tuple[int, np.ndarray]:
    from scipy.io import wavfile

    # Recorders add chunks of their own, and one that lost power leaves a header that promises too much.
    with warnings.catch_warnings(action="ignore"):
        try:
            if is_local(path) and not is_compressed(path):
                # 24-bit frames cannot be mapped, and are read whole.
                with suppress(ValueError):
                    return wavfile.read(path, mmap=True)  # type: ignore[no-any-return]
            with open_bytes(path) as file:
                return wavfile.read(io.BytesIO(file.read()))  # type: ignore[no-any-return]
        except (*BROKEN_FILE, ValueError, TypeError, struct.error, UnboundLocalError, ZeroDivisionError) as error:
            raise LabelsieveError(
                f"{path}: not a whole WAV file of PCM or floating-point frames ({error!s:.200})"
            ) from None
