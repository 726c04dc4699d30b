"""Readings in the shapes that loggers and public data sets use give the windows of the plain file."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError, SensorFeatures
from labelsieve.datasets.columns import Columns
from labelsieve.features.sensor.dataset import make_sensor_dataset
from tests.inputs.support import shrink_chunks, usual_chunks
from tests.vendors.support import command

COUNT = 60
VALUES = np.random.default_rng(0).normal(size=(2, COUNT, 3)).round(3)
START = datetime(2025, 6, 18, 9, 30, tzinfo=UTC)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    shrink_chunks(monkeypatch, 31)


def rows(form, devices=1):
    """`form` is a line with the fields t, n, x, y, z, d (the device's number), at (a datetime) and ms."""
    return [
        form.format(t=n / 10, n=n + 1, d=d + 1, at=START + timedelta(seconds=n / 10), ms=n * 100, x=x, y=y, z=z)
        for n in range(COUNT)
        for d, (x, y, z) in enumerate(VALUES[:devices, n])
    ]


def windows(tmp_path, header, lines, **columns):
    (path := tmp_path / "a.txt").write_text("\n".join([header, *lines]))
    make_sensor_dataset([path], tmp_path / "out", 2, columns=Columns(**columns))
    return pq.read_table(tmp_path / "out/samples.parquet")


def live(devices=1, **options):
    sensor = SensorFeatures(["x", "y", "z"], 2, **options)
    parts = [(sensor.add(np.arange(COUNT) / 10, each, source="a"), sensor.finish()) for each in VALUES[:devices]]
    return pa.concat_tables([table for pair in parts for table in pair])


def assert_alike(table, devices=1):
    assert table.select(["features", "extractor"]) == live(devices).select(["features", "extractor"])
    assert len(table["source"].unique()) == devices


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("time,x,y,z", "{t},{x},{y},{z};"),
        ("time,x,y,z;", "{t},{x},{y},{z};"),
        ("time\tx\ty\tz", "{t}\t{x}\t{y}\t{z},"),
        ("id,time,x,y,z", "{n},{t},{x},{y},{z}"),
        ("time,seconds_elapsed,x,y,z", "{at},{t},{x},{y},{z}"),
        ("time,foo,bar,x,y,z", "{t},{ms},{n},{x},{y},{z}"),
        ("time,ticks,second,x,y,z", "{t},{n}7,{at:%S},{x},{y},{z}"),
        ("time,activityID,x,y,z", "{t},4,{x},{y},{z}"),
        (",x,y,z", "{at},{x},{y},{z}"),
        (",x,y,z", "{t},{x},{y},{z}"),
        (",x,y,z", "0 days 00:00:0{t},{x},{y},{z}"),
        ("created_at,x,y,z", "{at},{x},{y},{z}"),
        ("time,x,y,z", "{at:%FT%T.%f}+02:00[Europe/Paris],{x},{y},{z}"),
        ('"time" "x" "y" "z"', '"{n}" {t} {x} {y} {z}'),
        ("time\tx\ty\tz", "{n}\t{t}\t{x}\t{y}\t{z}"),
        ("@relation r\n" + "".join(f"@attribute {n} real\n" for n in ("time", *"xyz")) + "@data", "{t},{x},{y},{z}"),
        ("time,sensor,value", "{t},x,{x}\n{t},y,{y}\n{t},z,{z}"),
        (",_time,_value,_field,unit", "{n},{at},{z},z,g\n{n},{at},{x},x,g\n{n},{at},{y},y,g"),
    ],
)
def test_one_device(tmp_path, header, form):
    assert_alike(windows(tmp_path, header, rows(form)))


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("time,device_id,x,y,z", "{t},pump-{d},{x},{y},{z}"),
        ("id,timestamp,x,y,z", "{d},{t},{x},{y},{z}"),
        ("subject,trial,time,x,y,z", "7,{d},{t},{x},{y},{z}"),
        ("source,pumpId,time,x,y,z", "app,{d},{t},{x},{y},{z}"),
        ("time,device,metric,value", "{t},{d},x,{x}\n{t},{d},y,{y}\n{t},{d},z,{z}"),
    ],
)
@pytest.mark.parametrize("interleaved", [True, False])
def test_two_devices(tmp_path, monkeypatch, header, form, interleaved):
    shrink_chunks(monkeypatch, 100)
    lines = rows(form, 2)
    assert_alike(windows(tmp_path, header, lines if interleaved else lines[::2] + lines[1::2]), 2)


