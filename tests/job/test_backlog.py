"""No sample is out of reach because it came at a bad time."""

import gc
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from labelsieve import Publisher, Sieve
from labelsieve.ledger.stores.streams import SqlStreams
from labelsieve.schemas.identity import text_key
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command
from tests.support.data import blobs


def publish_file(job, count, size=500, **options):
    samples, truth = blobs(count, **options)
    for first in range(0, count, size):
        job.publish(samples[first : first + size], str(first))
    return truth


def timed(samples, source, start=0):
    return [each | {"source": source, "time": start + at} for at, each in enumerate(samples)]


def rounds(job, truth):
    """Answer all that is open, round after round, until the job asks for no more."""
    sizes = []
    job.run()
    while requests := job.open_requests:
        sizes.append(len(requests))
        job.answer(requests, truth)
        job.restart()
        job.run()
    return sizes


def accuracy(job, truth):
    return np.mean([row["label"] == truth[name] for name, row in job.standing.items()])


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_a_file_is_worked_off_in_rounds_until_the_model_is_sure(make_job, shards):
    job = make_job(shards=shards)
    truth = publish_file(job, 2_000, spread=1.0)
    sizes = rounds(job, truth)
    assert len(sizes) >= 3
    assert sum(sizes) < 700
    assert [request["reason"] for request in job.requests].count("cold_start") == sizes[0] <= 50
    assert {row["model_version"] for row in job.standing.values()} == {1}
    first = accuracy(job, truth)

    command(job, "backfill")
    job.run()
    assert {row["model_version"] for row in job.standing.values()} == {job.stats().model_version}
    assert accuracy(job, truth) > max(first, 0.9)
    assert (job.stats().samples, job.stats().repeated_samples, len(job.standing)) == (2_000, 0, 2_000)
    assert len(job.requests) == sum(sizes)


def test_running_again_without_answers_asks_for_nothing_more(make_job):
    job = make_job()
    publish_file(job, 1_000, size=1_000)
    job.run()
    asked = job.requests
    job.restart()
    job.run()
    assert job.requests == asked != []


def test_reading_again_earns_no_rate_credit(make_job):
    job = make_job(rate=0.1)
    truth = publish_file(job, 1_000)
    rounds(job, truth)
    command(job, "backfill")
    assert (rounds(job, truth), len(job.requests)) == ([], 100)


def test_what_passed_while_the_queue_was_full_is_asked_about_later(make_job):
    job = make_job(max_open=20)
    job.learn(*blobs(200, spread=1.0))
    truth = {}
    for first in (1_000, 2_000, 3_000):
        samples, labels = blobs(200, first=first, spread=1.0)
        job.publish(samples, str(first))
        job.run()
        truth |= labels
    job.answer(job.open_requests, truth | blobs(200, spread=1.0)[1])
    job.run()
    assert {"2000", "3000"} <= {request["batch"] for request in job.open_requests}


def test_rows_that_are_owed_a_prediction_outlast_local_retention(make_job):
    job = make_job(local_retention_mb=0.001)
    truth = publish_file(job, 300, size=100)
    job.run()
    job.live(10)
    job.answer(job.open_requests, truth)
    job.run()
    assert all(job.standing[name]["label"] for name in truth if name in job.standing)
    assert as_json(job, "status")["streams"]["s"]["never_predicted"] == 0
    job.live(10)
    assert len(job.rows(Topic.SAMPLES)) < 300


def test_rows_that_their_topic_dropped_before_any_model_are_counted(make_job):
    job = make_job(local_retention_mb=0.001, local_backlog_gb=0)
    truth = publish_file(job, 300, size=100)
    job.run()
    assert as_json(job, "status")["streams"]["s"]["awaiting_model"] == 300
    job.live(10)
    held = len(job.rows(Topic.SAMPLES))
    job.answer(job.open_requests, truth)
    job.run()
    status = as_json(job, "status")["streams"]["s"]
    assert (status["never_predicted"], status["awaiting_model"]) == (300 - held, 0)
    assert 0 < sum(row["label"] is not None for row in job.predictions) == held < 300


