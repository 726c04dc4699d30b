"""Dead letters can be listed, and sent again once their cause is mended."""

import numpy as np
import pytest

from labelsieve import LabelsieveError, Publisher
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command, words
from tests.support.data import NAMES, blobs
from tests.vendors.support import labels_held


def test_letters_are_listed_with_reason_and_position_and_can_be_filtered(make_job):
    job = make_job()
    samples, _ = blobs(10)
    samples[3] |= {"features": [1.0], "id": "\x1b[2J[b]"}
    job.publish(samples)
    job.send(Topic.LABELS, b"not json")
    job.run()
    [letter] = as_json(job, "dead-letters", "list", "--stream", "s")
    assert (letter["reason"], letter["topic"], letter["offset"], letter["row"]) == ("wrong_width", "samples", 0, 3)
    assert [each["payload"] for each in as_json(job, "dead-letters", "list", "--reason", "undecodable")] == ["not json"]
    listing = words(job, "dead-letters", "list")
    assert r"\x1b[2J[b]" in listing
    assert "Showing 2 of 2" in listing


def test_a_resent_message_is_taken_once_its_cause_is_mended(make_job):
    job = make_job(max_streams=1)
    job.publish(blobs(5)[0])
    job.run()
    job.publish(blobs(200)[0], stream="large")
    job.publish(blobs(5)[0], stream="small")
    job.run()
    assert ["payload" in letter for letter in job.dead_letters] == [False, True]
    job.restart(max_streams=3)
    assert "Sent 2 again" in command(job, "dead-letters", "resend", "--reason", "too_many_streams")
    assert "No dead letters match" in command(job, "dead-letters", "resend", "--all")
    job.run()
    assert (job.stats("large").samples, job.stats("small").samples) == (200, 5)
    assert as_json(job, "dead-letters", "list") == []


@pytest.mark.parametrize("topics", [None, pytest.param("on_kafka", marks=[pytest.mark.kafka, pytest.mark.slow])])
@pytest.mark.parametrize("width", [8, 5_000])
def test_a_row_is_resent_alone_from_its_payload_or_its_topic(make_job, request, topics, width):
    job = make_job(classes=("ant", "bee"), **(request.getfixturevalue(topics) if topics else {}))
    features = np.random.default_rng(0).normal(size=(4, width))
    with Publisher("s", job.settings) as publisher:
        publisher.publish(features, id=range(4), label=["ant", "cat", "bee", "cat"])
    job.run()
    assert ["payload" in letter for letter in job.dead_letters] == [width == 8] * 2
    job.restart(classes=NAMES)
    command(job, "dead-letters", "resend", "--all")
    job.run()
    assert sorted(job.standing) == ["0", "1", "2", "3"]
    assert (job.stats().repeated_samples, job.stats().human_labels) == (2, 4)


def test_a_resent_answer_does_not_overrule_a_later_correction(make_job):
    job = make_job(classes=("ant", "bee"), rate=0.1)
    job.publish(blobs(20)[0])
    job.run()
    corrected, left = (request["request_id"] for request in job.requests)
    job.send(Topic.LABELS, *({"request_id": each, "label": "cat"} for each in (corrected, left)))
    job.send(Topic.LABELS, {"request_id": corrected, "label": "ant"})
    job.run()
    job.restart(classes=NAMES)
    command(job, "dead-letters", "resend", "--all")
    job.run()
    assert [labels_held(job)[request["sample_id"]] for request in job.requests[:2]] == ["ant", "cat"]


def test_a_letter_whose_record_is_gone_is_reported_and_stays_listed(make_job):
    job = make_job(local_retention_mb=0.001)
    job.send(Topic.SAMPLES, b"\xff", b"x" * 2_000)
    job.run()
    job.live(10)
    with pytest.raises(LabelsieveError, match="1 could not be sent, first number 1"):
        command(job, "dead-letters", "resend", "--all")
    assert [each["number"] for each in as_json(job, "dead-letters", "list")] == [1]


def test_nothing_is_sent_without_a_clear_choice_or_to_topics_that_the_job_never_read(make_job):
    job = make_job()
    job.send(Topic.SAMPLES, b"{")
    job.run()
    with pytest.raises(LabelsieveError, match="say which"):
        command(job, "dead-letters", "resend")
    with pytest.raises(LabelsieveError, match="the number 7, so nothing was sent"):
        command(job, "dead-letters", "resend", 1, 7)
    job.settings = job.settings.model_copy(update={"topic_prefix": "other."})
    with pytest.raises(LabelsieveError, match="never read these topics"):
        command(job, "dead-letters", "resend", 1)
    with open_topics(job.settings) as other:
        assert (len(list(job.topics.read(Topic.SAMPLES))), len(list(other.read(Topic.SAMPLES)))) == (1, 0)
