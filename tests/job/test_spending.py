"""A budget is never exceeded."""

import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelsieve.pipelines.sieve import Sieve
from labelsieve.stages.score import seen
from tests.operators.support import overview
from tests.support.data import blobs


def blocker(job):
    return overview(job).streams[0].blocked_by


@settings(max_examples=25)
@given(
    sizes=st.lists(st.integers(0, 60), max_size=6),
    percent=st.integers(0, 100),
    max_labels=st.none() | st.integers(0, 50),
    max_open=st.none() | st.integers(0, 30),
    votes=st.integers(1, 2),
    strategy=st.sampled_from(["auto", "sfm", "typicality", "random"]),
)
def test_no_cap_is_ever_passed(sizes, percent, max_labels, max_open, votes, strategy):
    sieve = Sieve(rate=percent / 100, max_labels=max_labels, max_open=max_open, votes=votes, strategy=strategy)
    seen, bought, truth = 0, 0, {}
    for size in sizes:
        samples, labels = blobs(size, first=seen)
        truth |= labels
        requests = sieve.ask(samples).requests
        seen, bought = seen + size, bought + votes * len(requests)
        assert bought <= min(math.ceil(Fraction(percent, 100) * seen), seen if max_labels is None else max_labels)
        assert max_open is None or sieve.stats.pending <= max_open
        sieve.answer({request["sample_id"]: truth[request["sample_id"]] for request in requests[::2]})


def test_a_rate_is_spent_exactly(make_job):
    job = make_job(rate=0.07)
    for first in range(0, 300, 100):
        job.learn(*blobs(100, first=first), batch=str(first))
    assert len(job.requests) == 21


def test_the_daily_cap_holds_across_streams_and_restarts_and_lifts_next_day(make_job):
    job = make_job(rate=1, max_per_day=30, max_open=1_000)
    job.skipped_seconds = 86_400 - job.clock() % 86_400 + 60
    for stream in ("s", "t"):
        job.publish(blobs(20)[0], stream=stream)
        job.run()
        job.restart()
    assert (len(job.requests), blocker(job)) == (30, "max_per_day")
    job.live(86_400)
    assert (len(job.requests), blocker(job)) == (40, None)


@pytest.mark.slow
def test_open_requests_follow_the_vendors_pace(make_job):
    job = make_job(rate=0.5, max_per_day=100_000)
    limits = []
    for first in range(0, 1_600, 400):
        job.learn(*blobs(400, first=first), batch=str(first))
        limits.append(job.stats().pace.limit)
    assert limits == [50, 100, 200, 400]
    job.publish(blobs(100, first=20_000)[0], "unanswered")
    for minute in range(40):
        job.publish(blobs(1, first=30_000 + minute)[0], str(minute))
        job.skipped_seconds += 61
        job.live()
    assert (job.stats().pace.limit, blocker(job)) == (10, "max_open")


@pytest.mark.slow
def test_requests_that_a_prompt_vendor_misses_do_not_fill_the_slots(make_job):
    job = make_job(rate=0.2)
    truth, asked = {}, 0
    for minute in range(12):
        samples, labels = blobs(100, first=100 * minute)
        truth |= labels
        job.publish(samples, str(minute))
        job.live(61)
        job.answer(job.requests[asked + 3 :], truth)
        asked = len(job.requests)
    job.live()
    assert (job.stats().spent, job.stats().pending) == (240, 36)


def test_a_silent_vendor_gets_one_probe_per_expiry_period(make_job):
    job = make_job(rate=0.2, expire_after=1_000)
    truth, counts = {}, []
    for first in range(0, 600, 100):
        samples, labels = blobs(100, first=first)
        truth |= labels
        job.publish(samples, str(first))
        job.run()
        counts.append(len(job.requests) - sum(counts))
        if first in (0, 300):
            job.live(1_001)
    assert counts == [20, 1, 0, 0, 1, 0]
    assert blocker(job) == "vendor_silent"
    job.answer(job.open_requests, truth)
    job.run()
    assert blocker(job) is None


@pytest.mark.parametrize("strategy", ["auto", "sfm", "typicality"])
@pytest.mark.slow
def test_without_a_rate_spending_falls_as_the_model_converges(strategy):
    sieve = Sieve(strategy=strategy)
    bought, truth = [], {}
    for first in range(0, 4_000, 200):
        samples, labels = blobs(200, first=first, spread=0.4)
        truth |= labels
        requests = sieve.ask(samples).requests
        sieve.answer({request["sample_id"]: truth[request["sample_id"]] for request in requests})
        bought.append(len(requests))
    assert sum(bought[-5:]) < sum(bought[:5]) * 0.7
    assert 0 < sum(bought[-5:]) <= 50


def test_a_sample_is_not_bought_again_even_once_its_id_is_forgotten(make_job, monkeypatch):
    monkeypatch.setattr(seen, "IDS_KEPT", 16)
    job = make_job(rate=1, max_open=1_000)
    for first in (0, 20, 40, 0):
        job.learn(*blobs(20, first=first), batch=str(first))
    assert job.stats().samples == 80
    assert len(job.requests) == job.stats().spent == 60


def test_few_answers_are_fitted_once_they_have_waited(make_job):
    job = make_job(rate=0.08)
    samples, truth = blobs(100)
    job.publish(samples)
    job.live()
    job.answer(job.open_requests, truth)
    job.live(1)
    job.live(50)
    assert job.versions == []
    job.live(11)
    assert len(job.versions) == 1
