"""Each rule that says how much one round may pick, and from which candidates."""

from collections import Counter

import numpy as np

from labelsieve import Sieve
from tests.support.data import blobs
from tests.support.labels import with_labels


def ids(requests, reason=None):
    return [each["sample_id"] for each in requests if reason in (None, each["reason"])]


def taught(labels=60, **settings):
    sieve = Sieve(**settings)
    sieve.ask(with_labels(*blobs(labels, first=90_000, spread=1.5)))
    return sieve


class Recording:
    """A strategy that notes how many rows it is shown, and buys a few."""

    def __init__(self, wanted=3):
        self.shown, self.wanted = [], wanted

    def select(self, pool, quota, rng):
        self.shown.append((len(pool), quota.fill))
        return np.arange(min(quota.count(self.wanted), len(pool)))


def test_a_quick_vendor_gets_a_backlog_in_rounds_of_half_the_labels_held(make_job):
    job = make_job(rate=1, learner="softmax")
    samples, truth = blobs(400)
    job.publish(samples)
    job.run()
    sizes = []
    for _ in range(4):
        job.answer(job.open_requests, truth)
        job.run()
        sizes.append(len(job.open_requests))
    assert sizes == [50, 50, 62, 93]


def test_a_cold_start_takes_from_the_batch_that_has_just_come():
    sieve = Sieve()
    sieve.ask(blobs(500)[0])
    samples, truth = blobs(100, first=500)
    assert set() < set(ids(sieve.ask(samples).requests)) <= truth.keys()


def test_small_batches_get_several_picks_only_until_the_first_round_is_full():
    sieve = Sieve()
    assert [len(sieve.ask(blobs(20, first=20 * n)[0]).requests) for n in range(7)] == [10, 10, 10, 10, 10, 2, 2]


def test_a_cold_batch_leaves_half_the_open_slots_to_later_ones(make_job):
    job = make_job(rate=1)
    sizes = []
    for first in (0, 200):
        job.publish(blobs(200, first=first)[0], str(first))
        job.run()
        sizes.append(len(job.requests) - sum(sizes))
    assert sizes == [25, 13]


def test_a_backlog_of_one_class_is_not_bought_to_the_last():
    sieve = Sieve()
    requests = sieve.ask(blobs(600, classes=1)[0]).requests
    while requests:
        sieve.answer(dict.fromkeys(ids(requests), "ant"))
        requests = sieve.ask().requests
    assert sieve.stats.spent == 120


def test_rows_that_waited_for_a_model_are_bought_a_round_at_a_time():
    sieve = Sieve(strategy=Recording(wanted=1_000), audit_share=0)
    samples, truth = blobs(1_000)
    sieve.answer({name: truth[name] for name in ids(sieve.ask(samples).requests)[:20]})
    assert len(sieve.ask(blobs(10, first=1_000)[0]).requests) == 50


def test_a_strategy_that_decides_how_many_sees_each_row_once():
    sieve = taught(strategy=(strategy := Recording()), audit_share=0)
    for first in (0, 100):
        sieve.ask(blobs(100, first=first, spread=1.5)[0])
    assert strategy.shown == [(100, False), (100, False)]


def test_with_a_rate_a_strategy_sees_the_whole_pool():
    sieve = taught(strategy=(strategy := Recording()), audit_share=0, rate=0.1)
    for first in (0, 100):
        sieve.ask(blobs(100, first=first, spread=1.5)[0])
    assert strategy.shown == [(100, True), (190, True)]


def test_of_rows_that_were_passed_over_only_the_doubtful_are_bought():
    bought = {}
    for spread in (0.1, 1.5):
        sieve = Sieve(strategy=Recording(wanted=1), audit_share=0)
        sieve.ask(with_labels(*blobs(60, first=90_000, spread=spread)))
        samples, truth = blobs(300, spread=spread)
        sieve.answer({name: truth[name] for name in ids(sieve.ask(samples).requests)})
        bought[spread] = len(sieve.ask().requests)
    assert (bought[0.1], bought[1.5] > 1) == (0, True)


def test_a_task_with_no_model_does_not_reopen_rows_that_another_is_sure_of():
    sieve = Sieve(strategy=Recording(wanted=1), audit_share=0)
    sieve.ask(with_labels(*blobs(60, first=90_000, spread=0.1, task="known")))
    samples, truth = blobs(100, spread=0.1, task="known")
    sieve.answer({name: truth[name] for name in ids(sieve.ask(samples).requests)})
    asked = sieve.ask(blobs(100, first=100, task="new")[0]).requests
    assert Counter(each["task"] for each in asked) == {"new": 10}


def test_audits_are_drawn_from_the_new_rows():
    sieve = taught(rate=0.5, audit_share=0.05)
    sieve.ask(blobs(600)[0])
    samples, truth = blobs(200, first=600)
    assert set() < set(ids(sieve.ask(samples).requests, "audit")) <= truth.keys()


def test_rounds_over_the_same_rows_buy_no_more_audits_than_their_share():
    sieve = taught(rate=1, max_open=100, audit_share=0.01)
    samples, truth = blobs(800, spread=1.5)
    requests = sieve.ask(samples).requests
    for _ in range(5):
        sieve.answer({name: truth[name] for name in ids(requests)})
        requests = sieve.ask().requests
    assert 0 < sieve.stats.reasons["audit"] <= 0.01 * 860 + 1


def test_a_later_round_over_the_same_rows_has_audits_too():
    sieve = taught(strategy=Recording(wanted=1), audit_share=0.1, max_open=40)
    samples, truth = blobs(800, spread=3)
    sieve.answer({name: truth[name] for name in ids(sieve.ask(samples).requests)})
    assert ids(sieve.ask().requests, "audit")


def test_with_a_rate_a_backlog_of_one_class_is_bought_up_to_it():
    sieve = Sieve(rate=0.5, max_open=100)
    requests = sieve.ask(blobs(600, classes=1)[0]).requests
    while requests:
        sieve.answer(dict.fromkeys(ids(requests), "ant"))
        requests = sieve.ask().requests
    assert sieve.stats.spent == 300


def test_during_drift_even_a_rate_is_spent_on_new_rows_only():
    sieve, shown, truth = taught(300, strategy=(strategy := Recording()), rate=0.3), [], {}
    for first in range(0, 1_500, 100):
        samples, labels = blobs(100, first=first)
        truth |= labels
        drifting, requests = sieve.stats.drifting, sieve.ask(samples).requests
        shown += [strategy.shown[-1][0]] * drifting
        sieve.answer({name: {"ant": "bee", "bee": "cat"}.get(truth[name], "ant") for name in ids(requests)})
    assert shown
    assert max(shown) <= 100