def test_a_long_table_may_give_one_channel_after_another_under_a_coarse_clock(tmp_path):
    lines = [line for name in "xyz" for line in rows(f"{{at:%FT%T}},{name},{{{name}}}")]
    assert_alike(windows(tmp_path, "time,variable,value", lines))


@pytest.mark.parametrize("form", ["{t},rig-{d},{x},{y},{z}", "{t},{d},{x},{y},{z}", "{t}{d},rig-{d},{x},{y},{z}"])
def test_series_under_an_unknown_name_are_not_merged(tmp_path, form):
    with pytest.raises(LabelsieveError, match=r"'rig' tells apart.*--source-column 'rig'.*--channel-name-column 'rig'"):
        windows(tmp_path, "time,rig,x,y,z", rows(form, 2))
    assert_alike(windows(tmp_path, "time,rig,x,y,z", rows(form, 2), named={"source": "rig"}), 2)
    assert set(windows(tmp_path, "time,rig,x,y,z", rows(form, 2), named={"source": ""})["source"].to_pylist()) == {"a"}


def test_a_flag_makes_channels_of_a_row_for_each_sensor(tmp_path):
    windows(tmp_path, "time,kind,x,y,z", rows("{t},s{d},{x},{y},{z}", 2), named={"channel_name": "kind"})
    channels = json.loads((tmp_path / "out/features.json").read_text())["channels"]
    assert channels == ["s1_x", "s1_y", "s1_z", "s2_x", "s2_y", "s2_z"]


@usual_chunks
def test_a_counter_that_wraps_round_is_neither_a_channel_nor_a_device(tmp_path):
    levels = np.random.default_rng(0).integers(0, 30, 400)
    windows(tmp_path, "time,seq,foo,level", [f"{n // 2 / 5},{n % 4},{n % 16},{levels[n]}" for n in range(400)])
    assert json.loads((tmp_path / "out/features.json").read_text())["channels"] == ["level"]


def test_a_ramp_and_a_switch_stay_channels(tmp_path):
    windows(tmp_path, "time,x,level,valve", [f"{n / 10},{n % 7 / 3},{n * 0.37},{n // 9 % 2}" for n in range(COUNT)])
    assert json.loads((tmp_path / "out/features.json").read_text())["channels"] == ["x", "level", "valve"]


@pytest.mark.parametrize(("header", "form"), [("x,y,z", "{x},{y},{z}"), (",x,y,z", "{n},{x},{y},{z}")])
def test_readings_without_times_need_their_rate(tmp_path, header, form):
    with pytest.raises(LabelsieveError, match="--sample-rate"):
        windows(tmp_path, header, rows(form))
    assert_alike(windows(tmp_path, header, rows(form), sample_rate=10))
    assert_alike(windows(tmp_path, f"{header},device", rows(form + ",{d}", 2), sample_rate=10), 2)


def test_the_extractors_name_follows_window_and_channels_while_a_window_keeps_its_id(tmp_path):
    name = SensorFeatures(["x", "y", "z"], 2).extractor
    assert name.startswith("sensor-2s-3ch-")
    assert SensorFeatures(["Z", "X", "Y"], 2.0, hop=1).extractor == name
    others = [SensorFeatures(list(channels), window) for channels, window in (("xyz", 3), ("xy", 2), ("xyw", 2))]
    assert len({name, *(each.extractor for each in others)}) == 4

    some = windows(tmp_path, "time,x,y,z", rows("{t},{x},{y},{z}"), features=["x", "y"])
    assert some == live(use=["x", "y"]).select(some.column_names)
    assert some["id"] == live()["id"]
    assert some["extractor"][0].as_py() == others[1].extractor
    assert live(extractor="")["extractor"].null_count == 3


def test_publishing_can_leave_the_features_unnamed(tmp_path, make_job):
    job = make_job()
    windows(tmp_path, "time,x,y,z", rows("{t},{x},{y},{z}"))
    command(job, "publish", tmp_path / "out", "--stream", "old", "--extractor", "")
    command(job, "publish", tmp_path / "out", "--stream", "new")
    job.run()
    assert list(job.stats("old").widths) == ["default"]
    assert list(job.stats("new").widths) == [f"default\0{live()['extractor'][0]}"]
