"""Pictures of any depth, turn, size and format reach the frames topic as they are meant to be seen."""

import io
import uuid
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labelsieve import LabelsieveError, Publisher, load_settings
from labelsieve.features.video.folder_labels import folder_labels
from labelsieve.features.video.media import read_frames, read_image
from labelsieve.messaging.raw_files import publish_frames
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.raw import decode_raw
from labelsieve.schemas.extract_settings import VideoSettings
from labelsieve.schemas.records import Topic
from tests.inputs.footage import FRAMES, HEIC, thermal
from tests.inputs.support import pixels

GREY = np.asarray(Image.fromarray(FRAMES[0]).convert("L"))
UNITS = {
    "degrees": lambda celsius: celsius.astype(np.float32),
    "kelvins": lambda celsius: celsius + 273.15,
    "hundredths": lambda celsius: (100 * celsius).astype(np.int16),
    "decikelvins": lambda celsius: (10 * (celsius + 273.15)).astype(np.uint16),
    "centikelvins": lambda celsius: (100 * (celsius + 273.15)).astype(np.uint16),
    "14-bit counts": lambda celsius: (7_000 + 30 * celsius).astype(np.uint16),
}


@pytest.fixture
def settings(tmp_path):
    return load_settings(home=tmp_path / "home")


def received(settings):
    topics = open_topics(settings)
    try:
        return decode_raw(topics.read(Topic.FRAMES)).frames
    finally:
        topics.close()


def published(settings, *images):
    with Publisher("s", settings) as publisher:
        for image in images:
            publisher.publish_frame(image)
    return [pixels(frame.image) for frame in received(settings)]


def shows_the_scene(picture):
    brightness = np.asarray(Image.fromarray(np.asarray(picture, np.uint8)).convert("L"))
    return brightness.std() > GREY.std() / 2.5 and np.corrcoef(brightness.ravel(), GREY.ravel())[0, 1] > 0.95


@pytest.mark.parametrize("unit", UNITS)
def test_warm_and_hot_frames_differ_and_keep_their_detail(settings, unit):
    warm, hot, nearly_warm = (UNITS[unit](thermal(celsius)) for celsius in (20, 90, 20.2))
    nearly_warm[5, 5] = 0
    warm, hot, nearly_warm = published(settings, warm, hot, nearly_warm)
    assert np.abs(warm - hot).mean() > 15 > 3 > np.abs(warm - nearly_warm).mean()
    assert shows_the_scene(warm)
    assert shows_the_scene(hot)


def test_a_spot_shows_how_hot_it_is(settings):
    frames = np.full((2, 64, 64), 29_315, np.uint16)
    frames[0, 16:32, 16:32], frames[1, 16:32, 16:32] = 29_815, 36_315
    warm, hot = published(settings, *frames)
    assert np.abs(warm - hot)[20:28, 20:28].mean() > 15


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_an_ordinary_deep_picture_is_stretched_in_grey(settings, tmp_path, bits):
    deep = Image.fromarray(GREY.astype(np.uint16) << bits - 8)
    deep.save(tmp_path / "a.png")
    for picture in (*published(settings, deep), np.asarray(read_image(tmp_path / "a.png"), int)):
        assert np.abs(picture - GREY[:, :, None]).mean() < 4


@pytest.mark.slow
def test_a_thermal_video_looks_as_its_frames_do_in_files(tmp_path):
    av = pytest.importorskip("av")
    frames = [UNITS["centikelvins"](thermal(celsius)) for celsius in (20, 90)]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 1, width=320, height=240, pix_fmt="gray16le")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
        container.mux(stream.encode())
    for values, frame in zip(frames, read_frames(tmp_path / "a.mkv"), strict=True):
        Image.fromarray(values).save(tmp_path / "a.tiff")
        assert np.array_equal(frame.image(), read_image(tmp_path / "a.tiff"))


def turned(picture, **options):
    """As a camera on its side stores it."""
    stored = picture.transpose(Image.Transpose.ROTATE_90)
    stored.getexif()[0x0112] = 6
    stored.save(content := io.BytesIO(), "JPEG", exif=stored.getexif(), **options)
    return content.getvalue()


