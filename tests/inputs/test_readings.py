"""Readings as loggers write them give the windows of the clean file, or an error that names the flag to give."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.io import wavfile

from labelsieve import LabelsieveError
from labelsieve.datasets.columns import Columns
from labelsieve.features.sensor.dataset import make_sensor_dataset

VALUES = np.random.default_rng(0).normal((20, 1_050), 3, (40, 2)).round(2)
HEADER = "time,heat,power"
START = 1_741_942_800


def lines(form="2025-03-14T09:00:{n:02}Z,{heat},{power}"):
    return [form.format(n=n, heat=heat, power=power) for n, (heat, power) in enumerate(VALUES)]


@pytest.fixture
def windows(tmp_path):
    def read(*text, paths=None, window=10, **columns):
        (tmp_path / "a.csv").write_text("\n".join(text))
        make_sensor_dataset(paths or [tmp_path / "a.csv"], tmp_path / "out", window, columns=Columns(**columns))
        return pq.read_table(tmp_path / "out/samples.parquet", columns=["time", "features"]).to_pydict()

    return read


@pytest.mark.parametrize(
    "text",
    [
        [HEADER, *lines()[:20], "time,power,heat", *lines("2025-03-14T09:00:{n:02}Z,{power},{heat}")[20:]],
        [*(f"Setting {n}:,option a" for n in range(90)), HEADER, *lines()],
        [HEADER, *lines("2025-03-14 09:00:{n:02},{heat} °C,{power} W")],
        ["Plot Title", '#,"Date Time, GMT-05:00",heat,power', *lines("{n},03/14/25 04:00:{n:02} AM,{heat},{power}")],
        ["Time (Europe/Paris),heat,power", *lines("2025-03-14 10:00:{n:02},{heat},{power}")],
    ],
    ids=["another header", "long preamble", "units in cells", "offset in header", "zone in header"],
)
def test_dated_readings(windows, text):
    found = windows(*text)
    assert found == windows(HEADER, *lines())
    assert found["time"] == [START + n for n in (0, 10, 20, 30)]


@pytest.mark.parametrize(
    ("head", "time"),
    [
        ("Time (sec),heat,power", "{n}"),
        ("Time,heat,power\nms,degC,W", "{n}000"),
        ("Logger,bench 2\nDate,2025-03-14\nTime,09:00:00\n\nelapsed,heat,power", "{n}"),
    ],
)
def test_times_from_zero(windows, head, time):
    assert windows(head, *lines(time + ",{heat},{power}")) == windows(HEADER, *lines("{n},{heat},{power}"))


def test_a_short_row_is_named_and_left_out(windows, caplog):
    rows = lines()
    without = windows(HEADER, *rows[:4], *rows[5:])
    assert windows(HEADER, *rows[:4], "2025-03-14T09:00:04Z,1055", *rows[5:]) == without
    assert "line 6: the row has 2 cells" in caplog.text


def test_a_marker_is_refused_until_a_flag_says_what_it_is(windows):
    marked, blank = ([*lines()[:4], f"2025-03-14T09:00:04Z,{cell},1050", *lines()[5:]] for cell in ("-9999", ""))
    with pytest.raises(LabelsieveError, match=r"line 6: -9999.*--missing=-9999"):
        windows(HEADER, *marked)
    assert (
        windows(HEADER, *marked, missing=["-9999"]) == windows(HEADER, *blank) != windows(HEADER, *marked, missing=[])
    )


def test_on_and_off_are_a_channel(windows):
    words, digits = ([f"{line},{pair[n // 3 % 2]}" for n, line in enumerate(lines())] for pair in (("Off", "ON"), "01"))
    assert windows(f"{HEADER},valve", *words) == windows(f"{HEADER},valve", *digits)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ([HEADER, *lines()[:20], "time,heat,flow", *lines()[20:]], "line 22: the columns change"),
        (["Time (CST),heat,power", *lines("2025-03-14 03:00:{n:02},{heat},{power}")], "--time-zone"),
        ([HEADER, *lines("{n},{heat},{power} W"), "40,20,1.05 kW"], "changes its unit from W to kW"),
    ],
)
def test_what_could_be_misread_is_refused(windows, text, cause):
    with pytest.raises(LabelsieveError, match=cause):
        windows(*text)


def test_a_file_for_each_sensor_is_joined_by_a_flag(windows, tmp_path):
    paths = [tmp_path / "Accelerometer.csv", tmp_path / "Gyroscope.csv"]
    for path, name in zip(paths, ("heat", "power"), strict=True):
        path.write_text("\n".join(["time,x", *lines(f"{{n}},{{{name}}}")]))
    with pytest.raises(LabelsieveError, match="--file-names channels"):
        windows(paths=paths)
    assert windows(paths=paths, file_names="channels") == windows(HEADER, *lines("{n},{heat},{power}"))


def test_a_column_of_one_file_is_not_read_as_one_of_another_with_a_different_sign(tmp_path):
    paths = [tmp_path / "left.csv", tmp_path / "right.csv"]
    for path, header in zip(paths, ("time,heat,T+", "time,Heat,T-"), strict=True):
        path.write_text("\n".join([header, *lines()]))
    assert make_sensor_dataset(paths, tmp_path / "out", 10).channels == ["heat", "T+", "T-"]


def test_a_wav_file_is_readings(windows, tmp_path):
    frames = np.random.default_rng(0).integers(-32_768, 32_767, (512, 2), np.int16)
    wavfile.write(tmp_path / "a.wav", 128, frames)
    rows = [f"{n / 128},{left / 32_768},{right / 32_768}" for n, (left, right) in enumerate(frames)]
    assert windows(paths=[tmp_path / "a.wav"], window=1) == windows("time,channel1,channel2", *rows, window=1)
