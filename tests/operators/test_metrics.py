"""The exporter, the alerts and the dashboard, against Prometheus's own programs."""

import json
import re
import signal
import subprocess
from itertools import count

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from labelsieve import LabelsieveError
from labelsieve.monitoring.metrics import METRICS, metrics_text, serve_metrics
from labelsieve.pipelines.flink.java import free_port
from labelsieve.schemas.records import Topic
from tests.operators.support import ROOT, command, process, program, teach
from tests.support.command import COMMAND, wait_for
from tests.support.data import blobs

MONITORING = ROOT / "deploy" / "monitoring"
AWKWARD = 'a"b\\c\n}é'


def samples_of(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def promtool(*arguments, text=None):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def busy_job(make_job):
    job = make_job(rate=0.1, max_labels=30, price=0.5, audit_share=0.5)
    teach(job, 2, stream=AWKWARD)
    job.publish([*blobs(100, first=200)[0], {"id": "bad"}], "last", AWKWARD)
    job.send(Topic.LABELS, b"?")
    job.run()
    return job


def test_the_metrics_agree_with_the_topics(busy_job):
    found = samples_of(command(busy_job, "metrics", "--once"))
    expected = {
        "samples_total": len(busy_job.standing),
        "batches_total": 3,
        "labels_bought_total": len(busy_job.requests),
        "answers_total": 20,
        "pending_requests": 10,
        "budget_left_labels": 0,
        "model_version": len(busy_job.versions),
        "vendor_latency_seconds_count": 20,
        "step_duration_seconds_count": 3,
    }
    assert {name: found[f"labelsieve_{name}", AWKWARD] for name in expected} == expected
    assert found["labelsieve_requests_total", "cold_start", AWKWARD] == 10
    assert found["labelsieve_blocked", "max_labels", AWKWARD] == 1
    assert found["labelsieve_dead_letters_total", "undecodable", ""] == 1
    assert found["labelsieve_daily_budget_left_labels",] == 1_970
    assert {name.removesuffix("_bucket") for name, *_ in found} >= {
        each.name for each in METRICS if not re.search("month_budget|holdout|sensor", each.name)
    }


def test_promtool_accepts_the_metrics(busy_job):
    promtool("check", "metrics", text=metrics_text(busy_job.settings))


def test_the_exporter_waits_on_loopback_for_a_ledger_and_stops_cleanly(make_job, tmp_path):
    with process(*COMMAND, "metrics", "--port", 0, "--home", tmp_path / "home", stdout=subprocess.PIPE) as exporter:
        url = exporter.stdout.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        assert samples_of(httpx.get(url, trust_env=False).text) == {("labelsieve_ledger_up",): 0}
        teach(make_job(), 1)
        assert samples_of(httpx.get(url, trust_env=False).text)["labelsieve_samples_total", "s"] == 100
        exporter.send_signal(signal.SIGTERM)
        assert exporter.wait(10) == 0


def test_a_port_in_use_is_named(make_job):
    settings = make_job().settings
    with serve_metrics(settings, "127.0.0.1", 0) as server:
        with pytest.raises(LabelsieveError, match=f"cannot serve metrics on 127.0.0.1:{server.server_port}"):
            serve_metrics(settings, "127.0.0.1", server.server_port)
        server.shutdown()


def test_every_alert_fires_when_it_should():
    cases = ROOT / "tests" / "operators" / "alert_cases.yml"
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("test", "rules", cases)
    alerts = (MONITORING / "alerts.yml").read_text()
    assert set(re.findall(r"alert: (\w+)", alerts)) == set(re.findall(r"- alertname: (\w+)", cases.read_text()))
    assert set(re.findall(r"(?<![:\w])labelsieve_\w+", alerts)) <= {each.name for each in METRICS}


def test_the_manual_lists_every_metric_and_alert():
    manual = (ROOT / "docs" / "monitor.md").read_text()
    rows = [f"| `{each.name}` | {each.kind} | {', '.join(each.labels)} | {each.meaning} |" for each in METRICS]
    assert re.findall(r"^\| `labelsieve_.*", manual, re.MULTILINE) == rows
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert re.findall(r"^\| `(Labelsieve\w+)`", manual, re.MULTILINE) == alerts


@pytest.mark.slow
def test_every_dashboard_query_has_data_while_a_job_runs(make_job, tmp_path):
    prometheus = program("prometheus")
    job = make_job()
    home, exporter_port, address = ("--home", job.settings.home), free_port(), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{exporter_port}"]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    dashboard = json.loads((MONITORING / "grafana" / "dashboards" / "labelsieve.json").read_text())
    waiting = {target["expr"] for panel in dashboard["panels"] for target in panel["targets"]}
    waiting.add('ALERTS{alertname="LabelsieveDeadLetters", alertstate="firing"}')
    truth, batches = {}, count()

    def has_data(query):
        query = query.replace("$stream", ".*").replace("$__rate_interval", "1m")
        try:
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False)
        except httpx.TransportError:
            return False
        assert reply.status_code in (200, 503), reply.text
        return reply.is_success and any(each["value"][1] != "NaN" for each in reply.json()["data"]["result"])

    def all_have_data():
        if job.open_requests or not truth:
            job.answer(job.open_requests, truth)
            batch = next(batches)
            samples, labels = blobs(100, first=100 * batch)
            truth.update(labels)
            job.publish([*samples, {"id": f"bad{batch}"}], f"b{batch}")
        waiting.difference_update([query for query in waiting if has_data(query)])
        return not waiting

    flags = [f"--config.file={tmp_path / 'prometheus.yml'}", f"--storage.tsdb.path={tmp_path / 'series'}"]
    with (
        process(*COMMAND, "run", "--rate", 0.1, "--max-labels", 1_500, *home),
        process(*COMMAND, "metrics", "--port", exporter_port, "--price", 0.1, *home),
        process(prometheus, *flags, f"--web.listen-address={address}", "--log.level=warn"),
    ):
        wait_for(all_have_data, 120, waiting)
