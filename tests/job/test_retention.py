"""Disk is bounded, but never at the cost of what is unread or open."""

import pytest

from labelsieve import LabelsieveError
from labelsieve.schemas.records import Topic
from tests.support.data import blobs


def test_local_topics_drop_only_what_is_handled(make_job):
    job = make_job(local_retention_mb=0.001, batch_timeout=1e6, rate=0.1)
    job.learn(*blobs(100), batch="handled")
    job.publish(blobs(5, first=100)[0], "open", part=0, parts=2)
    job.publish(blobs(100, first=200)[0], "unanswered")
    job.live(0)
    job.live(10)
    job.live(10)
    assert {row["batch"] for row in job.rows(Topic.SAMPLES)} == {"open", "unanswered"}
    assert [each["request_id"] for each in job.requests] == [each["request_id"] for each in job.open_requests] != []
    job.restart()
    job.run()
    assert job.stats().samples == 205


def test_old_weights_are_pruned_and_numbers_never_reused(make_job):
    job = make_job(keep_versions=2, rate=0.2)
    for first in range(0, 400, 100):
        job.learn(*blobs(100, first=first), batch=str(first))
        job.restart()
    assert [(note["version"], kept) for note, kept in job.ledger.versions("s")] == [
        (1, False),
        (2, False),
        (3, True),
        (4, True),
    ]
    with pytest.raises(LabelsieveError, match="pruned"):
        job.ledger.weights("s", 1)


def test_messages_committed_before_a_crash_are_sent_after_it(make_job, monkeypatch):
    job = make_job(rate=0.1)
    job.publish(blobs(100)[0])

    send = type(job.topics).send

    def fail(topics, messages):
        if messages[0].topic == Topic.LABEL_REQUESTS:
            raise InterruptedError("the job ends here")
        return send(topics, messages)

    with monkeypatch.context() as patch:
        patch.setattr(type(job.topics), "send", fail)
        with pytest.raises(InterruptedError):
            job.run()
    decided = job.open_requests
    assert (len(decided), job.requests) == (10, [])
    job.restart(seed=7)
    job.run()
    assert (job.requests, len(job.standing), job.dead_letters) == (decided, 100, [])


def test_new_topics_under_an_old_ledger_are_read_from_their_start(make_job):
    job = make_job()
    job.publish(blobs(10)[0])
    job.run()
    other = make_job(topic_prefix="other.")
    other.publish(blobs(10, first=10)[0])
    other.run()
    assert other.stats().samples == 20
