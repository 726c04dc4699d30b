"""What `publish --raw` sends of files of readings, and what it says of the rest."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from typer.testing import CliRunner

from labelsieve import LabelsieveError, load_settings
from labelsieve.cli.main import app
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.raw import decode_raw
from labelsieve.schemas.records import Topic
from tests.inputs.support import padded, shrink_chunks, usual_chunks

BERLIN = ZoneInfo("Europe/Berlin")
AUTUMN, SPRING = datetime(2025, 10, 26, 1, tzinfo=UTC), datetime(2025, 3, 30, 1, tzinfo=UTC)
"""When its clocks change."""
NOISE = np.random.default_rng(0).normal(size=(3, 40)).round(3)


class Published:
    """By source: the `times`, the `values` of each channel, and the `first` reading that names the recording."""

    def __init__(self, said, parts):
        self.said, self.times, self.values, self.first = said, {}, {}, {}
        for part in parts:
            self.times.setdefault(part.source, []).extend(part.times)
            self.first[part.source] = part.first
            for name, values in zip(part.channels, part.values.T, strict=True):
                self.values.setdefault(part.source, {}).setdefault(name, []).extend(values)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    shrink_chunks(monkeypatch, 50)


@pytest.fixture
def publish(tmp_path, monkeypatch, caplog):
    """Publishes files, given as keywords with their lines, to a new home."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, settings="", suffix=".csv", **files):
        home = tmp_path / f"home{len(list(tmp_path.glob('home*')))}"
        (tmp_path / "labelsieve.toml").write_text(f"[streams.s.sensor]\nwindow = 600\n{settings}")
        for name, lines in files.items():
            (tmp_path / f"{name}{suffix}").write_text("\n".join(lines))
        caplog.clear()
        command = ["publish", *(name + suffix for name in files), "--raw", "--stream", "s", "--home", str(home), *flags]
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        topics = open_topics(load_settings(home=home))
        try:
            return Published(done.output + caplog.text, decode_raw(topics.read(Topic.READINGS)).readings)
        finally:
            topics.close()

    return run


def table(**columns):
    rows = zip(range(40), *columns.values(), strict=True)
    return [",".join(["time", *columns]), *(",".join(map(str, row)) for row in rows)]


def long_table(**columns):
    return ["time,tag,value", *(f"{n},{name},{values[n]}" for n in range(40) for name, values in columns.items())]


FLAG = [1] * 15 + [0] * 25


@pytest.mark.parametrize("shape", [table, long_table])
@usual_chunks
def test_labels_stay_behind_and_measurements_do_not(publish, shape):
    labels = ["anomaly", "is_anomaly", "Fault", "faultCode", "changepoint", "Machine failure", "occupancy_label"]
    measured = {"fault_current": FLAG, "default": FLAG, "occupancy": FLAG, "speed_target": FLAG}
    measured["temperature_anomaly"] = NOISE[0]
    sent = publish(a=shape(**measured, **dict.fromkeys(labels, FLAG)))
    assert list(sent.values["a"]) == list(measured)
    assert f"Their channels are {', '.join(map(repr, measured))}." in sent.said
    assert f"they are labels: {', '.join(map(repr, labels))}; name a label with --label-column" in sent.said


def test_a_label_is_a_channel_only_if_it_is_named_as_one_and_ids_stay(publish):
    lines = table(ax=NOISE[0], anomaly=FLAG)
    for flags, settings, channels in [
        ((), "", ["ax"]),
        (("--channel-columns", "a*"), "", ["ax"]),
        (("--channel-columns", "ax,anomaly"), "", ["ax", "anomaly"]),
        ((), "channels = ['ax', 'anomaly']", ["ax", "anomaly"]),
    ]:
        sent = publish(*flags, settings=settings, a=lines)
        assert (list(sent.values["a"]), sent.first["a"]) == (channels, (0, 1, NOISE[0, 0]))
    assert "The label column 'anomaly' stayed behind" in publish("--label-column", "anomaly", a=lines).said
    assert "target" in publish(settings="channels = ['x', 'target']", a=table(x=NOISE[0], target=FLAG)).values["a"]
    with pytest.raises(LabelsieveError, match="no channels but 'anomaly'"):
        publish(a=table(anomaly=FLAG))


