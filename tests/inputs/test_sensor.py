import csv
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from labelsieve import LabelsieveError, SensorFeatures
from labelsieve.datasets.columns import Columns
from labelsieve.features.previews.plots import window_plot
from labelsieve.features.sensor.dataset import make_sensor_dataset
from labelsieve.features.sensor.sketch import Sketch
from tests.inputs.support import pixels, previews, shrink_chunks
from tests.support.command import labelsieve

CHANNELS = ["acc_x", "acc_y", "acc_z"]
TIMES = np.arange(500) / 50


def motion(times, hertz=3):
    return np.stack([np.sin(2 * np.pi * hertz * times), 0.5 * np.cos(2 * np.pi * times), 1 + 0.1 * times], 1).round(4)


def extracted(times, values, hop=None, **fields):
    extractor = SensorFeatures(CHANNELS, 2, hop)
    return pa.concat_tables([extractor.add(times, values, **fields), extractor.finish()])


def feature(table, name):
    return np.array(table["features"].to_pylist())[:, SensorFeatures(CHANNELS, 2).names.index(name)]


def dataset(tmp_path, rows, header=("time", *CHANNELS), window=2, **options):
    with (tmp_path / "walk.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    make_sensor_dataset([tmp_path / "walk.csv"], tmp_path / "out", window, **options)
    return pq.read_table(tmp_path / "out/samples.parquet")


def readings(times=TIMES, hertz=3):
    return np.column_stack([times, motion(times, hertz)]).tolist()


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        np.arange(2_000) / 200,
        np.r_[0, TIMES[1:-1] + np.random.default_rng(0).uniform(-0.009, 0.009, 498), TIMES[-1]],
        np.delete(TIMES, np.arange(3, 490, 7)),
    ],
    ids=["even", "faster", "jittered", "lossy"],
)
def test_features_describe_the_signal_however_it_was_sampled(times):
    table = extracted(times, motion(times))
    assert table["time"].to_pylist() == [0, 2, 4, 6, 8]
    assert feature(table, "acc_x: deviation") == pytest.approx(0.5**0.5, abs=0.02)
    assert 2 ** feature(table, "acc_x: peak frequency") == pytest.approx(6)
    assert feature(table, "acc_z: mean") == pytest.approx([1.1, 1.3, 1.5, 1.7, 1.9], abs=0.01)
    assert feature(table, "acc_x, acc_y: correlation") == pytest.approx(0, abs=0.02)


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, 500), max_size=12), coarse=st.booleans())
def test_live_readings_give_the_same_samples_however_they_are_divided(cuts, coarse):
    times, values = 1.7e9 + (np.floor(TIMES * 4) / 4 if coarse else TIMES), motion(TIMES)
    values[130:340, 1] = np.nan
    extractor = SensorFeatures(CHANNELS[::-1], 2, 0.7)
    tables = [extractor.add(times[rows], values[rows, ::-1]) for rows in np.split(np.arange(500), sorted(cuts))]
    assert pa.concat_tables([*tables, extractor.finish()]) == extracted(times, values, 0.7)


def test_statistics_are_those_of_the_last_release_and_undated_windows_keep_their_ids():
    small = SensorFeatures(CHANNELS, 2, features="statistics")
    table = pa.concat_tables([small.add(0.3 + TIMES, motion(TIMES)), small.finish()])
    assert (small.extractor, table["id"][4].as_py()) == ("sensor-2s-3ch-85f107", "sensor-887c9eea-4")
    assert np.abs(table["features"].to_pylist()).sum() == pytest.approx(439.3)
    assert extracted(0.3 + TIMES, motion(TIMES))["id"] == table["id"]


