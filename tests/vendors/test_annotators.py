"""Several annotators: votes, the consensus, labels that look wrong and retraction."""

import csv
import random
from collections import Counter

import numpy as np
import pytest

from labelsieve import Sieve
from labelsieve.schemas.records import Topic
from tests.support.command import json_lines
from tests.support.data import NAMES, blobs
from tests.vendors.support import asked, command, labels_held


def asking(count, votes):
    """A stream that has asked about all its samples."""
    sieve = Sieve(rate=1, votes=votes, learner="softmax", strategy="random")
    samples = blobs(count * votes)[0]
    asked = [request["sample_id"] for request in sieve.ask(samples).requests]
    assert len(asked) == count
    return sieve, asked


def standing(sieve):
    return {row["id"]: row["label"] for row in sieve.export_labels().to_pylist()}


def say(job, request, label, annotator, **fields):
    job.send(Topic.LABELS, {"request_id": request["request_id"], "label": label, "annotator": annotator, **fields})


def test_a_request_stays_open_for_its_votes_and_each_is_paid_for(make_job):
    job = make_job(rate=1, votes=3, max_labels=7)
    requests, _ = asked(job, 10)
    assert (len(requests), job.stats().spent, requests[0]["votes"]) == (2, 6, 3)
    for label, annotator, pending in [("dog", "ann", 2), ("cat", "ann", 2), ("Cat", "bob", 2), ("dog", "cy", 1)]:
        say(job, requests[0], label, annotator)
        job.run()
        assert job.stats().pending == pending
    assert list(labels_held(job).values()) == ["cat"]
    records = {who: (each.agreed, each.compared) for who, each in job.stats().annotators.items()}
    assert records == {"ann": (1, 2), "bob": (1, 2), "cy": (0, 2)}


def test_a_request_that_expires_with_some_of_its_votes_is_answered(make_job):
    job = make_job(rate=1, votes=2, expire_after=100)
    requests, _ = asked(job, 4)
    say(job, requests[0], "cat", "ann")
    job.run()
    job.live(200)
    assert job.stats().statuses == {"answered": 1, "expired": len(requests) - 1, "pending": 0, "skipped": 0}


def test_weighing_by_agreement_beats_a_plain_majority():
    rng = np.random.default_rng(0)
    skill = {"ann": 0.95, "bob": 0.9, "cy": 0.85, "dee": 0.2, "eli": 0.2}
    (sieve, asked), votes = asking(200, 3), {who: {} for who in skill}
    truth = dict(zip(asked, rng.choice(NAMES, len(asked)).tolist(), strict=True))
    for name, right in truth.items():
        for who in rng.choice(list(skill), 3, replace=False):
            votes[who][name] = (
                right if rng.random() < skill[who] else rng.choice([each for each in NAMES if each != right])
            )
    for who, own in votes.items():
        sieve.answer(own, annotator=who)
    labels = standing(sieve)
    majority = {
        name: Counter(own[name] for own in votes.values() if name in own).most_common(1)[0][0] for name in labels
    }
    assert sum(labels[name] == truth[name] for name in labels) > sum(majority[name] == truth[name] for name in labels)


def test_a_repeat_does_not_tip_a_tie():
    sieve, [name] = asking(1, 2)
    for who, label in [("ann", "cat"), ("bob", "dog"), ("ann", "cat")]:
        sieve.answer({name: label}, annotator=who)
    assert (standing(sieve), sieve.stats.disputed) == ({}, 1)


def test_a_reviewer_who_corrects_many_people_is_not_discounted_for_it():
    sieve, asked = asking(20, 1)
    for number in range(4):
        sieve.answer(dict.fromkeys(asked[number::4], "wrong"), annotator=f"worker {number}")
    sieve.answer(dict.fromkeys(asked, "right"), annotator="reviewer")
    assert standing(sieve) == dict.fromkeys(asked, "right")


def test_the_running_counts_always_match_the_votes():
    (sieve, asked), chance, last = asking(3, 2), random.Random(0), {}
    for _ in range(60):
        name, who, label = chance.choice(asked), chance.choice("xyz"), chance.choice(["a", "b", None, "retract"])
        if label == "retract":
            sieve.retract([name], annotator=who)
            last |= {(name, who): (last[name, who][0], False)} if (name, who) in last else {}
        else:
            sieve.answer({name: label}, annotator=who)
            if (name, who) not in last or last[name, who][0] != label:
                last[name, who] = label, label is not None
        votes = [
            {who: label for (each, who), (label, stands) in last.items() if stands and each == name} for name in asked
        ]
        assert sum(sieve.stats.statuses.values()) == 3
        assert sieve.stats.disputed == sum(sorted(own.values()) == ["a", "b"] for own in votes)
        for who, record in sieve.stats.annotators.items():
            pairs = [own[who] == label for own in votes if who in own for other, label in own.items() if other != who]
            assert (record.agreed, record.compared) == (sum(pairs), len(pairs))