def test_files_may_have_a_column_more_or_fewer(publish):
    narrow, wide = table(y=NOISE[1], x=NOISE[0]), table(x=NOISE[0], z=NOISE[2], y=NOISE[1])
    for sent in (publish(a=wide, b=narrow), publish(b=narrow, a=wide)):
        assert (sent.values["a"]["z"], sent.values["b"]["y"]) == (list(NOISE[2]), list(NOISE[1]))
        assert np.isnan(sent.values["b"]["z"]).all()
        assert "b.csv: lacks the other files' channels 'z'" in sent.said
        assert sent.first["b"] == (0, *NOISE[:2, 0])
    assert sent.first["a"] == (0, *NOISE[:2, 0]), "a later file's extra column was never in its ids"
    with pytest.raises(LabelsieveError, match=r"b\.csv: has none of the channels"):
        publish(a=narrow, b=table(other=NOISE[0]))


def test_a_file_may_lack_some_of_the_channels_in_the_settings(publish):
    sent = publish(settings="channels = ['x', 'z']", a=table(X=NOISE[0], y=NOISE[1]))
    assert sent.values["a"]["x"] == list(NOISE[0])
    assert "lacks the channels 'z'" in sent.said
    assert "the channels 'y' are not used" in sent.said
    with pytest.raises(LabelsieveError, match="has none of the channels 'z'"):
        publish(settings="channels = ['z']", a=table(x=NOISE[0]))


def test_a_field_that_comes_late_is_named(publish):
    lines = [*(f'{{"time": {n}, "x": {n % 7 / 3}}}' for n in range(90)), '{"time": 90, "x": 1, "battery": 3}']
    assert "the first rows lack them: 'battery'" in publish(suffix=".jsonl", a=padded(lines, a_chunk=60)).said


def test_a_ramp_is_a_channel_outside_the_ids_and_a_counter_is_none(publish):
    steps = np.arange(40)
    ramps = {"temp": steps, "sample_temp_c": 20 + steps / 10, "kiln": 20 + steps / 60, "freezer": steps - 40}
    clocks = {"foo": steps + 1, "record": steps + 500, "bar": 90_000 + 1_000 * steps, "temp_counter": steps + 20}
    sent = publish(a=table(x=NOISE[0], **ramps, **clocks))
    assert (list(sent.values["a"]), sent.first["a"]) == (["x", *ramps], (0, NOISE[0, 0]))
    assert "foo" in publish(settings="channels = ['x', 'foo']", a=table(x=NOISE[0], foo=steps)).values["a"]


def test_two_digit_years_cross_the_century(publish):
    sent = publish(a=["time,x", "31/12/99 23:59:59,1", "01/01/00 00:00:00,2"])
    assert sent.times["a"] == [946_684_799, 946_684_800]


def moments(minutes, start=-120, stop=120, around=AUTUMN):
    return [around + timedelta(minutes=n) for n in range(start, stop, minutes)]


def local(moment):
    return f"{moment.astimezone(BERLIN):%F %T}"


def log(times, zone=""):
    return ["time,x", *(f"{local(time)}{zone},{np.sin(time.timestamp()):.3f}" for time in times)]


@pytest.mark.parametrize(
    "times",
    [
        moments(1),
        moments(1)[::-1],
        moments(30),
        moments(60),
        moments(1, start=20),
        moments(1, stop=-20),
        moments(1, stop=-45) + moments(1, start=5),
        moments(1, around=SPRING),
        moments(10, around=AUTUMN - timedelta(weeks=52)) + moments(10),
    ],
    ids=["minutes", "newest first", "half hours", "hours", "starts in", "ends in", "gap", "spring", "two years"],
)
def test_the_order_of_rows_settles_a_repeated_hour(publish, times):
    sent = publish("--time-zone", "Europe/Berlin", a=log(times))
    assert sent.times == {"a": sorted(time.timestamp() for time in times)}
    assert sent.values["a"]["x"] == pytest.approx(np.sin(sent.times["a"]), abs=1e-3)


