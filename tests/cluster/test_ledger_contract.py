"""What the job may assume of its ledger, on SQLite and on PostgreSQL alike."""

import calendar
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from labelsieve import LabelsieveError, Settings
from labelsieve.ledger.database import tables
from labelsieve.ledger.ledger import Ledger
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command, overview
from tests.support.data import blobs


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def where(request):
    return request.getfixturevalue("on_postgres") if request.param == "postgres" else {}


@pytest.fixture
def start(make_job, where):
    return partial(make_job, rate=0.1, **where)


def at_once(*actions):
    gate = threading.Barrier(len(actions))
    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(lambda action: (gate.wait(), action())[1], actions))


def test_only_the_job_creates_a_ledger_and_two_copies_may_do_so_at_once(tmp_path, where):
    settings = Settings(home=tmp_path, **where)
    with pytest.raises(LabelsieveError, match="no job has run"):
        Ledger(settings)
    for ledger in at_once(*[partial(Ledger, settings, create=True)] * 2):
        with ledger:
            assert ledger.stream_names() == [""]


def test_the_migrations_make_the_tables_of_today_and_a_newer_ledger_is_refused(start):
    job = start()
    with job.ledger.database.writing() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        connection.execute(sql.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(LabelsieveError, match="newer labelsieve"):
        Ledger(job.settings)


def test_a_restart_changes_nothing_and_awkward_text_stays_text(start):
    job, stream = start(), "é'; DROP TABLE streams; --%s\\"
    samples, truth = blobs(100)
    truth = {name: f'"{label}" %s \\ 猫' for name, label in truth.items()}
    job.learn(samples, truth, stream=stream)
    stats, weights = job.stats(stream), job.ledger.weights(stream, 1)
    job.restart()
    job.publish(samples, "again", stream)
    job.run()
    assert (job.stats(stream).samples, job.stats(stream).statuses) == (100, stats.statuses)
    assert stats.statuses["answered"] == 10
    assert job.ledger.weights(stream, 1) == weights
    assert job.ledger.versions(stream) == [(job.versions[0], True)]
    assert set(job.versions[0]["classes"]["default"]) <= set(truth.values())


def test_a_transaction_that_fails_leaves_nothing_behind(start):
    job = start()
    job.learn(*blobs(100))
    job.restart(strategy="tests.cluster.test_ledger_contract:Failing")
    job.publish(blobs(100, first=100)[0], "second")
    with pytest.raises(ZeroDivisionError):
        job.run()
    assert (job.open_requests, bought_today(job), job.stats().samples) == ([], 10, 100)
    job.restart(strategy="auto")
    job.run()
    assert (len(job.open_requests), bought_today(job), len(job.standing)) == (10, 20, 200)


def bought_today(job):
    return as_json(job, "status")["job"]["bought_today"]


class Failing:
    def select(self, *_):
        return 1 / 0


def test_two_copies_that_race_for_a_batch_commit_it_once(start):
    jobs = [start(seed=seed) for seed in (1, 2)]
    for job in jobs:
        job.run()
    for number in range(3):
        jobs[0].publish(blobs(100, first=100 * number)[0], f"b{number}")
        at_once(*(job.run for job in jobs))
    assert (jobs[0].stats().samples, jobs[0].stats().repeated_samples, len(jobs[0].open_requests)) == (300, 0, 30)


def test_copies_that_race_share_the_day_and_the_limit_on_streams(start):
    jobs = [start(max_per_day=25, max_streams=5) for _ in range(3)]
    for job in jobs:
        job.run()
    for number in range(4):
        jobs[0].publish(blobs(100)[0], stream=f"s{number}")
    at_once(*(job.run for job in jobs))
    assert len(jobs[0].open_requests) == bought_today(jobs[0]) == 25
    assert sum(at_once(*(partial(job.ledger.register, f"late{n}") for n, job in enumerate(jobs)))) == 1


def test_copies_that_race_share_the_months_money(start):
    today = time.gmtime(time.time())
    # By the end of today, this allows 12 labels.
    budget = 6 * calendar.monthrange(today.tm_year, today.tm_mon)[1] / today.tm_mday
    jobs = [start(price=0.5, max_spend_per_month=budget) for _ in range(3)]
    for job in jobs:
        job.run()
    for number in range(4):
        jobs[0].publish(blobs(100)[0], stream=f"s{number}")
    at_once(*(job.run for job in jobs))
    assert len(jobs[0].open_requests) == 12
    assert overview(jobs[0]).spent_this_month == 6


def test_the_committed_offset_waits_for_the_oldest_open_batch_of_any_stream(start):
    job = start()
    [partition] = job.topics.partitions(Topic.SAMPLES)
    job.publish(blobs(10)[0], "whole", "a", part=0, parts=1)
    job.publish(blobs(10)[0], "half", "b", part=0, parts=2)
    job.publish(blobs(10, first=10)[0], "whole too", "a", part=0, parts=1)
    job.live(0)
    job.live(6)
    assert job.ledger.committed_offsets([partition]) == {partition: 1}
    job.live(20)
    assert job.ledger.committed_offsets([partition]) == {partition: 3}
    assert job.ledger.lag()[0] == {
        each._replace(log=""): 0 for each in job.topics.partitions(Topic.SAMPLES, Topic.LABELS)
    }


def test_requests_expire_late_answers_count_and_labels_can_be_retracted(start):
    job = start(expire_after=60)
    samples, truth = blobs(100)
    job.publish(samples)
    job.send(Topic.SAMPLES, b"\0 not JSON")
    job.run()
    asked = job.open_requests
    assert job.ledger.oldest_open_request() == pytest.approx(job.clock(), abs=60)
    job.live(100)
    assert (job.stats().statuses["expired"], job.open_requests) == (10, [])
    job.answer(asked, truth, annotator="ann")
    job.run()
    assert job.stats().statuses["answered"] == 10
    assert "Retracted 10 labels" in command(job, "answers", "retract", "--annotator", "ann")
    assert len(job.dead_letters) == 1
