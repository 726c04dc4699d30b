"""The promises hold wherever a crash falls, and the verifier notices when they do not."""

import json
import random
from contextlib import contextmanager, suppress

import pytest

from labelsieve.ledger.database.connections import Database
from labelsieve.messaging.topics.local import LocalTopics
from labelsieve.schemas.records import Topic
from tests.support.job import Job
from tools.benchmarks.faults import feeds
from tools.benchmarks.faults.clients import Messages, true_label
from tools.benchmarks.faults.verifier import verify

CAPS = {"rate": 0.25, "max_labels": 16, "max_per_day": 40}


class Crash(Exception):
    pass


class Crashes:
    """Ends the job just before or after one of its durable acts: a commit, or a send."""

    def __init__(self, monkeypatch):
        self.acts_left = -1
        writing, send = Database.writing, LocalTopics.send

        @contextmanager
        def commit(*arguments, **keywords):
            with writing(*arguments, **keywords) as connection:
                yield connection
                self.count()
            self.count()

        def deliver(*arguments):
            self.count()
            ends = send(*arguments)
            self.count()
            return ends

        monkeypatch.setattr(Database, "writing", commit)
        monkeypatch.setattr(LocalTopics, "send", deliver)

    def count(self):
        self.acts_left -= 1
        if self.acts_left == 0:
            raise Crash("the job ends here")

    def run(self, job, acts):
        """Returns whether it crashed."""
        self.acts_left = acts
        with suppress(Crash):
            job.live()
        crashed, self.acts_left = self.acts_left <= 0, -1
        return crashed


def run_schedule(home, seed, crashes, background=False):
    """Three streams share the one partition. One or two copies run, and the number of shards changes."""
    chance, messages = random.Random(seed), Messages(["a", "a", "b", "c"], seed, rows=8)
    rules = CAPS | {"batch_size": 12, "batch_timeout": 60, "strategy": "random", "learner": "softmax", "seed": seed}
    rules["streams"] = feeds.SETTINGS
    jobs = [Job(home, background=background, **rules) for _ in range(1 + seed % 2)]
    try:
        jobs[0].topics.create(Topic.READINGS)
        for _ in range(24):
            job = chance.choice(jobs)
            job.send(Topic.SAMPLES, *messages.next())
            job.send(Topic.READINGS, *(value for _, value in messages.raw(["readings"])))
            asked = job.requests
            for request in chance.sample(asked, min(len(asked), 2)):
                job.answer([request], {request["sample_id"]: true_label(request["sample_id"])})
            leap = chance.choice([0, 0, 0.5, 6, 70])
            for each in jobs:
                each.skipped_seconds += leap
            if crashes.run(job, chance.randrange(1, 120)):
                job.restart(shards=chance.choice([job.settings.shards, 1, 2, 3]))
        job.send(Topic.SAMPLES, *messages.rest())
        job.restart()
        job.run()
        return {topic: [record.value for record in job.topics.read(topic)] for topic in Topic}
    finally:
        for job in jobs:
            job.close()


def verdict_on(topics, home, **caps):
    return verify(topics, f"sqlite:///{home / 'ledger.db'}", **CAPS | caps)


@pytest.mark.parametrize(
    "seed", [0, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, *range(4, 12)))]
)
def test_the_promises_hold_under_random_crashes(tmp_path, monkeypatch, seed):
    verdict = verdict_on(run_schedule(tmp_path, seed, Crashes(monkeypatch), background=seed % 4 > 1), tmp_path)
    assert verdict.broken == {}
    assert (verdict.counts["samples"] > 150, verdict.counts["events"] > 0) == (True, True)
    assert min(verdict.counts["labels bought"], 2 * verdict.counts["answers"]) > 20


@pytest.mark.slow
def test_the_verifier_catches_each_broken_promise(tmp_path, monkeypatch):
    topics = run_schedule(tmp_path, 0, Crashes(monkeypatch))
    request = json.loads(topics["label-requests"][0])
    again = json.dumps(request | {"batch": "another"}).encode()
    unheard = json.dumps({"request_id": request["request_id"], "label": "never learnt"}).encode()
    unsent = [each for each in topics["label-requests"] if request["request_id"].encode() not in each]
    answers = [each for each in topics["labels"] if request["request_id"].encode() not in each]
    faults = {
        "sample lost": {"predictions": topics["predictions"][:3]},
        "request not sent": {"label-requests": unsent, "labels": answers},
        "sample bought twice": {"label-requests": [*topics["label-requests"], again]},
        "answer lost": {"labels": [*topics["labels"], unheard]},
        "window or frame lost": {"samples": [each for each in topics["samples"] if not each.startswith(b"\xff")]},
        "event never ended": {"events": [each for each in topics["events"] if b'"end":null' in each]},
        "version not announced": {"model-versions": []},
    }
    for fault, changes in faults.items():
        assert fault in verdict_on(topics | changes, tmp_path).broken
    assert "stream over budget" in verdict_on(topics, tmp_path, max_labels=3).broken
    assert "day over budget" in verdict_on(topics, tmp_path, max_per_day=5).broken