def test_a_zone_in_each_cell_settles_it_too(publish):
    assert publish(a=log(moments(5), " Europe/Berlin")).times == {"a": [time.timestamp() for time in moments(5)]}


@pytest.mark.parametrize("by_time", [True, False])
def test_each_series_of_a_long_table_has_its_own_order(publish, by_time):
    series = {("fan", "rpm"): moments(2), ("fan", "temp"): moments(4), ("pump", "rpm"): moments(2, -51, 31)}
    if by_time:
        series["pump", "valve"] = moments(70, -111, 31)
    rows = [(time, *names) for names, times in series.items() for time in times]
    lines = [f"{local(time)},{device},{tag},{time.timestamp() / 7}" for time, device, tag in rows]
    lines = [line for _, line in sorted(zip(rows, lines, strict=True))] if by_time else lines
    flags = "--time-zone", "Europe/Berlin", "--source-column", "device", "--channel-name-column", "tag"
    sent = publish(*flags, a=["time,device,tag,value", *lines])
    assert list(sent.times) == ["fan", "pump"]
    for (device, tag), times in series.items():
        read = np.array(sent.times[device])[~np.isnan(sent.values[device][tag])]
        assert read.tolist() == [time.timestamp() for time in times]


def test_an_hour_that_the_order_does_not_settle_is_never_guessed(publish):
    shuffled = np.random.default_rng(0).permutation(moments(1))
    for times in (sorted(moments(1), key=local), shuffled, moments(1, -60, 0)):
        with pytest.raises(LabelsieveError, match=r"a\.csv, line \d+: 2025-10-26 02:.* came twice.*offset"):
            publish("--time-zone", "Europe/Berlin", a=log(times))
    sent = publish("--time-zone", "Europe/Berlin", a=log(moments(120, -270, 300)))
    assert len(sent.times["a"]) == 4
    assert "left out rows in a repeated hour: 1" in sent.said


def test_a_time_that_the_zone_skips_is_refused(publish):
    with pytest.raises(LabelsieveError, match=r"no 2025-03-30 02:30:00 in Europe/Berlin.*fixed offset"):
        publish("--time-zone", "Europe/Berlin", a=["time,x", "2025-03-30 01:30:00,1", "2025-03-30 02:30:00,2"])


def test_without_a_zone_a_repeated_hour_is_named(publish):
    assert re.search(r"second recording.*'a#2'.*--time-zone", publish(a=log(moments(1))).said)
    assert re.search(r"a\.csv, line 10: the clock steps back.*--time-zone", publish(a=log(moments(15))).said)
    assert "--time-zone" not in publish(a=log(moments(30, -600, -60)[::-1])).said


def test_a_document_of_nested_readings_is_refused_with_what_a_table_needs(publish):
    document = '{"signature": "00", "payload": {"interval_ms": 20, "values": [[1, 2], [3, 4]]}}'
    with pytest.raises(LabelsieveError, match="a table of readings needs a row for each reading") as error:
        publish(suffix=".json", a=[document])
    assert "--" not in str(error.value)


def test_the_flags_that_errors_advise_can_be_given(publish):
    untimed = ["x", *map(str, NOISE[0])]
    with pytest.raises(LabelsieveError, match="--sample-rate"):
        publish(a=untimed)
    assert publish("--sample-rate", "4", a=untimed).times["a"][:3] == [0, 0.25, 0.5]
    sensors = {"accelerometer": table(x=NOISE[0], fault=FLAG), "gyroscope": table(x=NOISE[1])}
    with pytest.raises(LabelsieveError, match="--file-names channels"):
        publish(**sensors)
    [values] = publish("--file-names", "channels", **sensors).values.values()
    assert values == {"accelerometer_x": list(NOISE[0]), "gyroscope_x": list(NOISE[1])}
