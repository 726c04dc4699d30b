"""The recipes for gateways' own messages work through real Kafka, as do the commands that read such records again."""

import numpy as np
import pyarrow as pa
import pytest

from labelsieve import SensorFeatures, Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.records import Topic
from tests.operators.support import words
from tests.support.command import json_lines, labelsieve
from tests.support.gateways import RECIPES, SOURCE, STREAM, TIME, VALUES, cells, decoded, write_topic
from tests.support.servers import environment

pytestmark = [pytest.mark.kafka, pytest.mark.slow]
STREAMS = {STREAM: {"sensor": {"window": 2, "features": "statistics"}}}
TIMES = TIME + np.arange(90) / 10
READINGS = np.random.default_rng(0).normal(size=(len(TIMES), len(VALUES))).round(3)


def feed(recipe):
    """Nine seconds of readings in a recipe's shape."""
    rows = zip(TIMES.tolist(), READINGS.tolist(), strict=True)
    return [record for time, row in rows for record in recipe.records(time, dict(zip(VALUES, row, strict=True)))]


def settings_for(on_kafka, recipe, records):
    inputs = {"readings": recipe.settings | {"topic": write_topic(on_kafka, records)}}
    return on_kafka | {"streams": STREAMS, "inputs": inputs}


def wide_windows(rows=slice(None)):
    features = SensorFeatures(list(VALUES), 2, features="statistics")
    tables = [features.add(TIMES[rows], READINGS[rows], source=SOURCE), features.finish()]
    return {row["id"]: row["features"] for row in pa.concat_tables(tables).to_pylist()}


def windows(job):
    return {row["id"]: row["features"] for row in job.rows(Topic.SAMPLES)}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_reads_its_records(on_kafka, name):
    with open_topics(Settings(**settings_for(on_kafka, RECIPES[name], RECIPES[name].records()))) as topics:
        raw = decoded(topics)
    assert (cells(raw), raw.letters) == ([(SOURCE, TIME, *value) for value in VALUES.items()], [])


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_the_windows_of_wide_rows(make_job, on_kafka, name):
    job = make_job(**settings_for(on_kafka, RECIPES[name], feed(RECIPES[name])))
    job.run()
    assert (windows(job), job.dead_letters) == (wide_windows(), [])
    assert len(windows(job)) == 4
    if name == "One tag a message":
        assert "text passed over 'Quality'" in words(job, "status")


def test_messages_refused_for_a_wrong_path_are_sent_again_once_it_is_mended(make_job, on_kafka):
    rows = [{"t": time, "flow": flow, "pressure": bar} for time, (flow, bar) in zip(TIMES, READINGS, strict=True)]
    records = [{"key": SOURCE, "value": {"rows": rows[at : at + 30]}} for at in range(0, len(rows), 30)]
    source = {"topic": write_topic(on_kafka, records), "stream": STREAM}
    fields = {"source": "$key", "time": "rows[*].t", "channels": "rows[*]"}
    wrong = {"readings": source | {"fields": fields | {"time": "rows[*].ts"}}}
    job = make_job(streams=STREAMS, inputs=wrong, **on_kafka)
    job.run()
    assert ["nothing at rows[*].ts" in letter["detail"] for letter in job.dead_letters] == [True] * 3

    mended = {"readings": source | {"fields": fields}}
    env = environment(home=job.settings.home, streams=STREAMS, inputs=mended, **on_kafka)
    assert "Sent 3 again" in labelsieve("dead-letters", "resend", "--all", env=env).stdout
    job.run()
    assert (windows(job), len(job.dead_letters)) == (wide_windows(), 3)


def test_tail_and_erasure_see_each_source_of_a_message(make_job, on_kafka):
    # A lost reading keeps the later windows open until the erasure.
    sources, kept = ("the ward", SOURCE), np.arange(len(TIMES)) != 45
    records = [
        {"value": [{"id": source, "t": time, "flow": flow, "pressure": bar} for source in sources]}
        for time, (flow, bar) in zip(TIMES[kept], READINGS[kept], strict=True)
    ]
    fields = {"source": "[*].id", "time": "[*].t", "channels": "[*]"}
    inputs = {"readings": {"topic": write_topic(on_kafka, records), "stream": STREAM, "fields": fields}}
    job = make_job(streams=STREAMS, inputs=inputs, **on_kafka)
    env = environment(home=job.settings.home, streams=STREAMS, inputs=inputs, **on_kafka)
    first = {"stream": STREAM, "time": TIME, "channels": dict(zip(VALUES, READINGS[0], strict=True))}
    shown = json_lines(labelsieve("tail", "readings", env=env).stdout)
    assert (shown[:2], len(shown)) == ([first | {"source": source} for source in sources], 2 * kept.sum())

    job.live()
    labelsieve("labels", "erase", "--source", "the ward", env=env)
    before = windows(job)
    job.restart()
    job.run()
    assert windows(job) == before | wide_windows(kept) != before
