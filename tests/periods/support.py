"""A press that hums and rattles in turn, and an annotator who marks what it did."""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq

from labelsieve.messaging.edits.editor import Editor
from labelsieve.schemas.records import Topic
from labelsieve.stages.edits import periods
from tests.operators.support import command

START, HERTZ, STATE_SECONDS = 1_800_000_000, 20, 40
SENSOR = {"window": 2, "lateness": 1, "features": "statistics"}


def state_at(time):
    return ("hum", "rattle")[int(time % START // STATE_SECONDS) % 2]


def send_readings(job, seconds, start=START, source="press", **fields):
    times = start + np.arange(seconds * HERTZ) / HERTZ
    loudness = np.where(times % START // STATE_SECONDS % 2, 4, 1)
    values = np.random.default_rng(int(start)).normal(size=(3, len(times))) * loudness
    channels = dict(zip(["ax", "ay", "spare"], values.round(3).tolist(), strict=True))
    job.topics.create(Topic.READINGS)
    job.send(Topic.READINGS, {"stream": "s", "source": source, "time": times.tolist(), "channels": channels} | fields)


def true_periods(request):
    first, last = request["start"], request["end"]
    changes = np.arange(first // STATE_SECONDS + 1, np.ceil(last / STATE_SECONDS)) * STATE_SECONDS
    edges = [first, *changes.tolist(), last]
    return [{"start": a, "end": b, "label": state_at(a)} for a, b in pairwise(edges)]


def answer(job, request, **fields):
    job.send(Topic.LABELS, {"request_id": request["request_id"], **fields})


def mark_all(job):
    for request in job.open_requests:
        answer(job, request, periods=true_periods(request))
    job.run()


def import_periods(job, *rows, source="press", annotator=None):
    """Each row is a start and an end, in seconds after START, and a label."""
    given = [periods.GivenPeriod("", source, START + a, START + b, label, "default", annotator) for a, b, label in rows]
    with Editor(job.ledger) as editor:
        editor.edit("s", partial(periods.propose, given=given))


def exported(job):
    command(job, "labels", "export", path := job.settings.home / "labels.parquet")
    return pq.read_table(path).to_pylist()


def labels_by_time(job, extractor="sensor-"):
    return {
        row["time"] % START: row["label"]
        for row in exported(job)
        if (row["extractor"] or extractor).startswith(extractor)
    }
