"""Under default settings, labels are bought where they pay, and a stop is advised only on evidence."""

import numpy as np
import pytest

from labelsieve import Sieve

CENTRES = 5 * np.eye(8)[:4]


class Stream:
    """Samples of easy classes, and a vendor who answers when told to."""

    def __init__(self, **settings):
        self.sieve, self.rng = (
            Sieve(max_open=50, learner="softmax", pool_rows=1_000, **settings),
            np.random.default_rng(0),
        )
        self.names, self.truth, self.open = np.array(list("abcd"), object), [], []

    def send(self, rows=1_000, classes=(0, 1, 2), noise=0.5, **columns):
        states = self.rng.choice(classes, rows)
        self.truth += self.names[states].tolist()
        self.open += self.sieve.ask(CENTRES[states] + noise * self.rng.normal(size=(rows, 8)), **columns).requests

    def answer(self):
        self.sieve.answer({each["sample_id"]: self.truth[int(each["sample_id"])] for each in self.open})
        self.open = []

    def go_on(self, batches, **shape):
        """Return the audits that these batches bought."""
        before = self.sieve.stats.reasons.get("audit", 0)
        for _ in range(batches):
            self.send(**shape)
            self.answer()
        return self.sieve.stats.reasons.get("audit", 0) - before


@pytest.fixture
def settled():
    stream = Stream()
    stream.go_on(16)
    return stream


def test_audits_fall_to_a_trickle_and_return_when_an_answer_is_a_surprise(settled):
    assert settled.sieve.accuracy()["low"] > 0.9
    assert 1 <= settled.go_on(10) <= 15
    settled.names[:2] = "b", "a"
    assert settled.go_on(8) > 25
    assert settled.sieve.accuracy()["estimate"] < 0.9 or settled.sieve.stats.drifts


@pytest.mark.parametrize("change", [{"noise": 1}, {"source": "new"}])
def test_audits_return_at_once_when_the_samples_change(settled, change):
    assert settled.go_on(4, **change) >= 15


def test_a_share_that_is_set_stays():
    stream = Stream(audit_share=0.004)
    stream.go_on(16)
    assert stream.go_on(10) >= 30


def test_a_late_class_withdraws_the_advice_to_stop_and_is_not_held_against_the_new_version(settled):
    assert settled.sieve.stats.advice == "stop"
    settled.send(classes=(0, 1, 2, 3))
    assert settled.sieve.stats.advice != "stop"
    settled.answer()
    assert settled.sieve.stats.advice != "stop"
    assert settled.sieve.accuracy()["recall"].get("d", 1) == 1


def test_a_sure_model_is_no_reason_to_stop():
    stream = Stream(audit_share=0, rate=0.05)
    stream.go_on(6)
    assert stream.sieve.stats.gain.high < 0.01
    assert stream.sieve.stats.advice == "too_early"


def test_rows_like_those_that_were_skipped_are_not_bought():
    """A third of the rows lie between two classes, where nobody can label them."""
    rng, sieve = np.random.default_rng(0), Sieve(max_open=30, learner="softmax", audit_share=0)
    states = rng.integers(3, size=3_000)
    requests = sieve.ask(np.array([[-3, 0], [3, 0], [0, 0]])[states] + 0.4 * rng.normal(size=(3_000, 2))).requests
    while requests:
        sieve.answer({each["sample_id"]: ("a", "b", None)[states[int(each["sample_id"])]] for each in requests})
        requests = sieve.ask().requests
    assert sieve.stats.statuses["skipped"] < 80
