"""Raw frames, through the job and a real pretrained model."""

import base64
import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from labelsieve import LabelsieveError, Publisher, VideoFeatures, load_model
from labelsieve.schemas.records import Topic
from tests.inputs.footage import FRAMES, HEIC, encode, thermal
from tests.operators.support import as_json, command
from tests.support.command import json_lines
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


def test_a_model_takes_a_video_and_folders_of_pictures_by_its_own_recipe(make_job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labelsieve.toml").write_text("[video]\nevery = 0.5\n")
    (tmp_path / "log.csv").write_text("start,end,label\n0,3,temple\n3,6,flower\n")
    gate, door, photos = encode(tmp_path / "gate.mp4"), encode(tmp_path / "door.mkv"), tmp_path / "photos"
    for number, name in {2: "temple", 12: "temple", 42: "flower"}.items():
        (photos / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(FRAMES[number]).save(photos / name / f"{number}.jpg")
    job = make_job(video={"every": 0.5}, rate=0)
    command(job, "publish", gate, "--raw", "--stream", "s")
    job.run()
    command(job, "labels", "import", "log.csv")
    job.run()

    command(job, "predict", door, "--raw", "--events", "events.jsonl")
    events = json_lines((tmp_path / "events.jsonl").read_text())
    assert [(each["label"], each["start"], each["end"]) for each in events] == [("temple", 0, 2.5), ("flower", 3, 5.5)]
    model = load_model(job.settings)
    assert model.table(gate, raw=True)["time"].to_pylist() == sorted(each["time"] for each in job.standing.values())
    assert model.predict(photos, raw=True) == ["flower", "temple", "temple"]
    with pytest.raises(LabelsieveError, match="photos: events need a source and a time"):
        command(job, "predict", photos, "--raw", "--events", "events.jsonl")

    # The folder that a single video lies in is not its class.
    with pytest.raises(LabelsieveError, match="has no labels"):
        command(job, "holdout", "add", door, "--raw")
    assert "Added 12 samples" in command(job, "holdout", "add", door, "--raw", "--periods", "log.csv")
    assert "Added 3 samples" in command(job, "holdout", "add", photos, "--raw")
    job.run()
    counts = as_json(job, "status")["streams"]["s"]["holdout_events"]
    assert {name: each["found"] for name, each in counts.items()} == {"flower": 1, "temple": 1}