def test_a_pillow_image_is_turned_as_its_exif_says(settings):
    [picture] = published(settings, Image.open(io.BytesIO(turned(Image.fromarray(FRAMES[0])))))
    assert shows_the_scene(picture)


def test_an_array_that_is_no_picture_is_refused(settings):
    with pytest.raises(LabelsieveError, match=r"got float64 \(4, 4, 3\)"):
        published(settings, np.zeros((4, 4, 3)))


def test_each_listed_format_is_sent_as_it_is_and_a_bad_file_is_named(settings, tmp_path, caplog):
    (photos := tmp_path / "photos").mkdir()
    good = [photos / f"a.{suffix}" for suffix in ("avif", "bmp", "gif", "jpg", "png", "ppm", "tif", "webp")]
    for path in good:
        Image.fromarray(FRAMES[0][:64, :64]).save(path)
    (photos / "phone.HEIC").write_bytes(HEIC)
    (photos / "cut.jpg").write_bytes((photos / "a.jpg").read_bytes()[:-200])
    with Publisher("s", settings) as publisher:
        sent = publish_frames(publisher, [photos], VideoSettings(), lambda _: None)
        with pytest.raises(LabelsieveError, match="no frame could be read"):
            publish_frames(publisher, [photos / "phone.HEIC"], VideoSettings(), lambda _: None)
    assert {frame.image for frame in received(settings)} == {path.read_bytes() for path in good}
    assert sent.left_out.total() == 2
    assert "phone.HEIC: HEIC pictures are not read; save it as JPEG" in caplog.text
    assert "cut.jpg: not a whole picture" in caplog.text


@pytest.mark.slow
@pytest.mark.kafka
def test_a_large_photo_is_shrunk_with_its_boxes_only_where_it_must_be(settings, kafka, tmp_path):
    scene = np.random.default_rng(0).integers(0, 128, (2_000, 3_000, 3), np.uint8)
    scene[300:700, 2_000:2_600] = 255
    large = turned(Image.fromarray(scene), quality=90)
    just_fits = turned(Image.fromarray(FRAMES[0])).ljust(786_000, b"\0")
    on_kafka = load_settings(home=tmp_path, bootstrap_servers=kafka.address, topic_prefix=f"{uuid.uuid4().hex}.")
    for place in (settings, on_kafka):
        with Publisher("s", place) as publisher:
            publisher.publish_frame(large, boxes=[(2_000, 300, 600, 400, "patch")])
            publisher.publish_frame(large)
            # Across the limit, in steps of four bytes of base64.
            for more in range(0, 450, 3):
                publisher.publish_frame(just_fits + bytes(more))
    assert received(settings)[0].image == large
    with_box, plain, small, *_, over = received(on_kafka)
    assert (small.image, pixels(plain.image).shape) == (just_fits, (853, 1_280, 3))
    assert shows_the_scene(pixels(over.image))
    [(x, y, width, height, label, _)] = with_box.boxes
    white = Image.fromarray(pixels(with_box.image).min(axis=2) > 200).getbbox()
    assert (white, label) == (pytest.approx((x, y, x + width, y + height), abs=1.5), "patch")


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("dent scratch", "dent scratch"),
        ("good/part_1 good/part_2 scratch/part_1", "good good scratch"),
        ("good/part_1 good/part_2", "good good"),
        ("dent dent/left scratch/left/old", "dent dent scratch"),
        ("train/dent test/dent test/scratch", "dent dent scratch"),
        ("train/0 train/1 val/1", "0 1 1"),
        ("line_1/dent line_2/dent line_2/scratch", "dent dent scratch"),
        ("north/OK south/OK south/crack", "OK OK crack"),
        ("export/n01/images export/n02/images", "n01 n02"),
        (".", "photos"),
    ],
)
def test_the_folders_that_name_classes_are_found(tmp_path, folders, classes):
    files = [Path(tmp_path, "photos", folder, "a.jpg") for folder in folders.split()]
    (tmp_path / "photos").mkdir()
    assert folder_labels([tmp_path / "photos"], files) == classes.split()
