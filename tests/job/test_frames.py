"""Raw frames, through the job and a real pretrained model."""

import base64
import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from labelsieve import Publisher, VideoFeatures
from labelsieve.schemas.errors import LabelsieveError
from labelsieve.schemas.records import Topic
from tests.inputs.footage import FRAMES, HEIC, encode, thermal
from tests.operators.support import command
from tests.support.needs import unavailable

pytestmark = pytest.mark.slow
START = 1_800_000_000


@pytest.fixture(scope="module", autouse=True)
def model():
    try:
        return VideoFeatures(every=1)
    except LabelsieveError as error:
        return unavailable(str(error))


def png(image):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def frame(image, **fields):
    return {"stream": "s", "source": "gate", "image": base64.b64encode(image).decode(), **fields}


def test_a_frame_a_second_and_its_objects_match_python_through_a_restart(make_job, model):
    job, boxes = make_job(streams={"s": {"video": {"every": 1}}}, rate=1), [(10, 10, 40, 30, "van")]
    with Publisher("s", job.settings) as publisher:
        for number in range(7):
            publisher.publish_frame(png(FRAMES[number]), source="gate", time=START + number / 2, boxes=boxes)
            if number == 2:
                job.run()
                job.restart()
    job.run()
    first = {row["id"]: row for row in reversed(job.rows(Topic.SAMPLES))}
    tables = [model.add(FRAMES[n], source="gate", time=START + n / 2, boxes=boxes) for n in (0, 2, 4, 6)]
    expected = {row["id"]: row for table in tables for row in table.to_pylist()}
    assert job.standing.keys() == first.keys() == expected.keys()
    for name, row in expected.items():
        assert (first[name]["parent"], first[name]["label"]) == (row["parent"], row["label"])
        assert np.corrcoef(first[name]["features"], row["features"])[0, 1] > 0.999
    assert (job.dead_letters, job.stats().frames, job.stats().samples) == ([], 7, 8)
    assert {request["uri"][:15] for request in job.requests} == {"data:image/jpeg"}


def test_broken_pictures_and_addresses_outside_the_prefixes_are_dead_letters(make_job, tmp_path):
    (allowed := tmp_path / "frames").mkdir()
    for path in (allowed / "a.png", tmp_path / "private.png", tmp_path / "frames-old.png"):
        path.write_bytes(png(FRAMES[0]))
    (allowed / "link.png").symlink_to(tmp_path / "private.png")
    job = make_job(streams={"s": {"video": {"prefixes": [str(allowed)]}}})
    job.topics.create(Topic.FRAMES)
    refused = [f"{allowed}{rest}" for rest in ("/../private.png", "-old.png", "/link.png", "/absent.png")]
    job.send(
        Topic.FRAMES,
        *(frame(b"", uri=uri) for uri in [*refused, str(allowed / "a.png")]),
        frame(b"no picture"),
        frame(png(FRAMES[1])[:200]),
        frame(png(Image.new("1", (9_000, 9_000)))),
        frame(png(FRAMES[1]), boxes=[{"x": 1}]),
        frame(b""),
    )
    job.run()
    assert Counter(letter["reason"] for letter in job.dead_letters) == {
        "bad_picture": 6,
        "too_large": 1,
        "bad_field": 2,
    }
    assert len(job.standing) == 1


def test_every_format_and_thermal_frames_become_the_samples_that_python_gives(make_job, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labelsieve.toml").write_text("[streams.s.video]\n")
    (photos := tmp_path / "photos").mkdir()
    for number, suffix in enumerate(("avif", "bmp", "gif", "jpg", "ppm", "tif", "webp")):
        Image.fromarray(FRAMES[number]).save(photos / f"a.{suffix}")
    frames = [(100 * thermal(celsius)).astype(np.uint16) + 27_315 for celsius in (20, 90)]
    for number, values in enumerate(frames):
        Image.fromarray(values).save(photos / f"thermal{number}.png")
    job = make_job(streams={"s": {"video": {}}})
    assert "Published 9 frames" in command(job, "publish", photos, "--raw", "--stream", "s")
    job.send(Topic.FRAMES, frame(HEIC))
    job.run()
    assert len(job.standing) == 9
    assert {model.add(values, source="photos")["id"][0].as_py() for values in frames} < job.standing.keys()
    assert [letter["detail"] for letter in job.dead_letters] == ["HEIC pictures are not read; save it as JPEG"]


@pytest.mark.s3
def test_a_frame_may_lie_in_a_bucket(make_job, bucket):
    (bucket / "gate" / "a.png").write_bytes(png(FRAMES[0]))
    job = make_job(streams={"s": {"video": {"prefixes": [str(bucket / "gate")]}}})
    with Publisher("s", job.settings) as publisher:
        for name in ("a.png", "absent.png"):
            publisher.publish_frame(str(bucket / "gate" / name))
    job.run()
    assert (len(job.standing), [letter["reason"] for letter in job.dead_letters]) == (1, ["bad_picture"])


def test_a_video_is_published_raw_and_erased_by_its_source(make_job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labelsieve.toml").write_text("[streams.s.video]\nevery = 3\n")
    job = make_job(streams={"s": {"video": {"every": 3}}})
    for _ in range(2):
        assert "Published 2 frames" in command(job, "publish", encode(tmp_path / "gate.mp4"), "--raw", "--stream", "s")
        job.run()
    assert (job.stats().samples, job.stats().repeated_samples) == (2, 2)
    command(job, "labels", "erase", "--source", "gate")
    assert {record.value for record in job.topics.read(Topic.FRAMES)} == {b"(erased)"}