def test_each_task_is_predicted_once_it_has_a_model(make_job):
    job = make_job(rate=0.2, max_open=100)
    (scenes, truth), (objects, more) = blobs(100, task="scene"), blobs(100, first=100, task="object", width=4)
    job.learn(scenes + objects, truth)
    assert {row["task"] for row in job.standing.values() if row["label"]} == {"scene"}
    job.answer(job.open_requests, more)
    job.run()
    assert all(row["label"] for row in job.standing.values())
    assert len(job.predictions) == 400


def test_the_pool_is_bounded_and_keeps_hard_rows_beside_a_random_sample():
    rng = np.random.default_rng(0)
    sieve = Sieve(pool_rows=200, max_open=20)
    seed = rng.normal(size=(100, 4))
    sieve.ask(seed, label=seed[:, 0] > 0)
    features, first = rng.normal(size=(6_000, 4)), []
    for rows in np.split(np.arange(6_000), 6):
        first += sieve.ask(features[rows], id=1_000 + rows).requests
        assert sieve.stats.candidates <= 250
    sieve.answer({each["sample_id"]: features[int(each["sample_id"]) - 1_000, 0] > 0 for each in first})
    picks = [int(each["sample_id"]) - 1_000 for each in sieve.ask().requests if each["reason"] == "informative"]
    assert np.median(np.abs(features[picks, 0])) < 0.2
    assert len({row // 1_000 for row in picks}) >= 3


def test_a_stream_is_divided_anew_without_losing_or_repeating_anything(make_job):
    job = make_job(rate=0.1, shards=1)
    job.learn(*blobs(200))
    for turn, shards in enumerate((4, 2, 1), 1):
        job.restart(shards=shards)
        job.publish(blobs(200, first=200 * (turn - 1))[0], "again")
        job.learn(*blobs(200, first=200 * turn), batch=str(turn))
    assert (job.stats().samples, job.stats().repeated_samples, len(job.requests)) == (800, 600, 80)
    assert (len(job.standing), job.stats().whole_batches) == (800, 4)


@pytest.mark.parametrize("source", "abc")
def test_a_backlog_that_one_shard_alone_has_seen_outlasts_a_new_division(make_job, source):
    job = make_job(rate=0, shards=3)
    samples, truth = blobs(90)
    waiting = [each | {"task": "late"} for each in timed(samples[:30], source)]
    job.publish(waiting, "waiting")
    job.run()
    job.restart(shards=2)
    job.publish(blobs(30, first=100)[0], "of another task")
    job.run()
    job.publish([each | {"task": "late", "label": truth[each["id"]]} for each in samples[30:]], "lessons")
    job.run()
    predicted = {each["id"] for each in job.predictions if each["confidence"] is not None}
    assert predicted >= {each["id"] for each in waiting}


def test_the_width_of_most_samples_stands_after_a_new_division_though_one_shard_had_more_of_another(make_job):
    job = make_job(rate=0, shards=3)
    first, second, third = (next(name for name in "abcdefgh" if text_key(name) % 3 == shard) for shard in range(3))
    samples = blobs(100)[0]
    job.publish(timed(samples[:40], second) + timed(samples[40:80], third), "right")
    job.publish(timed(blobs(60, width=5, first=500)[0], first), "narrow")
    job.run()
    job.restart(shards=2)
    job.publish(timed(samples[80:90], second, 100), "later")
    job.run()
    assert job.dead_letters == []


def test_a_backlog_is_kept_though_each_shard_has_few_rows_of_it(make_job):
    job = make_job(rate=0, shards=1, local_retention_mb=0.001)
    job.publish(blobs(45)[0], "waiting")
    job.run()
    job.restart(shards=3)
    for turn in range(3):
        job.publish(blobs(5, first=5 * turn)[0], str(turn), stream="other")
        job.run()
        job.live(10)
    status = as_json(job, "status")["streams"]["s"]
    assert (status["awaiting_model"], status["never_predicted"]) == (45, 0)
    samples, truth = blobs(60, first=100)
    job.publish([each | {"label": truth[each["id"]]} for each in samples], "lessons")
    job.run()
    status = as_json(job, "status")["streams"]["s"]
    assert (status["awaiting_model"], status["never_predicted"]) == (0, 0)


def test_samples_that_wait_for_a_model_count_once_however_often_the_stream_is_divided(make_job):
    job = make_job(rate=0)
    for turn, shards in enumerate((3, 2, 3, 2, 1)):
        job.restart(shards=shards)
        for number, source in enumerate("abcd"):
            first = 40 * turn + 10 * number
            job.publish(timed(blobs(10, first=first)[0], source, first), str(first))
        job.run()
        assert as_json(job, "status")["streams"]["s"]["awaiting_model"] == 40 * (turn + 1)


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_a_reader_sees_one_moment_of_a_stream_while_the_job_commits(make_job, request, ledger):
    job = make_job(rate=0.1, **(request.getfixturevalue("on_postgres") if ledger == "postgres" else {}))
    job.publish(blobs(100)[0], "first")
    job.run()

    def pool_size(work):
        return len(work.candidates.pool)

    def pool_size_after_more_samples(work):
        job.publish(blobs(200, first=100)[0], "second")
        job.run()
        job.restart()
        gc.collect()
        return pool_size(work)

    streams = SqlStreams(job.ledger)
    before = streams.read("s", pool_size)
    assert streams.read("s", pool_size_after_more_samples) == before
    assert streams.read("s", pool_size) > before > 0


def test_copies_that_start_at_once_may_divide_a_stream_at_once(make_job, on_postgres):
    job = make_job(shards=1, **on_postgres)
    job.ledger.register("s")

    def divide(counts):
        for count in counts * 15:
            job.ledger.reshard("s", count)

    with ThreadPoolExecutor(2) as copies:
        list(copies.map(divide, ([1, 3], [2, 3])))
    assert len(job.ledger.shards_of("s")) == 3


def test_a_stream_that_shows_its_first_link_goes_back_to_one_shard(make_job):
    job = make_job(rate=0.1, shards=3)
    job.publish(blobs(100)[0], "plain")
    job.publish(blobs(100, first=100, links=["s0"])[0], "linked")
    job.publish(blobs(100, first=200)[0], "plain again")
    job.run()
    assert (job.stats().samples, len(job.predictions), job.dead_letters) == (300, 300, [])


def test_small_batches_that_are_scored_together_keep_their_names_and_faults(make_job):
    job = make_job(rate=1, max_open=1_000)
    samples, _ = blobs(200)
    samples[47]["features"] = [1.0]
    with Publisher("s", job.settings) as publisher:
        for first in [*range(0, 200, 10), 0]:
            publisher.publish(samples[first : first + 10], batch=f"b{first}")
    job.run()
    wanted = {sample["id"]: f"b{number // 10 * 10}" for number, sample in enumerate(samples) if number != 47}
    assert {row["id"]: row["batch"] for row in job.predictions} == wanted
    assert all(wanted[each["sample_id"]] == each["batch"] for each in job.requests)
    assert [(letter["id"], letter["row"]) for letter in job.dead_letters] == [("s47", 7)]
    assert (job.stats().batches, job.stats().repeated_samples) == (20, 10)


def test_a_worker_with_no_memory_to_spare_does_the_same(make_job):
    found = []
    for megabytes in (1_000, 1):
        job = make_job(rate=0.2, worker_memory_mb=megabytes, learner="softmax")
        for first in (0, 60, 0, 120):
            samples, truth = blobs(60, first=first, source="m")
            for stream in "ab":
                job.learn([each | {"time": first + n} for n, each in enumerate(samples)], truth, str(first), stream)
        found.append((job.predictions, [(each["stream"], each["sample_id"]) for each in job.requests]))
    assert found[0] == found[1]


def test_the_ledger_keeps_no_candidates_that_the_pool_has_refused(make_job):
    def stored_bytes():
        with job.ledger.database.reading() as connection:
            return connection.exec_driver_sql("SELECT sum(length(data)) FROM parts").scalar()

    job, (samples, _) = make_job(rate=0, recent_rows=0), blobs(500)
    job.publish(samples, "first")
    job.run()
    before = stored_bytes()
    job.publish([each | {"id": f"copy-{each['id']}"} for each in samples], "copies")
    job.run()
    assert (job.stats().samples, job.stats().candidates) == (1_000, 500)
    assert before < stored_bytes() < 1.3 * before


def test_a_run_leaves_nothing_in_the_temporary_folder(make_job, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    make_job().run()
    assert not list(folder.iterdir())
