"""A WAV file gives all its whole frames, whatever its header says of their number."""

import gzip
import io
import wave

import numpy as np
import pytest

from labelsieve import LabelsieveError
from labelsieve.datasets.formats.wav import wav_chunks

COUNT = 1_001


def recording(width=2, channels=2):
    """The file's content, and its values."""
    full = 2 ** (8 * width - 1)
    numbers = np.random.default_rng(0).integers(-full, full, (COUNT, channels))
    stored = (numbers + (128 if width == 1 else 0)).astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width]
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((channels, width, 100, 0, "NONE", ""))
        file.writeframes(stored.tobytes())
    return content.getvalue(), numbers / full


def saying(size, content):
    whole = min(size + 36, 2**32 - 1) if size else 0
    return content[:4] + whole.to_bytes(4, "little") + content[8:40] + size.to_bytes(4, "little") + content[44:]


def read(path, content):
    path.write_bytes(content)
    return np.vstack([np.column_stack(list(chunk.columns.values())[1:]) for chunk in wav_chunks(path)])


@pytest.mark.parametrize(("width", "channels"), [(1, 1), (2, 2), (3, 2), (4, 3)])
@pytest.mark.parametrize("size", [0, 600, 601, 10**6, 2**32 - 1])
def test_a_stale_header_loses_nothing(tmp_path, caplog, width, channels, size):
    content, values = recording(width, channels)
    assert np.array_equal(read(tmp_path / "a.wav", saying(size, content)), values)
    assert "a.wav: its header says" in caplog.text
    assert "it holds 10.01 s" in caplog.text


@pytest.mark.parametrize("width", [2, 3])
def test_a_file_that_is_cut_in_mid_frame_keeps_its_whole_frames(tmp_path, width):
    content, values = recording(width)
    for cut in (content[:-1], content[:-3], saying(0, content)[:-1]):
        assert np.array_equal(read(tmp_path / "a.wav", cut), values[:-1])
    assert np.array_equal(read(tmp_path / "a.wav.gz", gzip.compress(content[:-1])), values[:-1])


@pytest.mark.parametrize(
    "rest", [b"", b"LIST\x20\0\0\0INFO", b"cue \3\0\0\0abc\0iXML\1\0\0\0a", b"TAG" + b"a" * 125, bytes(5_000)]
)
@pytest.mark.parametrize(("width", "channels", "pad"), [(2, 2, b""), (1, 1, b"\0"), (1, 1, b"")])
def test_metadata_and_padding_are_no_sound(tmp_path, caplog, rest, width, channels, pad):
    content, values = recording(width, channels)
    assert np.array_equal(read(tmp_path / "a.wav", content + pad + rest), values)
    assert not caplog.text


def test_a_file_that_was_filled_with_zeros_ends_with_its_sound(tmp_path):
    content, values = recording()
    assert np.array_equal(read(tmp_path / "a.wav", saying(400, content) + bytes(600_000)), values)


@pytest.mark.parametrize("size", [0, 10, 30])
def test_a_file_without_a_whole_header_is_refused(tmp_path, size):
    with pytest.raises(LabelsieveError, match=r"a\.wav: not a WAV file"):
        read(tmp_path / "a.wav", recording()[0][:size])
