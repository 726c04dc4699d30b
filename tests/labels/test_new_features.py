"""A new extractor keeps the labels, and a user's own model saves some."""

import json

import numpy as np
import pytest

from labelsieve import LabelsieveError, Sieve, load_model
from tests.operators.support import as_json, command
from tests.support.data import NAMES, blobs
from tests.support.labels import exported


def test_labels_requests_and_spend_carry_over_to_a_new_extractor(make_job, tmp_path):
    job = make_job(rate=0.2, max_open=100)
    old, truth = blobs(300, uri="https://pictures.example/a.png")
    new, _ = blobs(300, width=20, extractor="v2")
    job.learn(old[:200], truth)
    job.publish(old[200:], "open")
    job.run()
    asked = job.requests

    job.publish(new[:100], "some")
    job.run()
    lacking = exported(job, "--missing-features")
    assert lacking.keys() == {each["sample_id"] for each in asked[:40] if int(each["sample_id"][1:]) >= 100}
    assert all(row["uri"] for row in lacking.values())
    assert as_json(job, "status")["streams"]["s"]["labels_without_features"] == len(lacking) > 0

    job.restart()
    job.publish(new[100:], "the rest")
    job.run()
    job.answer(job.open_requests, truth)
    job.run()
    assert (job.requests, job.dead_letters, job.stats().human_labels) == (asked, [], 60)
    assert {(row["extractor"], len(row["features"])) for row in exported(job).values()} == {("v2", 20)}
    assert [len(task.trained_on.ids) for task in load_model(job.settings).model.tasks.values()] == [60, 60]

    assert as_json(job, "status")["streams"]["s"]["samples"] == 300

    for samples, extractor in ((old, ""), (new, "v2")):
        np.save(path := tmp_path / "rows.npy", [each["features"] for each in samples])
        with pytest.raises(LabelsieveError, match="with --extractor; the model has '', 'v2'"):
            command(job, "predict", path)
        command(job, "predict", path, "--extractor", extractor, "--out", out := tmp_path / "predicted.jsonl")
        assert [json.loads(line)["label"] for line in out.read_text().splitlines()] == load_model(job.settings).predict(
            samples
        )

    (slow, labels), (upgraded, more) = blobs(50, first=1_000), blobs(50, first=2_000, width=20, extractor="v2")
    job.publish(slow + upgraded, "fleet")
    job.run()
    assert np.mean([job.standing[name]["label"] == label for name, label in (labels | more).items()]) > 0.93
    assert load_model(job.settings).predict(upgraded) == [job.standing[name]["label"] for name in more]


def outside(samples, truth, right):
    """A model that is sure of itself, and right for that share of the samples."""
    rng = np.random.default_rng(len(samples))
    guesses = [truth[each["id"]] if rng.random() < right else rng.choice(NAMES) for each in samples]
    return [
        each | {"probabilities": {name: 0.8 if name == guess else 0.05 for name in NAMES}}
        for each, guess in zip(samples, guesses, strict=True)
    ]


def test_outside_probabilities_guide_the_first_picks_and_predictions(make_job, tmp_path):
    job = make_job(rate=0.1)
    samples, truth = blobs(100, classes=2, width=2)
    unsure = {f"s{n}" for n in range(0, 100, 10)}
    chances = [0.5 if name in unsure else 0.99 if label == "ant" else 0.01 for name, label in truth.items()]
    rows = (
        f"{s['id']},{s['features'][0]},{s['features'][1]},{p},{1 - p}\n" for s, p in zip(samples, chances, strict=True)
    )
    (tmp_path / "rows.csv").write_text("id,x,z,p_ant,p_bee\n" + "".join(rows))
    command(job, "publish", tmp_path / "rows.csv", "--stream", "s")
    job.run()
    assert "cold_start" not in {request["reason"] for request in job.requests}
    assert len(unsure & {request["sample_id"] for request in job.requests}) >= 8
    assert job.requests[0]["classes"] == ["ant", "bee"]
    assert all(job.standing[name]["label"] == label for name, label in truth.items() if name not in unsure)
    assert load_model(job.settings).model.tasks["default"].width == 2


@pytest.mark.parametrize(("right", "least_gain"), [(0.95, 0.1), (0, -0.03)])
@pytest.mark.slow
def test_answers_favour_a_good_outside_model_and_overrule_a_bad_one(right, least_gain):
    def accuracy(given):
        sieve = Sieve(rate=0.15)
        for first in range(0, 1_000, 200):
            samples, truth = blobs(200, first=first, classes=5, spread=1.3)
            requests = sieve.ask(given(samples, truth)).requests
            answers.update(truth)
            sieve.answer({each["sample_id"]: answers[each["sample_id"]] for each in requests})
        samples, truth = blobs(1_000, first=5_000, classes=5, spread=1.3)
        return np.mean(np.array(sieve.predict(given(samples, truth))["label"]) == list(truth.values()))

    answers = {}
    assert accuracy(lambda *each: outside(*each, right)) - accuracy(lambda samples, _: samples) > least_gain


@pytest.mark.parametrize("given", [{"ant": 7}, {"ant": "high"}, {"": 0.5}, [0.5, 0.5]])
def test_bad_probabilities_refuse_only_their_row(make_job, given):
    job = make_job()
    samples, _ = blobs(5)
    job.publish([*samples[:4], samples[4] | {"probabilities": given}])
    job.run()
    assert [(letter["id"], letter["reason"]) for letter in job.dead_letters] == [("s4", "bad_field")]
    assert "probabilities" in job.dead_letters[0]["detail"]
