"""A press that runs, and rattles now and then."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv

from labelsieve.schemas.records import Topic
from tests.operators.support import command

START, HERTZ = 1_800_000_000, 20
SENSOR = {"window": 2, "lateness": 1, "features": "statistics"}


def readings(start, seconds, rattles=(), hertz=HERTZ):
    """Return columns of readings. Times are in seconds after START."""
    times = start + np.arange(round(seconds * hertz)) / hertz
    rattling = np.any([np.zeros(len(times), bool), *((times >= a) & (times < b) for a, b in rattles)], axis=0)
    values = np.random.default_rng(int(start)).normal(size=(2, len(times))) * np.where(rattling, 6, 1)
    return {"time": START + times, "ax": values[0], "ay": values[1], "label": np.where(rattling, "rattle", "run")}


def send(job, columns, source="press", **replaced):
    channels = {name: columns[name].round(3).tolist() for name in ("ax", "ay")} | replaced
    job.topics.create(Topic.READINGS)
    job.send(Topic.READINGS, {"stream": "s", "source": source, "time": columns["time"].tolist(), "channels": channels})


def write_readings(path, columns, source="press", labels=False):
    table = pa.table(columns | {"source": [source] * len(columns["time"])})
    pyarrow.csv.write_csv(table if labels else table.drop_columns(["label"]), path)
    return path


def write_log(path, periods, source="press"):
    lines = [f"{source},{START + start},{START + end},{label}" for start, end, label in periods]
    path.write_text("\n".join(["source,start,end,label", *lines]))
    return path


def taught(make_job, folder, **settings):
    """A job that knows both states from the press's first 200 seconds."""
    job, rattles = make_job(sensor=SENSOR, rate=0, **settings), [(40, 60), (120, 140)]
    send(job, readings(0, 200, rattles))
    log = write_log(folder / "log.csv", [(0, 200, "run"), *((*each, "rattle") for each in rattles)])
    command(job, "labels", "import", log, "--stream", "s")
    job.run()
    return job


def record(job, *flags):
    return list(map(json.loads, command(job, "events", *flags).splitlines()))


def periods(events, label="rattle"):
    """The last word on each event of a class, in seconds after START."""
    last = {each["event_id"]: each for each in events if each["label"] == label}
    return sorted((each["start"] - START, each["end"] and each["end"] - START) for each in last.values())