@pytest.fixture
def bad_day(make_job):
    """A job in which `sloppy` gave the first five of 60 labels, all wrong. The rows are wide enough to memorise."""
    job = make_job(rate=1, max_open=100, price=0.5, streams={"s": {"seed": 7}})
    requests, truth = asked(job, 60, width=100, spread=1.5)
    wrong = {"ant": "bee", "bee": "cat", "cat": "ant"}
    job.answer(requests[:5], {name: wrong[label] for name, label in truth.items()}, annotator="sloppy")
    job.answer(requests[5:], truth, annotator="ann")
    job.run()
    return job, requests, truth


def test_wrong_labels_head_the_doubts_and_a_review_mends_them(bad_day, tmp_path):
    job, requests, truth = bad_day
    path = tmp_path / "review.csv"
    rows = json_lines(command(job, "answers", "doubts", "--json", "--top", 5, "--out", path).stdout)
    assert {row["request_id"] for row in rows} == {request["request_id"] for request in requests[:5]}
    assert all(row["given_by"] == ["sloppy"] and row["suggested"] == truth[row["sample_id"]] for row in rows)
    assert "sloppy" in command(job, "answers", "doubts").stdout

    review = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    path.write_text("request_id,label\n" + "".join(f"{row['request_id']},{row['suggested']}\n" for row in review))
    command(job, "answers", "import", path, "--annotator", "reviewer")
    job.run()
    assert labels_held(job) == truth
    assert "No label looks wrong" in command(job, "answers", "doubts").stdout


@pytest.mark.parametrize("answers", [0, 1, 2, 3])
def test_a_handful_of_labels_is_no_error_for_doubts(make_job, answers):
    job = make_job(rate=1)
    requests, _ = asked(job, 4)
    job.answer(requests[:answers], {"s0": "ant", "s1": "bee", "s2": "ant"})
    job.run()
    assert len(json_lines(command(job, "answers", "doubts", "--json").stdout)) <= answers


def test_retracted_labels_leave_training_for_good_and_the_jobs_settings_stay(bad_day, tmp_path):
    job, requests, truth = bad_day
    before, given = job.ledger.streams()[1].settings, labels_held(job)
    assert "Retracted 5 labels in s." in command(job, "answers", "retract", "--annotator", "sloppy").stdout
    assert job.ledger.streams()[1].settings == before
    job.live(10)
    assert job.versions[-1]["human_labels"] == 55

    job.answer(requests[:1], given, annotator="sloppy")
    (tmp_path / "old.csv").write_text(f"sample_id,label,annotator\ns1,{given['s1']},sloppy\n")
    assert "was retracted" in command(job, "answers", "import", tmp_path / "old.csv").stderr
    job.answer(requests[2:3], truth, annotator="ann")
    job.run()
    assert labels_held(job) == {name: label for name, label in truth.items() if name not in ("s0", "s1", "s3", "s4")}
    assert (job.stats().requested, len(job.requests)) == (60, 60)
    assert "no label left" in command(job, "answers", "retract", "--annotator", "sloppy").stdout


def test_retraction_by_id_and_its_mistakes(bad_day):
    job, requests, truth = bad_day
    asked(job, 1, "other")
    for flags, message in [
        ((), "say what to retract"),
        (("--annotator", "Sloppy"), "there are answers by 'ann', 'sloppy'"),
        (("--id", "s9", "--id", "s999"), "has the id 's999'"),
        (("--id", "s0"), "name one with --stream"),
    ]:
        assert message in command(job, "answers", "retract", *flags, fails=True).error
    command(job, "answers", "retract", "--id", requests[0]["request_id"], "--id", "s9")
    command(job, "answers", "retract", "--id", "s1", "--id", "s10", "--annotator", "ann")
    assert truth.keys() - labels_held(job).keys() == {"s0", "s9", "s10"}


def test_retracting_one_vote_leaves_the_others(make_job):
    job = make_job(rate=1, votes=2)
    requests, _ = asked(job, 2)
    say(job, requests[0], "cat", "ann")
    say(job, requests[0], "dog", None)
    job.run()
    command(job, "answers", "retract", "--annotator", "")
    assert list(labels_held(job).values()) == ["cat"]
