"""Reading footage, which needs PyAV and no model."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labelsieve.features.video.media import Unreadable, frame_at, read_frames, read_image
from tests.inputs.footage import FRAMES, closest_frame, encode
from tests.support.needs import unavailable

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _av():
    if not importlib.util.find_spec("av"):
        unavailable("PyAV is not installed")


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "h264", {"movflags": "faststart"}),
        ("a.mov", "mpeg4", {}),
        ("a.mkv", "h264", {}),
        ("a.webm", "libvpx", {}),
        ("a.avi", "mpeg4", {}),
    ],
)
def test_a_frame_is_found_again_and_a_cut_is_noticed_in_any_container(tmp_path, name, codec, options):
    path = encode(tmp_path / name, codec, **options)
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 10)
    assert [closest_frame(frame_at(path, frames[number].stamp)) for number in (0, 17, 59)] == [0, 17, 59]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(Unreadable, match=name):
        list(read_frames(path))


def test_footage_from_a_turned_camera_stands_upright(tmp_path):
    assert closest_frame(frame_at(encode(tmp_path / "a.mp4", rotation=90), 1).rotate(-90, expand=True)) == 10
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(FRAMES[10]).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    assert closest_frame(read_image(tmp_path / "a.jpg")) == 10


def test_a_title_that_is_not_utf8_does_not_stop_a_video(tmp_path):
    path = encode(tmp_path / "a.avi")
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"Caf\xe9"))
    assert len(list(read_frames(path))) == 60


def test_the_lowest_version_of_av_that_is_allowed_reads_a_turned_video(tmp_path):
    lowest = re.search(r'"av>=([\d.]+)"', (Path(__file__).parents[2] / "pyproject.toml").read_text())[1]
    install = ["install", "--quiet", "--only-binary", "av", "--target", tmp_path, f"av=={lowest}"]
    if (done := subprocess.run([sys.executable, "-m", "pip", *install], capture_output=True, text=True)).returncode:
        unavailable(f"av {lowest} cannot be installed: {done.stderr[-300:]}")
    encode(tmp_path / "a.mp4", rotation=90)
    script = (
        "import av, pathlib; from labelsieve.features.video.media import read_frames;"
        "frames = list(read_frames(pathlib.Path('a.mp4'))); print(av.__version__, len(frames), *frames[0].image().size)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert re.fullmatch(rf"{lowest}[.0]* 60 240 320\n", done.stdout), done.stderr
