"""`status` says why a stream is or is not asking."""

import subprocess
import sys

import pytest
from scipy.stats import binomtest

from labelsieve.cli.status_view import as_json as status_of
from labelsieve.labeling.audits import wilson
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command, overview, teach, words
from tests.support.command import labelsieve
from tests.support.data import blobs


def stream_status(job):
    return status_of(overview(job))["streams"]["s"]


def test_requested_is_the_sum_of_what_became_of_the_requests(make_job):
    job = make_job(rate=0.1, expire_after=100)
    samples, truth = blobs(100)
    job.publish(samples)
    job.run()
    job.answer(job.requests[:6], truth)
    job.answer(job.requests[6:7], truth, status="skipped")
    job.live(200)
    job.publish(blobs(50, first=100)[0], "later")
    job.run()
    status = as_json(job, "status")["streams"]
    counts = [status["s"][name] for name in ("samples", "requested", "answered", "skipped", "expired", "pending")]
    assert list(status) == ["s"]
    assert counts == [150, 15, 6, 1, 3, 5]
    assert status["s"]["model_version"] == 1


@pytest.mark.parametrize(
    ("settings", "cap", "why"),
    [
        ({"max_labels": 4}, "max_labels", "budget of 4 labels is spent"),
        ({"max_per_day": 4}, "max_per_day", "4 labels a day are spent"),
        ({"max_open": 4}, "max_open", "waiting for the vendor, who has 4 open requests"),
        ({"max_open": 0}, "max_open", "`--max-open` is 0"),
        ({"rate": 0}, "rate", "`--rate` is 0"),
        ({"rate": 0.02}, "rate", "as fast as `--rate 0.02` allows"),
    ],
)
def test_the_cap_that_the_job_ran_with_is_named(make_job, settings, cap, why):
    job = make_job(**settings)
    job.publish(blobs(100)[0])
    job.run()
    assert as_json(job, "status")["streams"]["s"]["blocked_by"] == cap
    assert why in words(job, "status")


def test_a_silent_vendor_is_named(make_job):
    job = make_job(expire_after=100)
    job.publish(blobs(100)[0])
    job.live(200)
    job.live(200)
    job.publish(blobs(100, first=100)[0], "later")
    job.live()
    assert stream_status(job)["blocked_by"] == "vendor_silent"


def test_a_job_goes_from_asking_to_starved_to_stopped(make_job):
    job = make_job()
    teach(job, 1)
    assert stream_status(job)["state"] == "asking"
    job.publish(blobs(100)[0], "again")
    job.live(600)
    assert stream_status(job)["why"] == "Not asking: no new samples for 10 min. It has ignored 100 repeats."
    job.skipped_seconds += 60
    assert stream_status(job)["state"] == "job_stopped"
    assert stream_status(job)["blocked_by"] is None


def test_a_clean_stop_shows_at_once_and_so_does_the_next_start(make_job):
    job = make_job()
    teach(job, 1)
    job.ledger.note_stop(job.topics.partitions(Topic.SAMPLES, Topic.LABELS))
    assert "Not asking: the job is not running" in words(job, "status")
    job.restart()
    job.live()
    assert as_json(job, "status")["job"]["running"]


def test_a_sure_model_is_told_from_a_fault(make_job):
    job = make_job(audit_share=0)
    for batch in range(12):
        asked = len(job.requests)
        teach(job, 1, first=batch, spread=0.05)
        if len(job.requests) == asked:
            break
    assert stream_status(job)["state"] == "model_sure"


def test_a_failing_fit_is_shown_with_its_error(make_job):
    job = make_job(rate=0.2)
    teach(job, 1)
    job.restart(learner="KNeighborsClassifier", learner_options={"n_neighbors": 500})
    teach(job, 1, first=1)
    assert "The last fit failed, so version 1 still serves: ValueError" in words(job, "status")


def test_labels_of_one_class_explain_a_missing_model(make_job):
    job = make_job()
    teach(job, 1, classes=1)
    assert "no task has labels of two classes" in words(job, "status")


def test_a_price_turns_labels_into_money_and_can_be_given_afterwards(make_job):
    job = make_job(rate=0.1, votes=2, price=0.25, currency="EUR")
    job.publish(blobs(100)[0])
    job.run()
    assert "10 (10.0% of samples), costing EUR 2.50" in words(job, "status")
    assert as_json(job, "status", "--price", 0.07)["streams"]["s"]["cost"] == 2.5
    job.restart(price=None)
    job.publish(blobs(100, first=100)[0])
    job.run()
    assert as_json(job, "status", "--price", 0.07)["streams"]["s"]["cost"] == 3.2


def test_dead_letters_of_no_stream_are_counted_for_the_job(make_job):
    job = make_job()
    job.send(Topic.SAMPLES, b"{")
    job.run()
    status = as_json(job, "status")
    assert (status["streams"], status["job"]["dead_letters"]) == ({}, {"undecodable": 1})
    assert "No samples have arrived yet" in words(job, "status")


def test_a_stream_name_cannot_steer_the_terminal(make_job):
    job = make_job()
    teach(job, 1, stream="[red]\x1b[2J\n")
    for listing in (command(job, "status"), command(job, "models", "list"), command(job, "pause")):
        assert "\x1b" not in listing
        assert "[red]" in listing


def test_a_mistyped_home_is_an_error_that_creates_nothing(tmp_path):
    done = labelsieve("status", "--home", tmp_path / "typo", check=False)
    assert done.returncode == 1
    assert "no job has run" in done.stderr
    assert not (tmp_path / "typo").exists()


def test_status_and_the_exporter_load_no_heavy_library():
    modules = "labelsieve.cli.main, labelsieve.cli.status_view, labelsieve.monitoring.metrics"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not {"apache_beam", "matplotlib", "scipy", "sklearn", "numpy", "pyarrow"} & set(loaded.split())


@pytest.mark.parametrize(("right", "total"), [(0, 1), (1, 1), (22, 25), (200, 200), (9_000, 10_000)])
def test_the_interval_is_wilsons(right, total):
    assert wilson(right, total) == pytest.approx(binomtest(right, total).proportion_ci(method="wilson"), abs=1e-6)
