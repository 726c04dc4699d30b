"""Real encoded video, through a real pretrained model."""

import base64
import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from labelsieve import LabelsieveError, Sieve, VideoFeatures
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.features.video.dataset import VideoPlan, make_video_dataset
from labelsieve.features.video.encoder import resized
from labelsieve.features.video.media import frame_at, read_image
from labelsieve.schemas.extraction import IMAGE_MODEL
from tests.inputs.footage import FRAMES, TEMPLE, closest_frame, encode
from tests.inputs.support import pixels, previews
from tests.support.command import labelsieve
from tests.support.needs import unavailable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    try:
        return VideoFeatures(precision="float32")
    except LabelsieveError as error:
        return unavailable(str(error))


def samples(folder):
    return pq.read_table(folder / "samples.parquet").to_pylist()


def test_the_extractor_is_named_for_model_and_clip_and_frames_keep_their_ids(model, tmp_path):
    path = encode(tmp_path / "a.mp4")
    for frames in (1, 2):
        make_video_dataset([path], tmp_path / str(frames), VideoPlan(every=3, clip_frames=frames))
    single, clips = samples(tmp_path / "1"), samples(tmp_path / "2")
    assert re.fullmatch(r"dinov2-\w{8}", name := model.add(FRAMES[0])["extractor"][0].as_py())
    assert [row["extractor"] for row in single + clips] == [name] * 2 + [f"{name}-clip2"] * 2
    assert [row["id"] for row in single] == [row["id"] for row in clips]
    assert VideoFeatures(extractor="").add(FRAMES[0])["extractor"].to_pylist() == [None]


@pytest.mark.s3
def test_footage_in_a_bucket_gives_the_same_samples_and_previews(model, bucket, tmp_path):
    encode(tmp_path / "gate/a.mp4")
    Image.fromarray(FRAMES[7]).save(tmp_path / "gate/b.png")
    for name in ("gate/a.mp4", "gate/b.png"):
        (bucket / name).write_bytes((tmp_path / name).read_bytes())
    for place in (tmp_path, bucket):
        make_video_dataset([place / "gate"], place / "out", VideoPlan(every=3))
    rows = next(read_tables(bucket / "out")).to_pylist()
    assert rows == next(read_tables(tmp_path / "out")).to_pylist()
    with previews(str(bucket / "out")) as fetch:
        assert [closest_frame(pixels(fetch(row["uri"]).content)) for row in rows] == [0, 30, 7]


