"""Ways to overspend under default settings."""

import calendar
import time
from collections import Counter

import pytest

from labelsieve import LabelsieveError, Sieve, load_settings
from tests.operators.support import as_json, overview
from tests.support.data import blobs


def test_a_vendor_that_lets_most_requests_expire_gets_less_work(make_job):
    job = make_job(expire_after=100)
    counts = []
    for turn in range(6):
        samples, truth = blobs(1_000, first=1_000 * turn, spread=2)
        job.publish(samples, str(turn))
        job.live()
        job.answer([each for each in job.open_requests if each["sample_id"] in truth][:1], truth)
        job.live(101)
        counts.append(len(job.requests) - sum(counts))
    assert max(counts[1:]) <= 20
    assert as_json(job, "status")["streams"]["s"]["open_limit"] <= 20


@pytest.mark.parametrize("settings", [{}, {"rate": 1}, {"pool_rows": 100, "shards": 2}])
@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.slow
def test_a_stuck_sensor_is_bought_once(make_job, settings, with_model):
    job = make_job(**settings)
    samples, truth = blobs(60)
    if with_model:
        job.publish([each | {"label": truth[each["id"]]} for each in samples], "known")
    for turn in range(5):
        stuck = [{"id": f"stuck {turn} {n}", "features": [0.1] * 8} for n in range(20)]
        job.learn(stuck, dict.fromkeys((each["id"] for each in stuck), "ant"), str(turn))
        if turn == 2:
            job.restart()
    assert len(job.requests) <= 1
    assert with_model or job.requests


@pytest.mark.parametrize("labels_come_later", [False, True])
def test_rows_with_their_labels_earn_no_rate_credit(make_job, labels_come_later):
    job = make_job(rate=0.05, max_open=0)
    samples, truth = blobs(1_000)
    if labels_come_later:
        job.publish(samples, "bare")
        job.run()
    job.publish([each | {"label": truth[each["id"]]} for each in samples], "old")
    job.run()
    job.restart(max_open=None)
    job.learn(*blobs(500, first=1_000))
    assert len(job.requests) == 25


def test_the_day_is_shared_among_the_streams(make_job):
    job = make_job(max_per_day=60, rate=0.5)
    for number in range(20):
        job.publish(blobs(100)[0], stream=f"s{number}")
    job.run()
    assert set(Counter(request["stream"] for request in job.requests).values()) == {3}


@pytest.mark.parametrize("hour", [1, 23])
def test_what_one_stream_leaves_goes_to_the_others(make_job, hour):
    job = make_job(max_per_day=90, rate=1, max_open=1_000, streams={"capped": {"max_per_day": 10}})
    job.skipped_seconds = (3_600 * hour - time.time()) % 86_400
    for stream, count in (("a", 200), ("b", 200), ("capped", 200), ("small", 4)):
        job.publish(blobs(count)[0], stream=stream)
    job.run()
    bought = Counter(request["stream"] for request in job.requests)
    assert (bought["capped"], bought["small"], bought.total()) == (10, 4, 90)
    assert abs(bought["a"] - bought["b"]) <= 6


def start_of_next_month():
    year, month = time.gmtime()[:2]
    year, month = (year + 1, 1) if month == 12 else (year, month + 1)
    return calendar.timegm((year, month, 1, 1, 0, 0)), calendar.monthrange(year, month)[1]


@pytest.mark.parametrize("whose", ["job", "stream"])
def test_a_months_money_is_paced_and_labels_keep_their_price(make_job, whose):
    first_day, days = start_of_next_month()
    cap = {"max_spend_per_month": 2 * days}
    job = make_job(
        rate=1, max_open=10_000, price=0.5, expire_after=1e9, **(cap if whose == "job" else {"streams": {"s": cap}})
    )
    job.skipped_seconds = first_day - time.time()
    job.publish(blobs(400)[0])
    job.run()
    assert len(job.requests) == 4
    job.live(2 * 86_400)
    assert len(job.requests) == 12

    job.restart(price=2)
    job.live((days - 3) * 86_400)
    assert len(job.requests) == 12 + days - 3
    [stream] = overview(job).streams
    assert (stream.cost, stream.spent_this_month, stream.blocked_by) == (2 * days, 2 * days, "max_spend_per_month")
    job.live(2 * 86_400)
    assert len(job.requests) > 12 + days - 3


def test_a_money_cap_needs_a_price():
    for settings in ({"max_spend_per_month": 5}, {"streams": {"s": {"max_spend_per_month": 5}}}):
        with pytest.raises(LabelsieveError, match="needs a price"):
            load_settings(**settings)
    sieve = Sieve(rate=1, price=1, max_spend_per_month=31)
    assert len(sieve.ask(blobs(50)[0], now=2 * 86_400).requests) == 3
