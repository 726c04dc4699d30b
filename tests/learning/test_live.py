"""Predictions as a stream gets them: each row when it is the newest, with short events among long runs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from labelsieve import Predictor, SensorFeatures, Sieve
from labelsieve.pipelines.replay.quality import calibration_error
from tests.learning.worlds import families, learn, points

STATES = np.array(["idle", "running", "rattling"])


def press(state_at, seconds, seed):
    """The sensor tutorial's press, as windows of two seconds and the state of each."""
    times = np.arange(50 * seconds) / 50
    states = state_at(times).astype(int)
    motion = (states > 0) * np.sin(12 * times) + 0.8 * (states == 2) * np.sin(90 * times)
    values, sensor = (
        np.random.default_rng(seed).normal(motion[:, None], 0.2, (len(times), 3)),
        SensorFeatures(list("xyz"), window=2),
    )
    windows = pa.concat_tables(map(pa.table, [sensor.add(times, values, source=str(seed)), sensor.finish()]))
    return windows, STATES[state_at(np.array(windows["time"]) + 0.5).astype(int)]


@cache
def press_model(seed):
    windows, states = press(lambda times: times // 60 % 3, 1_200, 0)
    sieve, truth = (
        Sieve(max_labels=40, max_open=20, seed=seed),
        dict(zip(windows["id"].to_pylist(), states, strict=True)),
    )
    requests = sieve.ask(windows).requests
    while requests:
        sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in requests})
        requests = sieve.ask().requests
    return sieve


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("seconds", [2, 4, 6, 16])
def test_every_short_rattle_is_found_and_no_false_one(seconds, live):
    windows, states = press(lambda times: 1 + (times % 60 >= 30) * (times % 60 < 30 + seconds), 300, 1)
    assert (states == "rattling").sum() == 5 * seconds // 2
    assert press_model(0).predict(windows, live=live)["label"].to_pylist() == states.tolist()


def recordings(**settings):
    sieve = Sieve(rate=0.15, **settings)
    for seed in range(6):
        learn(sieve, *points(300, seed, spread=1.8, run=15), source=[str(seed)] * 300, time=np.arange(300))
    return sieve


@pytest.fixture(scope="module")
def noisy():
    return recordings()


@pytest.mark.slow
def test_live_predictions_come_close_to_those_of_rows_that_come_one_by_one_and_are_no_better(noisy):
    (features, labels), predictor = points(120, 9, spread=1.8, run=15), Predictor(noisy.model)
    columns = {"source": ["new"] * 120, "time": np.arange(120)}
    stepped = [
        predictor.predict(features[:end], **{name: each[:end] for name, each in columns.items()})[-1]
        for end in range(1, 121)
    ]
    live = np.array(noisy.predict(features, live=True, **columns)["label"])
    assert np.mean(live == stepped) > 0.8
    assert np.mean(live == labels.astype(str)) <= np.mean(stepped == labels.astype(str)) + 0.02


def test_a_live_prediction_does_not_depend_on_later_rows():
    sieve, rows = Sieve(rate=0), families(30, 1)
    sieve.ask(families(80, 0, labelled=True))
    short, long = (np.array(sieve.predict(each, live=True)["confidence"])[:45] for each in (rows[:45], rows))
    assert short == pytest.approx(long, abs=0.01)
    assert np.array(sieve.predict(rows)["confidence"])[:45] != pytest.approx(short, abs=0.01)


@pytest.mark.slow
def test_context_helps_live_and_confidence_matches_accuracy(noisy):
    """One seed's calibration error ranges from 1 to 14 points, so three are averaged."""
    features, labels = points(3_000, 9, spread=1.8, run=15)
    found, with_context = {}, [noisy, recordings(seed=1), recordings(seed=2)]
    for name, sieves, live in [
        ("alone", [recordings(context=False)], True),
        ("live", with_context, True),
        ("whole", with_context, False),
    ]:
        tables = [each.predict(features, live=live, source=["new"] * 3_000, time=np.arange(3_000)) for each in sieves]
        right = [np.array(each["label"]) == labels.astype(str) for each in tables]
        errors = [calibration_error(np.array(each["confidence"]), own) for each, own in zip(tables, right, strict=True)]
        assert np.mean(errors) < 0.09
        found[name] = np.mean(right)
    assert found["alone"] + 0.03 < found["live"] < found["whole"]


def test_beliefs_add_to_what_members_read_of_the_neighbours(noisy):
    """Without counts of which classes follow each other, no beliefs spread."""
    features, labels = points(3_000, 9, spread=1.8, run=15)
    with_beliefs, without = (
        np.mean(Predictor(model).predict(features, source="new", time=np.arange(3_000)) == labels.astype(str))
        for model in (noisy.model, replace(noisy.model, pair_counts={}))
    )
    assert with_beliefs > without + 0.015