def test_impacts_at_two_rates_are_told_apart():
    rng, times = np.random.default_rng(0), np.arange(60 * 2_560) / 25_600

    def vibration(hertz):
        since = (times + rng.normal(0, 1e-4, len(times) // 64).repeat(64)) % (1 / hertz)
        values = rng.normal(size=len(times)) * (1 + 3 * np.exp(-since * 800) * (100 / hertz) ** 0.5)
        return np.array(SensorFeatures(["v"], 0.1).add(times, values)["features"].to_pylist())

    features = np.stack([vibration(100), vibration(120)], axis=1).reshape(120, -1)
    model = make_pipeline(StandardScaler(), RidgeClassifier()).fit(features[:40], [0, 1] * 20)
    assert model.score(features[40:], [0, 1] * 40) > 0.95


def test_no_window_is_made_up_across_a_gap():
    times = np.r_[TIMES[:150], 1e7 + TIMES]
    assert extracted(times, motion(TIMES)[np.arange(650) % 500])["time"].to_pylist() == [
        0,
        *(1e7 + np.arange(0, 10, 2)),
    ]


@pytest.mark.parametrize("scale", [0, 1e-9, 1e9, 1e28])
def test_features_stay_finite_with_missing_values_and_at_any_scale(scale):
    values = motion(TIMES) * scale
    values[::3, 0], values[100:, 2], values[7, 1] = np.nan, np.nan, np.inf
    table = extracted(TIMES, values)
    assert np.isfinite(table["features"].to_pylist()).all()
    assert feature(table, "acc_z: missing").tolist() == [0, 1, 1, 1, 1]
    assert feature(table, "acc_z: mean")[1:] == pytest.approx(1.198 * scale)


def test_a_window_has_a_label_only_if_most_of_its_readings_do():
    labels = ["007"] * 160 + [None] * 100 + [""] * 70 + ["NA"] * 170
    table = extracted(TIMES, motion(TIMES), label=labels, split=["train"] * 450 + ["test"] * 50)
    assert table["label"].to_pylist() == ["007", "007", None, "NA"]


def test_a_live_clock_that_is_set_back_starts_a_new_recording():
    extractor = SensorFeatures(CHANNELS, 2)
    tables = [extractor.add(TIMES, motion(TIMES)), extractor.add(TIMES[:250], 1 + motion(TIMES[:250]))]
    table = pa.concat_tables(tables)
    assert table["time"].to_pylist() == [0, 2, 4, 6, 8, 0, 2]
    assert len(table["id"].unique()) == 7


def test_the_order_of_a_files_rows_does_not_matter(tmp_path, monkeypatch):
    shrink_chunks(monkeypatch, 90)
    rows = [[name, *row] for name, hertz in (("a", 3), ("b", 5)) for row in readings(hertz=hertz)]
    header = ("source", "time", *CHANNELS)
    clean = dataset(tmp_path, rows, header)
    assert clean["source"].to_pylist() == ["a"] * 5 + ["b"] * 5
    shuffled = [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]
    doubled = [row for row in rows for _ in range(2)]
    for other in (rows[::-1], sorted(rows, key=lambda row: row[1]), shuffled, doubled):
        assert dataset(tmp_path, other, header).sort_by("id") == clean


@pytest.mark.parametrize("wild", [1_700_000_063.001, 2e9, 0])
def test_a_wild_stamp_or_a_later_day_in_a_dated_file_changes_no_other_window(tmp_path, wild):
    rows = [[1_700_000_000 + time, *values] for time, *values in readings()]
    clean = dataset(tmp_path, rows)
    assert dataset(tmp_path, [*rows[:150], [wild, 1, 1, 1], *rows[150:]]) == clean
    assert dataset(tmp_path, rows[250:] + rows[:250]) == clean


def test_a_long_table_whose_tags_have_their_own_stamps_gives_the_samples_of_the_wide_one(tmp_path):
    names, values = [f"t{number}" for number in range(90)], np.random.default_rng(0).random((120, 90)).round(3).tolist()
    options = {"window": 60, "features": "statistics"}
    wide = dataset(tmp_path, [[1_700_000_400 + n, *row] for n, row in enumerate(values)], ["time", *names], **options)
    rows = [[1_700_000_400 + n + tag / 100, names[tag], row[tag]] for n, row in enumerate(values) for tag in range(90)]
    assert dataset(tmp_path, rows, ["time", "tag", "value"], **options) == wide
    assert len(wide) == 2


def test_a_column_that_is_named_like_a_label_is_no_channel(tmp_path, caplog):
    rows = [[*row, n // 200 % 2] for n, row in enumerate(readings())]
    assert (
        dataset(tmp_path, rows, ("time", *CHANNELS, "anomaly"))["features"] == dataset(tmp_path, readings())["features"]
    )
    assert "'anomaly'" in caplog.text


def test_recordings_that_each_start_at_zero_are_not_mixed(tmp_path):
    table = dataset(tmp_path, readings() + readings(hertz=5))
    assert table["source"].to_pylist() == ["walk"] * 5 + ["walk#2"] * 5
    assert 2 ** feature(table, "acc_x: peak frequency") == pytest.approx([6] * 5 + [10] * 5)
    assert len(table["id"].unique()) == 10


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        (["time"], lambda moment: [moment.isoformat()]),
        (["Timestamp"], lambda moment: [round(moment.timestamp() * 1_000)]),
        (["time"], lambda moment: [f"{moment:%d/%m/%Y %I:%M:%S.%f %p}"]),
        (["Date", "Time"], lambda moment: [f"{moment:%d %b %Y}", f"{moment:%H:%M:%S.%f}"]),
    ],
)
def test_dates_give_the_same_windows_as_seconds(tmp_path, header, spell):
    start = datetime(2025, 3, 14, 23, 59, 56, tzinfo=UTC)
    rows = [[*spell(start + timedelta(seconds=time)), *values] for time, *values in readings()]
    table = dataset(tmp_path, rows, [*header, *CHANNELS])
    assert table["time"].to_pylist() == [start.timestamp() + each for each in range(0, 10, 2)]
    assert table["features"] == extracted(TIMES, motion(TIMES))["features"]


def test_a_clock_of_whole_seconds_keeps_every_reading(tmp_path):
    table = dataset(tmp_path, [[int(time), *values] for time, *values in readings()])
    assert table["features"] == extracted(TIMES, motion(TIMES))["features"]


def test_times_in_another_unit_are_read_by_name_or_flag_and_otherwise_refused(tmp_path):
    rows = [[round(time * 1_000), *values] for time, *values in readings()]
    with pytest.raises(LabelsieveError, match=r"about 20 s apart.*--time-unit"):
        dataset(tmp_path, rows)
    assert len(dataset(tmp_path, rows, columns=Columns(time_unit="ms"))) == 5
    assert len(dataset(tmp_path, rows, ("Time (ms)", *CHANNELS))) == 5


def test_a_source_too_short_for_a_window_is_counted(tmp_path):
    (path := tmp_path / "a.csv").write_text("source,time,v\nDev,0,1\n" + "".join(f"dev,{n},{n}\n" for n in range(8)))
    assert make_sensor_dataset([path], tmp_path / "out", 4).left_out == {"readings that were alone in their window": 1}


def test_another_dataset_is_never_written_over(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/samples.parquet").write_text("mine")
    with pytest.raises(LabelsieveError, match="choose another --out"):
        dataset(tmp_path, readings())
    assert (tmp_path / "out/samples.parquet").read_text() == "mine"


def test_a_sketch_keeps_the_peak_of_a_long_window():
    signal = np.zeros((1, 50_000))
    signal[0, 25_001] = -7
    text = Sketch(["a"], 2, signal).encode()
    sketch = Sketch.decode(text)
    assert (sketch.signal.min(), sketch.signal.argmin() // 2) == (-7, 32)
    assert (
        len(Sketch([f"channel {n}" for n in range(99)], 2, np.random.default_rng(0).random((99, 999))).encode()) < 1_900
    )


def test_a_plot_says_how_many_channels_it_has_no_room_for():
    names, signal = [f"acc{n // 3}_{'xyz'[n % 3]}" for n in range(15)], np.random.default_rng(0).random((15, 9))
    twelve, fifteen = (Sketch.decode(Sketch(names[:n], 2, signal[:n]).encode()) for n in (12, 15))
    assert (twelve.channels, twelve.not_shown, fifteen.not_shown) == (fifteen.channels, 0, 3)
    assert window_plot(twelve) != window_plot(fifteen)


def test_a_window_that_is_too_large_is_refused_once_and_later_ones_are_made():
    sensor = SensorFeatures([f"c{number}" for number in range(200)], 2, features="statistics", preview_url=None)
    with pytest.raises(LabelsieveError, match="a window may hold"):
        sensor.add(np.linspace(0, 1.9, 50_001), np.zeros((50_001, 200)), source="wrong clock")
    assert len(sensor.add(np.arange(20) / 10, np.zeros((20, 200)), source="good clock")) == 1


def test_a_requested_window_shows_as_a_plot(tmp_path, make_job):
    rows = [",".join(map(str, row)) for row in readings()]
    rows[40], rows[41] = "soon,1,1,1", "0.82,ERR,0.2,1.08"
    (tmp_path / "walk.csv").write_text("\n".join(["time,acc_x,acc_y,$\\z$", *rows]))
    done = labelsieve("features", "sensor", "walk.csv", "--window", 2, "--hop", 1, "--out", "out", cwd=tmp_path)
    assert "line 42: 'soon' is not a time" in done.stderr
    assert "line 43: 'ERR' is not a number" in done.stderr
    assert "9 windows" in done.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["features.json", "samples.parquet"]

    job = make_job()
    job.publish(pq.read_table(tmp_path / "out/samples.parquet").to_pylist())
    job.run()
    with previews() as fetch:
        one, other = (fetch(request["uri"]) for request in job.requests[:2])
        assert [fetch(path).status_code for path in ("/", "/features.json", "/plot/AAAA.png")] == [404] * 3
    assert (one.headers["content-type"], one.headers["access-control-allow-origin"]) == ("image/png", "*")
    assert np.ptp(pixels(one.content), axis=2).max() > 100, "coloured lines"
    assert one.content != other.content
