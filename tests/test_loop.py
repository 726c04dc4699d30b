"""The whole loop through the real program and the real Beam pipeline."""

import signal
import subprocess

from labelsieve import Publisher
from labelsieve.schemas.records import Topic
from tests.support.command import COMMAND, json_lines, labelsieve, wait_for
from tests.support.data import blobs


def test_until_idle_closes_open_batches_refits_and_exits(make_job):
    job = make_job()
    home = ("--home", job.settings.home)
    samples, truth = blobs(100)
    job.send(Topic.SAMPLES, *({"stream": "s", **sample} for sample in samples))
    labelsieve("run", "--until-idle", "--rate", 0.08, *home)
    requests = json_lines(labelsieve("tail", "label-requests", *home).stdout)
    assert len(requests) == 8
    assert [row["label"] for row in job.predictions] == [None] * 100

    job.answer(requests, truth)
    labelsieve("run", "--until-idle", *home)
    assert [(note["version"], note["human_labels"]) for note in job.versions] == [(1, 8)]
    assert [row["model_version"] for row in job.predictions] == [0] * 100 + [1] * 100


def test_the_pipeline_is_live_and_sigterm_stops_it_cleanly(make_job):
    job = make_job()
    process = subprocess.Popen([*COMMAND, "run", "--rate", "0.1", "--home", job.settings.home], stderr=subprocess.PIPE)
    try:
        with Publisher("s", job.settings) as publisher:
            samples, truth = blobs(200)
            publisher.publish(samples, batch="first")
            job.answer(wait_for(lambda: job.requests), truth)
            wait_for(lambda: job.versions)
            later, later_truth = blobs(200, first=200)
            publisher.publish(later, batch="later")
            wait_for(lambda: len(job.predictions) == 600)
        process.send_signal(signal.SIGTERM)
        _, errors = process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode == 0
    assert b"Traceback" not in errors
    assert sum(row["label"] == (truth | later_truth)[row["id"]] for row in job.predictions) > 340
    partitions = job.topics.partitions(Topic.SAMPLES, Topic.LABELS)
    assert job.ledger.committed_offsets(partitions) == job.topics.ends(partitions)
