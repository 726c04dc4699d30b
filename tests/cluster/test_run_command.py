"""What `labelsieve run` refuses, and what it says."""

import pickle
import re

import httpx
import pytest
from typer.testing import CliRunner

from labelsieve import LabelsieveError, Settings
from labelsieve.cli.main import app
from labelsieve.pipelines.flink.java import free_port
from labelsieve.pipelines.flink.rest import Failure
from labelsieve.transforms import WorkerHandle
from tests.support.command import wait_for
from tests.support.data import blobs
from tests.support.servers import in_background


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["run", "--max-label", "5"], "No such option: --max-label"),
        (["run", "--parallelism=2"], "No such option: --parallelism"),
        (["run", "--runner", "SparkRunner"], "choose FnApiRunner or FlinkRunner"),
        (["run", "--runner", "FlinkRunner", "--ledger", "postgresql://127.0.0.1/ledger"], "needs Kafka"),
        (["run", "--runner", "FlinkRunner", "--bootstrap-servers", "127.0.0.1:1"], "needs a PostgreSQL ledger"),
        (["workers"], "needs a PostgreSQL ledger"),
    ],
)
def test_a_run_that_cannot_be_right_is_refused_before_it_makes_anything(arguments, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    result = CliRunner().invoke(app, arguments, env={"COLUMNS": "200"})
    assert result.exit_code
    assert reason in re.sub(r"\x1b\[[\d;]*m", "", result.output) + str(result.exception)
    assert list(tmp_path.iterdir()) == []


def test_run_says_what_it_does_and_serves_metrics(make_job, tmp_path):
    job, port, log = make_job(), free_port(), tmp_path / "log"
    job.publish(blobs(100)[0], part=0, parts=1)
    with in_background(log, "run", "--rate", 0.1, "--metrics-port", port, "--home", job.settings.home) as process:
        wait_for(lambda: job.predictions)
        assert "labelsieve_samples_total" in httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    first, last = log.read_text().splitlines()
    assert process.returncode == 0
    assert first.startswith(f"Running on topics in {job.settings.home} with the ledger")
    assert last == "Stopped. This run: samples 100, requests 10, answers 0, model versions 0, dead letters 0."


def test_no_secret_travels_to_a_cluster_and_a_worker_without_its_own_refuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kafka = {"sasl_plain_password": "hush-1", "ssl_password": "hush-2"}
    settings = Settings(ledger="postgresql://job:hush-3@127.0.0.1/ledger", kafka=kafka)
    handle = WorkerHandle.without_secrets(settings, ("0/1/0",))
    assert b"hush" not in pickle.dumps(handle)
    with pytest.raises(LabelsieveError, match="set LABELSIEVE_LEDGER where the workers run"):
        handle.open()


@pytest.mark.parametrize(
    ("last_line", "lasting"),
    [("labelsieve.schemas.errors.RetentionGap: it is gone [while running 'Read']", True), ("KeyError: 'x'", False)],
)
def test_only_our_own_errors_end_a_job_on_flink(last_line, lasting):
    trace = f"java.lang.RuntimeException: Failed\n\tat A.b(A.java:1)\nTraceback:\n  File 'read.py'\n{last_line}\n"
    assert Failure.of(trace) == ("it is gone" if lasting else last_line, lasting)
