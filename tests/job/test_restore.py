"""A ledger that is restored from a backup loses no answer and buys nothing again."""

import pytest

from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command
from tests.support.data import blobs
from tests.support.ledgers import copy_database


def work_since_a_backup(job):
    """Returns the labels of all samples, and a function that restores the backup."""
    ledger, backup, truth = job.settings.home / "ledger.db", job.settings.home / "backup.db", {}
    for turn in range(4):
        samples, labels = blobs(200, first=200 * turn)
        truth |= labels
        job.learn(samples, truth, str(turn), stream="s" if turn < 3 else "new")
        if not turn:
            copy_database(ledger, backup)
    return truth, lambda: copy_database(backup, ledger)


@pytest.mark.parametrize("stopped", [True, False])
@pytest.mark.slow
def test_requests_spend_and_version_numbers_are_taken_back(make_job, stopped):
    job = make_job(rate=0.2, max_per_day=150, price=0.5)
    _, restore = work_since_a_backup(job)
    asked, versions = job.requests, {(note["stream"], note["version"]) for note in job.versions}
    still_open = job.open_requests
    assert len(asked) == 150
    if stopped:
        job.restart()
    restore()
    job.publish(blobs(200, first=5_000)[0], "after")
    job.run()

    assert (job.requests, job.dead_letters, job.open_requests) == (asked, [], still_open)
    status = as_json(job, "status")
    assert status["job"]["bought_today"] == 150
    assert sum(each["human_labels"] for each in status["streams"].values()) == 150 - len(still_open)
    assert sum(each["cost"] for each in status["streams"].values()) == 75
    assert (status["streams"]["s"]["samples"], status["streams"]["new"]["samples"]) == (800, 200)
    later = [(note["stream"], note["version"]) for note in job.versions[len(versions) :]]
    assert {stream for stream, _ in later} == {"s", "new"}
    assert not versions & set(later)


def test_past_purchases_keep_their_price(make_job):
    job = make_job(rate=0.2, price=2)
    _, restore = work_since_a_backup(job)
    job.restart(price=0.5)
    restore()
    job.run()
    status = as_json(job, "status")["streams"].values()
    assert sum(each["cost"] for each in status) == sum(each["spent_this_month"] for each in status) == 2 * 160


def test_nothing_is_bought_until_a_gap_in_the_requests_is_accepted(make_job):
    job = make_job(rate=0.2)
    _, restore = work_since_a_backup(job)
    job.restart(local_retention_mb=0.001)
    with open_topics(job.settings) as topics:
        topics.trim(Topic.LABEL_REQUESTS)
    job.restart(local_retention_mb=256)
    restore()
    held = job.requests
    job.run()
    status = as_json(job, "status")["streams"]["s"]
    assert (job.requests, status["blocked_by"]) == (held, "restore_gap")
    assert "accept-gap" in status["why"]
    assert "Accepted the loss" in command(job, "accept-gap")
    job.run()
    assert len(job.requests) > len(held)