def test_a_video_becomes_samples_whose_uris_show_their_frames_while_bad_files_are_named(model, tmp_path):
    encode(tmp_path / "walk.mp4", "h264")
    whole = encode(tmp_path / "cut.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "notes.mp4").write_text("not a video")
    files = ("notes.mp4", "absent.mp4", "cut.mkv", "walk.mp4")
    done = labelsieve("features", "video", *files, "--out", "out", cwd=tmp_path)
    for cause in ("notes.mp4: not a readable video", "absent.mp4: No such file", "cut.mkv: cut short", "3 of 4 files"):
        assert cause in done.stderr
    rows = samples(tmp_path / "out")
    assert rows[0]["source"] == "cut"
    rows = [row for row in rows if row["source"] == "walk"]
    assert [row["time"] for row in rows] == [0, 1, 2, 3, 4, 5]
    likeness = np.corrcoef([row["features"] for row in rows])
    assert min(likeness[:3, :3].min(), likeness[3:, 3:].min()) > likeness[:3, 3:].max() + 0.2

    with previews(tmp_path / "out") as fetch:
        assert [closest_frame(pixels(fetch(row["uri"]).content)) for row in rows] == [0, 10, 20, 30, 40, 50]
        assert fetch("/frame/0123456789abcdef/0.0000.jpg").status_code == 404
        shutil.copy(tmp_path / "cut.mkv", tmp_path / "walk.mp4")
        assert fetch(rows[0]["uri"]).status_code == 404


def test_detections_become_objects_joined_to_their_scenes(model, tmp_path):
    coco = {
        "images": [{"id": n, "file_name": f"walk/{n:06}.jpg", "width": 640, "height": 480} for n in (5, 35, 40, 99)],
        "categories": [{"id": 1, "name": "flower"}],
        "annotations": [
            {"image_id": 35, "bbox": [200, 100, 240, 200], "category_id": 1, "track_id": 7},
            {"image_id": 40, "bbox": [150, 100, 240, 200], "category_id": 1, "track_id": 7, "score": 0.9},
            {"image_id": 40, "bbox": [0, 0, 50, 50], "category_id": 1, "score": 0.1},
            {"image_id": 40, "bbox": [700, 0, 50, 50], "category_id": 1},
            {"image_id": 99, "bbox": [0, 0, 50, 50], "category_id": 1},
        ],
    }
    (boxes := tmp_path / "boxes.json").write_text(json.dumps(coco))
    made = make_video_dataset([encode(tmp_path / "walk.mp4")], tmp_path / "out", VideoPlan(detections=boxes))
    assert (+made.left_out).total() == 3
    rows = samples(tmp_path / "out")
    assert [(row["task"], row["time"], row["label"]) for row in rows] == [
        ("scene", 0.5, None),
        ("scene", 3.5, None),
        ("object", 3.5, "flower"),
        ("scene", 4, None),
        ("object", 4, None),
    ]
    assert (rows[2]["parent"], rows[4]["parent"], rows[4]["links"]) == (rows[1]["id"], rows[3]["id"], [rows[2]["id"]])
    crop = model.embed([FRAMES[35][50:150, 100:220]])[0]
    assert [np.corrcoef(crop, row["features"])[0, 1] > 0.95 for row in rows] == [False, False, True, False, True]
    with previews(tmp_path / "out") as fetch:
        picture = pixels(fetch(rows[2]["uri"]).content)
    red, green, blue = picture[48, 110:210].mean(axis=0)
    assert min(red, green) > blue + 100, "a yellow line above the object"


def objects_of(folder, medium, size, *annotations):
    """The objects that these annotations of the first frame give, with their corners, and what was left out."""
    image = {"id": 0, "file_name": medium.name} | dict(zip(("width", "height"), size, strict=False))
    coco = {"images": [image], "annotations": [{"image_id": 0, "category_id": 1} | each for each in annotations]}
    (boxes := folder / "boxes.json").write_text(json.dumps(coco))
    made = make_video_dataset([medium], folder / "out", VideoPlan(detections=boxes))
    names = [row["id"].rpartition("-")[2] for row in samples(folder / "out") if row["task"] == "object"]
    return [tuple(map(int, name.split("_"))) for name in names], +made.left_out


@pytest.mark.parametrize(("orientation", "suffix"), [(5, "png"), (6, "png"), (7, "png"), (8, "png"), (6, "tiff")])
def test_a_box_stays_on_its_object_in_a_turned_photo(model, tmp_path, orientation, suffix):
    stored = Image.new("L", (320, 240))
    stored.paste(255, (250, 20, 300, 60))
    stored.getexif()[0x0112] = orientation
    stored.save(path := tmp_path / f"a.{suffix}", exif=stored.getexif())
    left, top, right, bottom = corners = ImageOps.exif_transpose(stored).getbbox()
    assert read_image(path).getbbox() == corners
    assert objects_of(tmp_path, path, (640, 480), {"bbox": [500, 40, 100, 80]})[0] == [corners]
    if orientation == 6:
        assert objects_of(tmp_path, path, (), {"bbox": [250, 20, 50, 40]})[0] == [corners]
        assert objects_of(tmp_path, path, (240, 320), {"bbox": [left, top, right - left, bottom - top]})[0] == [corners]


def test_boxes_turn_with_a_video_and_are_left_out_if_the_turn_is_unknown(model, tmp_path):
    box = {"bbox": [250, 20, 50, 40]}
    assert objects_of(tmp_path, encode(tmp_path / "a.mp4", rotation=90), (320, 240), box)[0] == [(20, 20, 60, 70)]
    Image.new("L", (240, 320)).save(path := tmp_path / "a.png")
    assert objects_of(tmp_path, path, (320, 240), box) == ([], {"boxes drawn on a turned copy of their picture": 1})


def test_a_crowd_is_no_object_and_cvats_tracks_link_objects(model, tmp_path):
    box = {"bbox": [10, 10, 50, 50], "category_id": 1, "iscrowd": 0, "attributes": {"occluded": False, "track_id": 0}}
    boxes = [box | {"image_id": 1}, box | {"image_id": 2}, {"image_id": 2, "bbox": [0, 0, 99, 99], "iscrowd": 1}]
    (path := tmp_path / "boxes.json").write_text(json.dumps(boxes))
    made = make_video_dataset([encode(tmp_path / "a.mp4")], tmp_path / "out", VideoPlan(detections=path))
    first, second = (row for row in samples(tmp_path / "out") if row["task"] == "object")
    assert second["links"] == [first["id"]]
    assert +made.left_out == {"boxes around crowds": 1}


def test_a_clip_is_the_mean_of_its_frames(model, tmp_path):
    path = encode(tmp_path / "walk.mp4")
    make_video_dataset([path], tmp_path / "out", VideoPlan(every=4, clip_frames=2, precision="float32"))
    first, last = samples(tmp_path / "out")
    assert (first["time"], last["time"]) == (0, 4)
    assert first["features"] == pytest.approx(
        model.embed([frame_at(path, 0), frame_at(path, 2)]).mean(axis=0), abs=1e-3
    )


def test_a_folder_of_images_works_with_a_model_in_a_folder(model, tmp_path):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        (tmp_path / "model").mkdir(exist_ok=True)
        shutil.copy(hf_hub_download(IMAGE_MODEL, name), tmp_path / "model")
    for name, number in (("temple/10.png", 9), ("temple/2.PNG", 1), ("flower/2.jpg", 40)):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(FRAMES[number]).save(path)
    (tmp_path / "photos/flower/3.jpg").write_bytes(path.read_bytes()[:2_000])
    (boxes := tmp_path / "boxes.json").write_text('[{"image_id": 10, "bbox": [1, 2, 30, 40], "score": 0.8}]')
    plan = VideoPlan(
        model=str(tmp_path / "model"), folder_labels=True, inline=True, detections=boxes, precision="float32"
    )
    assert make_video_dataset([tmp_path / "photos"], tmp_path / "out", plan).bad_files == 1
    *scenes, thing = samples(tmp_path / "out")
    assert [(row["label"], row["time"]) for row in scenes] == [("flower", None), ("temple", None), ("temple", None)]
    assert [closest_frame(pixels(base64.b64decode(row["uri"].split(",")[1]))) for row in scenes] == [40, 1, 9]
    assert thing["parent"] == scenes[2]["id"]
    assert scenes[1]["features"] == pytest.approx(model.embed([FRAMES[1]])[0], abs=1e-3)
    with pytest.raises(LabelsieveError, match="cannot load the image model"):
        VideoFeatures(tmp_path / "photos")
    with pytest.raises(LabelsieveError, match="no such folder"):
        VideoFeatures("./absent")


def test_classes_come_from_the_outer_folders_and_are_printed(model, tmp_path):
    for number, name in enumerate(("good/part_1", "good/part_2", "scratch/part_1")):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(FRAMES[number]).save(folder / "1.jpg")
    done = labelsieve("features", "video", "photos", "--folder-labels", "--out", "out", cwd=tmp_path)
    assert "the classes 'good' (2), 'scratch' (1)." in done.stdout
    assert [row["label"] for row in samples(tmp_path / "out")] == ["good", "good", "scratch"]


def test_live_frames_go_straight_into_the_loop(model):
    sieve = Sieve()
    for number in (0, 40):
        result = sieve.ask(model.add(FRAMES[number], time=number / 10, boxes=[(10, 10, 90, 90)]))
        assert result.predictions["task"].to_pylist() == ["scene", "object"]
        assert result.requests[0]["uri"].startswith("data:image/jpeg")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_short_type_gives_nearly_the_same_features_under_the_same_name(model, precision):
    short = VideoFeatures(precision=precision)
    assert short.extractor == model.extractor
    assert np.corrcoef(short.embed(FRAMES[:1])[0], model.embed(FRAMES[:1])[0])[0, 1] > 0.998


def test_resizing_as_on_a_gpu_gives_pillows_picture(model):
    import torch

    pillows = np.asarray(Image.fromarray(TEMPLE).resize((224, 224), Image.Resampling.BICUBIC), int)
    assert np.abs(resized(torch.from_numpy(TEMPLE.copy()), 224).numpy() - pillows).mean() < 0.5


def untrained(folder, family, **settings):
    """A tiny model of this family in a folder, and the pixels that it takes for a frame."""
    import torch
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(family, image_size=32, patch_size=8, **sizes, **settings)
    torch.manual_seed(0)
    (network := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    small = np.array(Image.fromarray(FRAMES[0]).resize((32, 32), Image.Resampling.BICUBIC), np.float32)
    return network, torch.from_numpy(small / 127.5 - 1).permute(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("family", "tokens"), [("vit_mae", slice(1, None)), ("ijepa", slice(None)), ("vit_msn", slice(1))]
)
def test_a_model_without_a_pooler_is_pooled_as_it_needs(model, tmp_path, family, tokens):
    network, pixels = untrained(tmp_path, family)
    network.config.mask_ratio = 0.0
    expected = network(pixels).last_hidden_state[0, tokens].mean(0).detach().numpy()
    features = VideoFeatures(tmp_path, precision="float32")
    first, again = (features.embed(FRAMES[:1])[0] for _ in range(2))
    assert first == pytest.approx(expected, abs=1e-4)
    assert (first == again).all()
    assert features.extractor.endswith("-mean") == (family != "vit_msn")


def test_a_model_that_embeds_no_picture_is_refused(model, tmp_path):
    untrained(tmp_path, "vilt", vocab_size=8)
    with pytest.raises(LabelsieveError, match="needs more than a picture"):
        VideoFeatures(tmp_path)
