"""The bridge against a real Label Studio server."""

import base64
import io
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from itertools import groupby
from xml.etree import ElementTree

import httpx
import numpy as np
import pytest
from PIL import Image
from pydantic import SecretStr
from sklearn.datasets import load_digits

from labelsieve.features.sensor.sketch import Sketch
from labelsieve.pipelines.flink.java import free_port
from labelsieve.schemas.clock import rfc3339, seconds_of
from labelsieve.schemas.edits import ClassChange, Edit
from labelsieve.schemas.identity import request_id, text_key
from labelsieve.schemas.label_sets import NONE_OF_THESE
from labelsieve.schemas.records import Topic
from labelsieve.vendors.answer_files import Defaults, read_answers
from labelsieve.vendors.label_studio import bridge as bridge_module
from labelsieve.vendors.label_studio.client import Client
from tests.docs import pages
from tests.periods import support as press
from tests.support.command import COMMAND, json_lines, labelsieve, wait_for
from tests.support.data import blobs
from tests.support.servers import running, without_topic_ids
from tests.vendors.browser import Browser
from tests.vendors.studio import User, relay
from tests.vendors.support import asked, command, labels_held
from tools.servers.label_studio import LabelStudio

# The first test also waits for the server to be installed and started.
pytestmark = [pytest.mark.label_studio, pytest.mark.slow, pytest.mark.timeout(900)]

HOSTILE = ["<img src=x onerror=top.hacked=1>", "$text", "a\"b'c&amp;", "=1+1", "true", "猫 ../x"]
SAMPLE = "const page = document.querySelector('.lsf-richtext__container, .lsf-htx-richtext');"
BOX = "//*[@name='new_label']"
# A click on a disabled button is lost with no error, and each submit disables the buttons for a moment.
SUBMIT, UPDATE, SKIP = (
    f"//button[normalize-space()='{name}' and not(@disabled)]" for name in ("Submit", "Update", "Skip")
)
CONTROL, ENTER, ESCAPE = "\ue009", "\ue007", "\ue00c"


@pytest.fixture(scope="module")
def server(tmp_path_factory, s3):
    # Small pages, so that every listing takes several.
    studio = LabelStudio(tmp_path_factory.mktemp("label-studio"), TASK_API_PAGE_SIZE_MAX="20", S3_ENDPOINT=s3.url)
    studio.spawn_options["env"] |= s3.variables
    with running(studio):
        yield studio


@pytest.fixture(scope="module")
def people(server):
    return User(server.url), User(server.url), User(server.url)


@pytest.fixture
def ann(people):
    """The first of the people, on a server without projects."""
    for project in people[0].projects():
        people[0].call("DELETE", f"/api/projects/{project['id']}/")
    return people[0]


@pytest.fixture
def bridge(server, ann, monkeypatch):
    """One round of a freshly started bridge. No earlier one was killed, so it need not wait."""
    monkeypatch.setattr(bridge_module, "SETTLE_SECONDS", 0)

    def once(job, *flags, token=server.token, url=server.url, env=None, **options):
        arguments = ("bridge", "label-studio", "--once", "--url", url, *flags)
        return command(job, *arguments, env={"LABEL_STUDIO_API_KEY": token} | (env or {}), **options)

    return once


@contextmanager
def started(*arguments, token=""):
    env = os.environ | {"LABEL_STUDIO_API_KEY": token}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=env, **output) as process:
        try:
            yield process
        finally:
            process.kill()


def live_bridge(job, url, token):
    return started("bridge", "label-studio", "--url", url, "--every", 0.5, "--home", job.settings.home, token=token)


def stopped(process):
    process.send_signal(signal.SIGTERM)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 0, output
    return output


def request_ids(tasks):
    return sorted(task["data"]["request_id"] for task in tasks)


def offered(project):
    choices = ElementTree.fromstring(project["label_config"]).iterfind(".//*[@name='label']/Choice")
    return [each.get("alias") or each.get("value") for each in choices if "former class" not in each.get("value")]


def test_labels_corrections_skips_and_blanks_come_back_once(make_job, bridge, ann):
    job = make_job(rate=1, max_open=100, classes=["ant", "bee", "cat"])
    requests, _ = asked(job, 45, text="hello")
    bridge(job)
    tasks = ann.tasks()
    assert request_ids(tasks) == sorted(request["request_id"] for request in requests)
    first = ann.annotate(tasks[0], "ant")
    ann.annotate(tasks[21], was_cancelled=True)
    ann.annotate(tasks[22])
    ann.annotate(tasks[23], "wasp")
    ann.annotate(tasks[44], "ant", typed="Bee")
    bridge(job)
    job.run()
    names = [task["data"]["sample_id"] for task in tasks]
    assert labels_held(job) == {names[0]: "ant", names[44]: "bee"}
    assert job.stats().statuses == {"answered": 2, "skipped": 1, "pending": 42, "expired": 0}
    assert sorted(letter["reason"] for letter in job.dead_letters) == ["blank_label", "unknown_class"]

    for label in ("cat", "ant"):
        ann.correct(first, label)
        bridge(job)
        job.run()
        assert labels_held(job)[names[0]] == label
    assert len(job.rows(Topic.LABELS)) == 7
    assert len(ann.tasks()) == 45
    assert offered(*ann.projects()) == ["ant", "bee", "cat"]


def test_classes_appear_as_the_job_learns_them_and_audits_show_no_suggestion(make_job, bridge, ann):
    job = make_job(rate=0.5, audit_share=0.2, max_open=200)
    _, truth = asked(job, 24)
    bridge(job)
    assert offered(*ann.projects()) == []
    for task in ann.tasks():
        ann.annotate(task, typed=truth[task["data"]["sample_id"]])
    bridge(job)
    job.run()
    bridge(job)
    assert offered(*ann.projects()) == ["ant", "bee", "cat"]

    requests, _ = asked(job, 60, first=100)
    bridge(job)
    tasks = {task["data"]["request_id"]: task for task in ann.tasks()}
    assert len({request["reason"] == "audit" for request in requests}) == 2
    for request in requests:
        shown = [each["result"][0]["value"]["choices"] for each in tasks[request["request_id"]]["predictions"]]
        assert shown == ([] if request["reason"] == "audit" else [[request["suggested"]]])
        assert "audit" not in json.dumps(tasks[request["request_id"]])
    ann.annotate(tasks[requests[0]["request_id"]], typed="aardvark")
    bridge(job)
    job.run()
    bridge(job)
    assert offered(*ann.projects()) == ["ant", "bee", "cat", "aardvark"]


def test_each_stream_and_task_has_a_project_and_votes_reach_a_consensus(make_job, bridge, ann, people):
    job = make_job(rate=1, streams={"voted": {"votes": 3}})
    (request,), _ = asked(job, 3, "voted")
    asked(job, 1, "x" * 80, task="<b>shape")
    asked(job, 1, "x" * 80, first=1, task="colour")
    bridge(job)
    votes = {project["id"]: project["maximum_annotations"] for project in ann.projects()}
    assert sorted(votes.values()) == [1, 1, 3]
    task = next(task for task in ann.tasks() if votes[task["project"]] == 3)
    for person, label, pending in zip(people, ("cat", "cat", "dog"), (1, 1, 0), strict=True):
        assert person.call("GET", f"/api/projects/{task['project']}/next/")["id"] == task["id"]
        person.annotate(task, typed=label)
        bridge(job)
        job.run()
        assert job.stats("voted").pending == pending
    assert labels_held(job, "voted") == {request["sample_id"]: "cat"}
    assert job.stats("voted").annotators.keys() == {person.email for person in people}


def test_nothing_is_bought_again_after_a_repeat_a_rename_or_a_clean_up(make_job, bridge, ann):
    job = make_job(rate=1)
    requests, truth = asked(job, 4)
    job.answer(requests[:1], truth)
    job.send(Topic.LABEL_REQUESTS, *requests, b"junk")
    bridge(job)
    tasks = ann.tasks()
    assert request_ids(tasks) == sorted(request["request_id"] for request in requests[1:])
    ann.annotate(tasks[0], typed="cat")
    bridge(job)
    ann.call("DELETE", f"/api/tasks/{tasks[0]['id']}/")
    ann.call("PATCH", f"/api/projects/{tasks[0]['project']}/", {"title": "Ours", "description": "Be careful"})
    job.send(Topic.LABEL_REQUESTS, *requests)
    bridge(job)
    assert request_ids(ann.tasks()) == request_ids(tasks[1:])


def test_another_job_with_the_same_ids_gets_none_of_these_labels(make_job, bridge, ann):
    job, other = make_job(rate=1), make_job(rate=1, topic_prefix="other.", ledger="sqlite:///:memory:")
    requests, _ = asked(job, 1)
    other.send(Topic.LABEL_REQUESTS, *requests)
    bridge(job)
    ann.annotate(*ann.tasks(), typed="cat")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABELSIEVE_TOPIC_PREFIX", "other.")
        bridge(other)
    assert len(ann.projects()) == 2
    assert not other.rows(Topic.LABELS)


def test_a_twin_task_is_deleted_unless_it_is_the_labelled_one(make_job, bridge, ann):
    job = make_job(rate=1)
    asked(job, 2)
    bridge(job)
    first = ann.tasks()
    ann.call("POST", f"/api/projects/{first[0]['project']}/import", [{"data": task["data"]} for task in first])
    twins = ann.tasks()[2:]
    ann.annotate(twins[1], typed="cat")
    bridge(job)
    assert [task["id"] for task in ann.tasks()] == [first[0]["id"], twins[1]["id"]]


def test_a_bridge_killed_at_every_call_makes_no_second_task_and_loses_no_answer(make_job, server, ann):
    """Run n is killed during its nth call. That call still reaches the server, and a write does so late."""
    job = make_job(rate=1, max_open=100)
    requests, _ = asked(job, 30)
    state = {}
    writes = Counter()

    def meddle(method, path, forward):
        state["calls_left"] -= 1
        writes[path.strip("/").rpartition("/")[2]] += method == "POST"
        if state["calls_left"] == 0 or (method == "POST" and state["kill_writers"]):
            state["process"].kill()
            time.sleep(2 if method == "POST" else 0)
        return forward()

    def run_until_one_survives(url, kill_writers, first_call=1):
        arguments = ("bridge", "label-studio", "--once", "--url", url, "--home", job.settings.home)
        for calls in range(first_call, 40):
            state.update(calls_left=calls, kill_writers=kill_writers)
            with started(*arguments, token=server.token) as state["process"]:
                if state["process"].wait(120) == 0:
                    return calls
                assert state["process"].returncode == -signal.SIGKILL, state["process"].stdout.read()
        pytest.fail("no run came to its end")

    with relay(server.url, meddle) as url:
        assert run_until_one_survives(url, kill_writers=True) > 5
        tasks = ann.tasks()
        for task in tasks[::15]:
            ann.annotate(task, typed="cat")
        # The first calls only read, as they did above.
        assert run_until_one_survives(url, kill_writers=False, first_call=5) > 5
    assert +writes == {"projects": 1, "views": 1, "import": 2}
    assert request_ids(ann.tasks()) == sorted(request["request_id"] for request in requests)
    job.run()
    assert len(labels_held(job)) == len(job.rows(Topic.LABELS)) == 2


def test_a_running_bridge_outlasts_outages_lost_replies_and_an_expired_token(make_job, server, ann, people):
    job = make_job(rate=1)
    asked(job, 5)
    token = ann.call("POST", "/api/token/")["token"]
    faults = [lambda _: httpx.Response(503), lambda _: None, lambda _: httpx.Response(429)]
    faults += [lambda forward: forward(), lambda forward: forward(Authorization="Bearer not.valid.now")]
    imports, refreshes, lock = [], [], threading.Lock()

    def meddle(method, path, forward):
        with lock:
            refreshes.extend(["refresh"] * ("refresh" in path))
            if faults:
                return faults.pop(0)(forward)
            if path.endswith("/import"):
                imports.append(forward())
                return imports[-1] if len(imports) > 1 else None
            return forward()

    with relay(server.url, meddle) as url, live_bridge(job, url, token) as process:
        tasks = wait_for(lambda: imports and ann.tasks())
        annotation = people[1].annotate(tasks[0], typed="cat")
        wait_for(lambda: job.rows(Topic.LABELS))
        people[1].correct(annotation, "dog")
        asked(job, 3, first=5)
        wait_for(lambda: len(imports) == 2 and len(job.rows(Topic.LABELS)) == 2)
        output = stopped(process)
    assert [row["label"] for row in job.rows(Topic.LABELS)] == ["cat", "dog"]
    assert [each.json()["task_count"] for each in imports] == [5, 3]
    assert len(refreshes) == 5
    assert "waiting to try again" in output
    assert "The server is back" in output
    assert token.rpartition(".")[2] not in output


@pytest.mark.parametrize("token", ["f" * 40, "eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.s3cret", "s3cret\nmore", "s3cret-é"])
def test_a_bad_token_is_a_one_line_error_that_does_not_show_it(make_job, server, tmp_path, token):
    (tmp_path / "token").write_text(token + "\n")
    flags = ("--url", server.url, "--token-file", tmp_path / "token", "--home", make_job().settings.home)
    done = labelsieve("bridge", "label-studio", *flags, check=False)
    assert done.returncode == 1
    assert "token" in done.stderr
    assert done.stderr.count("\n") == 1
    assert not any(secret in done.stdout + done.stderr for secret in ("s3cret", "ffffff"))


def test_a_task_that_is_refused_holds_up_no_other(make_job, bridge, server, ann, caplog):
    def meddle(method, path, forward):
        if path.endswith("/import") and refusals.pop(0):
            return httpx.Response(413, text="<html>Too large</html>")
        return forward()

    job = make_job(rate=1)
    asked(job, 3)
    refusals = [True, False, True, False]
    with relay(server.url, meddle) as url:
        bridge(job, url=url)
    assert len(ann.tasks()) == 2
    assert "has no task" in caplog.text


def test_an_import_that_is_put_off_is_made_once_and_one_that_fails_strands_nothing(
    make_job, bridge, server, ann, caplog, monkeypatch
):
    """As Enterprise and SaaS answer. Each import ends when it has been asked about three times."""

    def meddle(method, path, forward):
        if path.endswith("/import"):
            imports.append({"forward": forward, "asked": 0, "fails": failures.pop(0)})
            return httpx.Response(201, json={"import": len(imports) - 1})
        if "/imports/" not in path:
            return forward()
        own = imports[int(path.split("/")[-2])]
        own["asked"] += 1
        if own["asked"] < 3:
            return httpx.Response(200, json={"status": "in_progress"})
        if own["fails"]:
            return httpx.Response(200, json={"status": "failed", "error": "the worker was lost"})
        own["forward"]()
        return httpx.Response(200, json={"status": "completed"})

    job = make_job()
    for name in "abc":
        request_for(job, name, suggested="ant", confidence=0.9)
    # All together, then each alone, then two without their guesses.
    imports, failures = [], [True, False, True, True, False, True]
    with relay(server.url, meddle) as url:
        assert "tasks sent: 1" in bridge(job, url=url).stdout
        assert {task["data"]["sample_id"]: len(task["predictions"]) for task in ann.tasks()} == {"a": 1, "b": 0}
        assert (failures, "the worker was lost" in caplog.text) == ([], True)
        failures += [False]
        # The import outlasts several rounds of a running bridge.
        monkeypatch.setattr(bridge_module, "_IMPORT_SECONDS", 0)
        with (
            closing(Client(url, SecretStr(server.token))) as client,
            closing(bridge_module.Bridge(client, job.topics, job.settings, "t", print)) as running_bridge,
        ):
            for _ in range(4):
                running_bridge.exchange()
    assert [task["data"]["sample_id"] for task in ann.tasks()] == ["a", "b", "c"]


def test_ctrl_c_stops_a_bridge_whose_server_hangs(make_job):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        with live_bridge(make_job(), f"http://127.0.0.1:{silent.getsockname()[1]}", "t") as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=15)[0].count("\n"), process.returncode) == (1, 0)


def test_a_class_that_is_refused_keeps_no_other_out(make_job, bridge, ann, caplog):
    job = make_job(rate=1, classes=["ant", "toName=", "zebra"])
    asked(job, 2)
    bridge(job)
    assert offered(*ann.projects()) == ["ant", "zebra"]
    assert "does not list the class 'toName='" in caplog.text
    assert len(ann.tasks()) == 2


def test_every_project_is_found_however_many_pages_list_them(server, ann, monkeypatch):
    monkeypatch.setattr("labelsieve.vendors.label_studio.client._PAGE", 2)
    made = [ann.call("POST", "/api/projects/", {"title": f"project {n}"})["id"] for n in range(5)]
    with closing(Client(f"{server.url}/projects/{made[0]}/data?tab=1", SecretStr(server.token))) as client:
        assert [project["id"] for project in client.projects()] == made


@pytest.mark.parametrize("kind", ["JSON", "JSON_MIN", "CSV", "TSV"])
def test_its_exports_import_and_the_bridge_does_not_count_them_again(make_job, bridge, ann, tmp_path, kind):
    job = make_job(rate=1, classes=["007", "bee", "cat, big"])
    asked(job, 5, text='two\nlines, "quoted"')
    bridge(job)
    tasks = ann.tasks()
    ann.correct(ann.annotate(tasks[0], "bee"), "007")
    ann.annotate(tasks[1], "cat, big")
    ann.annotate(tasks[2])
    ann.annotate(tasks[3], "007", typed="bee")
    path = tmp_path / f"export.{kind.partition('_')[0].lower()}"
    export = ann.http.get(f"/api/projects/{tasks[0]['project']}/export", params={"exportType": kind})
    path.write_bytes(export.content)
    assert command(job, "answers", "import", path).stdout == "3 labels imported, 1 left blank.\n"
    bridge(job)
    job.run()
    names = [task["data"]["sample_id"] for task in tasks]
    assert labels_held(job) == {names[0]: "007", names[1]: "cat, big", names[3]: "bee"}
    assert job.stats().answers == 3


@pytest.mark.kafka
@pytest.mark.postgres
def test_the_bridge_needs_only_the_topics(make_job, on_kafka, on_postgres, server, ann, tmp_path):
    job = make_job(rate=1, **on_kafka, **on_postgres)
    asked(job, 8)
    env = {"LABEL_STUDIO_API_KEY": server.token, "LABELSIEVE_TOPIC_PREFIX": on_kafka["topic_prefix"]}
    flags = ("--once", "--url", server.url, "--bootstrap-servers", on_kafka["bootstrap_servers"])
    labelsieve("bridge", "label-studio", *flags, env=env, cwd=tmp_path)
    for task in ann.tasks():
        ann.annotate(task, typed="cat")
    labelsieve("bridge", "label-studio", *flags, env=env, cwd=tmp_path)
    job.run()
    assert len(labels_held(job)) == len(ann.tasks()) == 8
    ann.call("DELETE", f"/api/annotations/{ann.tasks()[0]['annotations'][0]['id']}/")
    labelsieve("bridge", "label-studio", *flags, env=env, cwd=tmp_path)
    job.run()
    assert [(who, each.labels) for who, each in job.stats().annotators.items() if each.requests] == [(ann.email, 7)]
    assert not (tmp_path / ".labelsieve").exists()


@pytest.mark.kafka
def test_a_project_from_before_the_topics_had_ids_stays_with_its_own_job(
    make_job, on_kafka, bridge, ann, monkeypatch, caplog
):
    for name, value in on_kafka.items():
        monkeypatch.setenv(f"LABELSIEVE_{name.upper()}", value)
    with without_topic_ids():
        job = make_job(rate=1, **on_kafka)
        asked(job, 3)
        bridge(job)
        job.restart()
    (old,), tasks = ann.projects(), ann.tasks()
    ann.annotate(tasks[0], typed="cat")
    # That of a job on another cluster, with the same names and ids for other samples.
    theirs = ann.call("POST", "/api/projects/", {name: old[name] for name in ("description", "label_config")})
    ann.call("POST", f"/api/projects/{theirs['id']}/import", [{"data": tasks[1]["data"] | {"text": "other"}}])
    ann.annotate(ann.tasks()[-1], typed="dog")
    for first in (10, 20):
        asked(job, 1, first=first)
        bridge(job)
    job.run()
    assert labels_held(job) == {tasks[0]["data"]["sample_id"]: "cat"}
    assert Counter(task["project"] for task in ann.tasks()) == {old["id"]: 5, theirs["id"]: 1}
    assert f"project {theirs['id']} is left alone" in caplog.text


def votes_sent(job):
    """Each annotator's last word on the labels topic."""
    return {row["annotator"]: row.get("label", row.get("status")) for row in job.rows(Topic.LABELS)}


def request_for(job, name, **fields):
    """Write a request as the job would."""
    now = time.time()
    request = dict.fromkeys(("uri", "text", "source", "time", "suggested", "confidence")) | {
        "request_id": request_id("s", text_key(name)),
        "stream": "s",
        "batch": "b",
        "sample_id": name,
        "task": "default",
        "classes": ["ant", "bee", "cat"],
        "reason": "uncertain",
        "votes": 1,
        "model_version": 0,
        "requested_at": rfc3339(now),
        "due_at": rfc3339(now + 3_600),
        **fields,
    }
    job.send(Topic.LABEL_REQUESTS, request)
    return request


def test_a_deleted_annotation_is_withdrawn_and_an_earlier_one_counts_again(make_job, bridge, ann, people):
    job, bob = make_job(rate=1, classes=["ant", "bee", "cat"]), people[1]
    asked(job, 1)
    bridge(job)
    (task,) = ann.tasks()
    first, second = ann.annotate(task, "ant"), ann.annotate(task, "bee")
    for deleted, held in ((None, {"s0": "bee"}), (second, {"s0": "ant"}), (first, {})):
        if deleted:
            ann.call("DELETE", f"/api/annotations/{deleted}/")
        bridge(job)
        job.run()
        assert labels_held(job) == held
    assert job.stats().pending == 1
    assert bob.next_task(task["project"]) == task["id"]
    ann.annotate(task, "cat")
    bridge(job)
    bridge(job)
    job.run()
    assert labels_held(job) == {"s0": "cat"}
    assert len(job.rows(Topic.LABELS)) == 4
    command(job, "answers", "retract", "--annotator", ann.email)
    assert labels_held(job) == {}


def test_a_task_is_offered_exactly_while_its_request_lacks_votes(make_job, bridge, ann, people):
    job, (_, bob, eve) = make_job(rate=1, votes=2, classes=["ant", "bee"]), people
    (request,), _ = asked(job, 2)
    bridge(job)
    (task,) = ann.tasks()
    ann.annotate(task, "ant")
    ann.annotate(task, "bee")
    bridge(job)
    assert bob.next_task(task["project"]) == task["id"]
    bob.annotate(task, typed="refused")
    bridge(job)
    job.run()
    bridge(job)
    assert eve.next_task(task["project"]) == task["id"]
    job.answer([request], {request["sample_id"]: "bee"}, annotator="elsewhere")
    bridge(job)
    assert eve.next_task(task["project"]) is None


def test_a_skipped_task_goes_to_nobody_else(make_job, bridge, ann, people):
    job = make_job(rate=1)
    asked(job, 1)
    bridge(job)
    (task,) = ann.tasks()
    ann.annotate(task, was_cancelled=True)
    assert people[1].next_task(task["project"]) is None


def test_a_reviewers_edit_replaces_a_single_vote_until_its_maker_edits_again(make_job, bridge, ann, people):
    job = make_job(rate=1, classes=["ant", "bee"])
    asked(job, 1)
    bridge(job)
    annotation = ann.annotate(*ann.tasks(), "ant")
    bridge(job)
    for person, label in ((people[1], "bee"), (ann, "ant")):
        person.correct(annotation, label)
        bridge(job)
        job.run()
        assert labels_held(job) == {"s0": label}
        assert [(who, each.labels) for who, each in job.stats().annotators.items() if each.requests] == [
            (person.email, 1)
        ]


def test_a_tie_break_takes_one_vote_from_someone_new(make_job, bridge, ann, people):
    job, (_, bob, eve) = make_job(), people
    tied = request_for(job, "a", votes=2)
    bridge(job)
    ann.annotate(*ann.tasks(), "ant")
    bob.annotate(*ann.tasks(), "bee")
    name = f"{tied['request_id']}-2"
    request_for(job, "a", request_id=name, reason="tie_break", answered_by=[ann.email, bob.email])
    bridge(job)
    first, task = ann.tasks()
    assert task["project"] == first["project"]
    assert bob.next_task(task["project"]) is None
    ann.annotate(task, "ant")
    bridge(job)
    assert eve.next_task(task["project"]) == task["id"]
    eve.annotate(task, "bee")
    bridge(job)
    rows = [row for row in job.rows(Topic.LABELS) if row["request_id"] == name]
    assert [(row["annotator"], row["label"]) for row in rows] == [(eve.email, "bee")]
    assert ann.tasks()[1]["is_labeled"]


def version_with(job, *names):
    """Announce a model version as the job would."""
    counts = ("version", "parent", "human_labels", "pseudo_labels", "labels_bought", "samples_seen")
    note = dict.fromkeys((*counts, "audit_answers"), 1) | {"stream": "s", "audit_accuracy": None}
    job.send(Topic.MODEL_VERSIONS, note | {"created_at": rfc3339(time.time()), "classes": {"default": names}})


def test_the_classes_follow_the_job_and_old_annotations_are_not_sent_again(make_job, bridge, ann):
    def version(*names):
        version_with(job, *names)
        bridge(job)
        return offered(*ann.projects())

    job = make_job()
    for name in "ab":
        request_for(job, name, suggested="ant", confidence=0.9)
    bridge(job)
    ann.annotate(ann.tasks()[0], "ant")
    assert version("ant", "bee") == ["ant", "bee", "cat"]
    assert version("emmet", "bee") == ["bee", "cat", "emmet"]
    assert [each["result"] for each in ann.tasks()[1]["predictions"]] == [[]]
    request_for(job, "c", classes=["emmet", "bee"])
    bridge(job)
    assert offered(*ann.projects()) == ["bee", "emmet"]
    assert [row["label"] for row in job.rows(Topic.LABELS)] == ["ant"]


def test_names_that_change_before_any_model_reach_the_project_and_mean_what_it_shows(make_job, bridge, ann):
    job = make_job(rate=1, max_open=100)
    requests, _ = asked(job, 4)
    job.answer(requests[:1], {"s0": "ant"})
    job.run()
    asked(job, 1, first=4)
    bridge(job)
    command(job, "classes", "rename", "ant", "emmet")
    bridge(job)
    assert offered(*ann.projects()) == ["emmet"]
    tasks = {task["data"]["sample_id"]: task for task in ann.tasks()}
    ann.annotate(tasks["s1"], "bee")
    bridge(job)
    job.run()
    for old, new in (("emmet", "spare"), ("bee", "emmet"), ("spare", "bee")):
        command(job, "classes", "rename", old, new)
    bridge(job)
    ann.annotate(tasks["s2"], "bee")
    bridge(job)
    job.run()
    assert labels_held(job) == {"s0": "bee", "s1": "emmet", "s2": "bee"}


def test_an_erased_sample_is_not_sent(make_job, on_kafka, bridge, ann):
    job = make_job(rate=1, max_open=100, **on_kafka)
    asked(job, 3)
    place = {f"LABELSIEVE_{name.upper()}": value for name, value in on_kafka.items()}
    command(job, "labels", "erase", "--id", "s1", env=place)
    bridge(job, env=place)
    assert sorted(task["data"]["sample_id"] for task in ann.tasks()) == ["s0", "s2"]


def test_an_export_names_annotators_as_the_bridge_does_and_adds_no_vote(make_job, bridge, ann, people, tmp_path):
    job = make_job(rate=1, votes=3, classes=["ant", "bee"])
    asked(job, 3)
    bridge(job)
    (task,) = ann.tasks()

    def export(kind):
        path = tmp_path / f"export.{kind.partition('_')[0].lower()}"
        path.write_bytes(ann.http.get(f"/api/projects/{task['project']}/export", params={"exportType": kind}).content)
        return path

    annotation = ann.annotate(task, "ant")
    early = export("CSV")
    bridge(job)
    command(job, "answers", "import", early)
    people[1].correct(annotation, "bee")
    bridge(job)
    for kind in ("JSON", "JSON_MIN", "CSV"):
        command(job, "answers", "import", export(kind))
    assert votes_sent(job) == {ann.email: "ant", ann.id: "withdrawn", people[1].email: "bee"}
    assert len(job.rows(Topic.LABELS)) == 4


def test_a_project_of_the_first_release_is_brought_up_to_date_and_nothing_is_sent_twice(make_job, bridge, ann):
    job = make_job(rate=1, classes=["ant", "bee"])
    (request,), _ = asked(job, 1)
    bridge(job)
    (project,), (task,) = ann.projects(), ann.tasks()
    ann.call("DELETE", f"/api/projects/{project['id']}/")
    config = """<View><HyperText name="sample" value="$html"/>
        <Choices name="label" toName="sample"><Choice value="bee"/></Choices>
        <TextArea name="new_label" toName="sample"/></View>"""
    old = ann.call("POST", "/api/projects/", {"description": project["description"], "label_config": config})
    data = {name: task["data"][name] for name in ("request_id", "html")}
    ann.call("POST", f"/api/projects/{old['id']}/import", [{"data": data}])
    annotation = ann.annotate(*ann.tasks(), "bee")
    at = ann.tasks()[0]["annotations"][0]["updated_at"]
    job.answer([request], {"s0": "bee"}, annotator=ann.id, answered_at=at)
    bridge(job)
    (project,) = ann.projects()
    assert (offered(project), project["skip_queue"]) == (["bee", "ant"], "IGNORE_SKIPPED")
    assert "accepted_guess" in project["parsed_label_config"]
    assert len(job.rows(Topic.LABELS)) == 1
    ann.call("DELETE", f"/api/annotations/{annotation}/")
    bridge(job)
    assert votes_sent(job) == {ann.id: "withdrawn"}


def test_a_task_waits_until_its_picture_loads(make_job, bridge, server, ann, caplog):
    def host_reply(_, path, __):
        status = 403 if "private" in path else statuses[0]
        return httpx.Response(status, content=b"frame", headers={"Content-Type": "image/jpeg"})

    job, statuses = make_job(), [404]
    with relay(server.url, host_reply) as host:
        request_for(job, "late", uri=f"{host}/a.jpg?signature=s3cret")
        request_for(job, "frame", uri=f"{host}/frame/0123456789abcdef/1.0000.jpg")
        request_for(job, "private", uri=f"{host}/private.jpg")
        request_for(job, "down", uri=f"http://127.0.0.1:{free_port()}/a.jpg")
        request_for(job, "broken", uri="data:image/png;base64,AAAA")
        bridge(job)
        assert [task["data"]["sample_id"] for task in ann.tasks()] == ["private"]
        assert all(cause in caplog.text for cause in ("404", "labelsieve preview", "cannot be reached", "no readable"))
        assert "s3cret" not in "".join(each.message for each in caplog.records if each.levelname == "WARNING")
        statuses[0] = 200
        bridge(job)
    uris = {task["data"]["sample_id"]: task["data"]["uri"] for task in ann.tasks()}
    assert uris.keys() == {"private", "late", "frame"}
    assert uris["frame"] == "data:image/jpeg;base64,ZnJhbWU="
    bridge(job, "--no-fetch-pictures")
    assert ann.tasks()[-1]["data"]["sample_id"] == "down"


def test_a_task_waits_while_its_signed_link_is_refused(make_job, bridge, server, ann, bucket, s3, caplog, monkeypatch):
    def host_reply(_, path, __):
        status, _, onward = path[1:].partition("?")[0].partition("/")
        return httpx.Response(int(status), headers={"Location": f"/{onward}"} if onward else {})

    def signer(_, path, forward):
        """Label Studio with the wrong region or keys."""
        wrong = {"Location": f"{s3.url}/{bucket.drive}/a.png?X-Amz-Signature=0"}
        return httpx.Response(303, headers=wrong) if "/resolve/" in path else forward()

    job = make_job()
    (bucket / "a.png").write_bytes(b"picture")
    monkeypatch.setenv("LABELSIEVE_SIGNED_BUCKETS", json.dumps([str(bucket)]))
    request_for(job, "in a bucket", uri=str(bucket / "a.png"))
    with relay(server.url, host_reply) as host, relay(server.url, signer) as url:
        for path in ("301", "400", "403", "307/403", "307/200", "302/403"):
            request_for(job, f"signed {path}", uri=f"{host}/{path}?X-Amz-Signature=s3cret")
            request_for(job, path, uri=f"{host}/{path}")
        bridge(job, url=url)
    shown = {task["data"]["sample_id"] for task in ann.tasks()}
    assert shown == {"signed 307/200", "403", "307/403", "307/200", "302/403"}
    assert "answers 301; check the signed link's region" in caplog.text


@pytest.fixture
def browser(server, ann, tmp_path):
    """Signed in as ann."""
    with signed_in(ann, tmp_path) as chromium:
        yield chromium


@contextmanager
def signed_in(person, folder):
    """A new browser with the person's cookies."""
    with running(Browser(folder / f"browser-{person.id}")) as browser:
        # Before any page is open: each response sets the session's cookie, so a late icon would sign them out.
        for name, value in person.http.cookies.items():
            browser.set_cookie(person.url, name, value)
        yield browser


def tick(browser, name):
    browser.click(f'//label[.//input[@name="{name}"]]')


def saved(browser, ann, button=SUBMIT):
    """Press the button, and wait until the server has the change."""

    def stamps():
        return [each["updated_at"] for task in ann.tasks() for each in task["annotations"]]

    before = stamps()
    browser.click(button)
    wait_for(lambda: stamps() != before, 20, "the annotation to be saved")


def page_text(browser):
    return browser.run("return document.body.innerText")


def start_labelling(browser, ann):
    browser.open(f"{ann.url}/projects/{ann.projects()[0]['id']}/data?labeling=1")


def wait_for_editor(browser):
    """A task's own page is first drawn from its row in the list, and then again once the task has come."""
    script = "return !document.querySelector('.lsf-label-view_loading') && !!document.querySelector('.lsf-main-view')"
    wait_for(lambda: browser.run(script), what="the editor")


def sample_shown(browser, other_than=None):
    """The text of the sample on the screen, once it is there."""
    wait_for_editor(browser)
    script = SAMPLE + "return page?.innerText.trim()"
    return wait_for(lambda: (text := browser.run(script)) != other_than and text, what="a sample on the page")


def wait_for_picture(browser):
    script = "return [...document.querySelectorAll('.lsf-main-view img')].some(each => each.naturalWidth > 4)"
    wait_for(lambda: browser.run(script), 20, "a picture on the page")


def test_a_picture_shows_from_a_host_that_allows_no_cross_origin_reads(make_job, bridge, server, ann, browser):
    picture = io.BytesIO()
    Image.new("L", (40, 30)).save(picture, "PNG")
    job = make_job(rate=1)
    with relay(
        server.url, lambda *_: httpx.Response(200, content=picture.getvalue(), headers={"Content-Type": "image/png"})
    ) as host:
        asked(job, 1, uri=f"{host}/frames/1?size=s&at=2")
        bridge(job)
        start_labelling(browser, ann)
        wait_for_picture(browser)


def test_an_object_in_a_named_bucket_is_signed_for_when_it_is_shown(
    make_job, bridge, ann, browser, bucket, monkeypatch
):
    Image.new("L", (40, 30)).save(picture := io.BytesIO(), "PNG")
    (path := bucket / "gate 1/猫.png").write_bytes(picture.getvalue())
    job = make_job(rate=1)
    for number, uri in enumerate((path, "s3://other/a.png", bucket / "absent.png", "s3://unknown/a.png")):
        asked(job, 1, first=number, uri=str(uri))
    monkeypatch.setenv("LABELSIEVE_SIGNED_BUCKETS", json.dumps([str(bucket), "unknown"]))
    bridge(job)
    bridge(job)
    [project] = ann.projects()
    stored = ann.call("GET", "/api/tasks/", project=project["id"], fields="all", resolve_uri=False)["tasks"]
    shown = {task["data"]["uri"]: "<img" in task["data"]["html"] for task in stored}
    assert shown == {str(path): True, "s3://other/a.png": False}
    assert "X-Amz" not in json.dumps(stored)
    assert [each["bucket"] for each in ann.call("GET", "/api/storages/s3/", project=project["id"])] == [path.drive]
    start_labelling(browser, ann)
    wait_for_picture(browser)


def test_hostile_text_stays_text_on_the_page_and_comes_back_unchanged(make_job, bridge, ann, browser, tmp_path):
    job = make_job(rate=1, classes=HOSTILE)
    samples, _ = blobs(len(HOSTILE), text="<script>top.hacked=1</script> $uri", uri='javascript:top.hacked=1//"><b>')
    job.publish([sample | {"id": name} for sample, name in zip(samples, HOSTILE, strict=True)])
    job.run()
    bridge(job)
    start_labelling(browser, ann)
    text = None
    for _ in HOSTILE:
        text = sample_shown(browser, text)
        assert "<script>top.hacked=1</script> $uri" in text
        assert browser.run(SAMPLE + "return page.querySelectorAll('a, b, img, script').length") == 0
        place = sorted(HOSTILE).index(text.rpartition("\n")[2]) + 1
        browser.click(f"(//label[contains(@class, 'checkbox') or contains(@class, 'radio')])[{place}]")
        browser.screenshot(tmp_path / "hostile.png")
        browser.click(SUBMIT)
    wait_for(lambda: all(task["annotations"] for task in ann.tasks()))
    assert browser.run("return top.hacked") is None
    bridge(job)
    job.run()
    assert labels_held(job) == {name: name for name in HOSTILE}


def test_a_person_labels_the_demos_digits_from_their_pictures(server, ann, browser, tmp_path):
    home, digits = ("--home", tmp_path / "demo"), load_digits().target

    def answers():
        return json_lines(labelsieve("tail", "labels", *home).stdout)

    def label_some(count):
        start_labelling(browser, ann)
        name = None
        for _ in range(count):
            name = sample_shown(browser, name)
            wait_for_picture(browser)
            given[name] = str(digits[int(name.removeprefix("digit-"))])
            tick(browser, given[name])
            browser.screenshot(tmp_path / f"{len(given)}.png")
            browser.click(SUBMIT)
        wait_for(lambda: len(answers()) == len(given))

    given = {}
    with started("demo", "--no-vendor", *home) as demo:
        wait_for(lambda: labelsieve("tail", "label-requests", *home, check=False).stdout, 120)
        with started("bridge", "label-studio", "--url", server.url, "--every", 1, *home, token=server.token) as link:
            label_some(len(wait_for(ann.tasks)))
            wait_for(lambda: any(task["predictions"] for task in ann.tasks()), 120, "the model's first suggestions")
            stopped(link)
        stopped(demo)
    samples = {task["data"]["request_id"]: task["data"]["sample_id"] for task in ann.tasks()}
    assert {samples[answer["request_id"]]: answer["label"] for answer in answers()} == given


def test_a_person_types_the_first_class_accepts_a_suggestion_overrules_one_and_skips(make_job, bridge, ann, browser):
    job = make_job(rate=1, audit_share=0)
    asked(job, 1)
    bridge(job)
    start_labelling(browser, ann)
    browser.type(BOX, "elk\n")
    browser.click(SUBMIT)
    wait_for(lambda: ann.tasks()[0]["annotations"])
    samples, truth = blobs(30, first=100)
    job.publish([sample | {"label": truth[sample["id"]]} for sample in samples], "known")
    job.run()
    suggested = {request["sample_id"]: request["suggested"] for request in asked(job, 3, first=1)[0]}
    bridge(job)

    start_labelling(browser, ann)
    accepted = sample_shown(browser)
    browser.click(SUBMIT)
    overruled = sample_shown(browser, accepted)
    browser.type(BOX, "wasp")
    browser.click(SUBMIT)
    sample_shown(browser, overruled)
    browser.click(SKIP)
    wait_for(lambda: all(task["annotations"] for task in ann.tasks()))
    bridge(job)
    job.run()
    assert labels_held(job) == {"s0": "elk", accepted: suggested[accepted], overruled: "wasp"}
    assert job.stats().statuses["skipped"] == 1


def test_a_tick_corrects_a_typed_class_and_a_second_persons_edit_is_their_own_vote(
    make_job, bridge, ann, people, tmp_path
):
    job, (_, bob, eve) = make_job(), people
    request_for(job, "a", votes=2)
    bridge(job)
    (task,) = ann.tasks()
    ann.annotate(task, typed="elk")
    bridge(job)
    for person, label in ((ann, "bee"), (bob, "cat")):
        with signed_in(person, tmp_path) as browser:
            browser.open(f"{ann.url}/projects/{task['project']}/data?task={task['id']}")
            sample_shown(browser)
            tick(browser, label)
            assert "elk" not in browser.run("return document.querySelector('.lsf-main-view').innerText")
            browser.screenshot(tmp_path / f"{label}.png")
            saved(browser, ann, UPDATE)
        bridge(job)
    assert votes_sent(job) == {ann.email: "bee", bob.email: "cat"}
    assert eve.next_task(task["project"]) is None


def test_a_guess_is_named_shows_on_an_old_page_and_survives_its_key(make_job, bridge, ann, browser, tmp_path):
    job = make_job()
    request_for(job, "a", suggested="bee", confidence=0.9)
    bridge(job)
    start_labelling(browser, ann)
    sample_shown(browser)
    assert "bee: the model's guess" in page_text(browser)
    browser.screenshot(tmp_path / "guess.png")
    request_for(job, "b", classes=["ant", "bee", "cat", "$elk"], suggested="$elk", confidence=0.9)
    bridge(job)
    browser.press("2")
    browser.screenshot(tmp_path / "key.png")
    saved(browser, ann)
    sample_shown(browser, "a")
    assert "elk: the model's guess" in page_text(browser)
    assert "bee: the model's guess" not in page_text(browser)
    saved(browser, ann)
    bridge(job)
    assert [row["label"] for row in job.rows(Topic.LABELS)] == ["bee", "$elk"]


def ticked(browser):
    return browser.run("return [...document.querySelectorAll('.lsf-choice :checked')].map(each => each.name)")


def labels_sent(job):
    return [row["label"] for row in job.rows(Topic.LABELS)]


@pytest.mark.parametrize("now", ["emmet", "bee", None], ids=["renamed", "merged", "gone"])
def test_an_open_page_submits_after_its_guess_has_changed_and_the_next_task_follows(
    make_job, bridge, ann, browser, now
):
    job = make_job()
    for name in "ab":
        request_for(job, name, suggested="ant", confidence=0.9)
    version_with(job, "ant", "bee", "cat")
    bridge(job)
    start_labelling(browser, ann)
    sample_shown(browser)
    rename(job, "ant", now)
    bridge(job)
    saved(browser, ann)
    sample_shown(browser, "a")
    assert [name.partition(":")[0] for name in ticked(browser)] == ([now] if now else [])
    assert "ant:" not in page_text(browser)
    assert "former" not in page_text(browser)

    start_labelling(browser, ann)
    sample_shown(browser)
    assert "Ctrl+Enter" in page_text(browser)
    browser.press("1")
    assert ("emmet" in ticked(browser)) == (now == "emmet")
    browser.press("3")
    browser.press(CONTROL, ENTER)
    wait_for(lambda: ann.tasks()[1]["annotations"])
    bridge(job)
    assert labels_sent(job) == ["ant", "cat"]


def test_an_edit_of_an_old_multi_label_annotation_keeps_and_shows_a_class_that_has_gone(
    make_job, bridge, ann, browser, tmp_path
):
    job, classes = make_job(), ["$ant", "bee", "cat"]
    for name in "ab":
        request_for(job, name, multi_label=True, classes=classes)
    version_with(job, *classes)
    bridge(job)
    task = ann.tasks()[0]
    # The list has long lost "wasp".
    ticks = {"from_name": "label", "to_name": "sample", "type": "choices", "value": {"choices": ["$ant", "wasp"]}}
    ann.annotate(task, result=[ticks])
    version_with(job, "emmet", "bee", "cat")
    bridge(job)
    for key, label in (("3", ["$ant", "cat", "wasp"]), (None, ["cat", "wasp"])):
        browser.open(f"{ann.url}/projects/{task['project']}/data?task={task['id']}")
        sample_shown(browser)
        wait_for(lambda: "ant (former class)" in page_text(browser), 20, "the annotation's ticks")
        browser.press(key) if key else browser.click("//label[contains(., 'ant (former class')]")
        browser.screenshot(tmp_path / f"former-{key}.png")
        saved(browser, ann, UPDATE)
        bridge(job)
        assert labels_sent(job)[-1] == label
    start_labelling(browser, ann)
    assert sample_shown(browser) == "b"
    assert "former" not in page_text(browser)
    for key in "1234567890fn":
        browser.press(key)
    assert ticked(browser) == ["bee", "cat", "emmet"]


def test_a_key_takes_a_class_out_of_a_guess_and_an_old_page_names_what_it_lacks(
    make_job, bridge, ann, browser, tmp_path
):
    job, classes = make_job(), sorted(HOSTILE)
    request_for(job, "a", multi_label=True, classes=[])
    bridge(job)
    start_labelling(browser, ann)
    sample_shown(browser)
    request_for(job, "b", multi_label=True, classes=classes, suggested_labels=classes, confidence=0.9)
    bridge(job)
    browser.type(BOX, "elk\n")
    saved(browser, ann)
    sample_shown(browser, "a")
    browser.screenshot(tmp_path / "old.png")
    assert page_text(browser).count("Reload the page") == len(classes)

    start_labelling(browser, ann)
    sample_shown(browser)
    browser.screenshot(tmp_path / "new.png")
    assert "Reload" not in page_text(browser)
    browser.press("2")
    saved(browser, ann)
    bridge(job)
    assert labels_sent(job) == [["elk"], classes[:1] + classes[2:]]
    assert browser.run("return top.hacked") is None


def test_a_plot_shows_with_no_other_server_and_the_list_shows_no_markup(make_job, bridge, ann, browser, tmp_path):
    job, sketch = make_job(), Sketch(["x", "y", "z"], 2, np.sin(np.arange(300).reshape(3, -1) / 5)).encode()
    request_for(job, "window-1", uri=f"http://127.0.0.1:{free_port()}/plot/{sketch}.png", suggested="bee", confidence=1)
    bridge(job)
    browser.open(f"{ann.url}/projects/{ann.projects()[0]['id']}/data")
    wait_for(lambda: "window-1" in page_text(browser))
    browser.screenshot(tmp_path / "list.png")
    assert not any(markup in page_text(browser) for markup in ("<p", "{", "base64", sketch[:20]))
    start_labelling(browser, ann)
    assert sample_shown(browser) == "window-1"
    wait_for_picture(browser)
    browser.screenshot(tmp_path / "plot.png")


def test_a_multi_label_task_takes_ticks_typed_classes_or_none(make_job, bridge, ann, browser, tmp_path):
    job = make_job()
    for name, guess in {"mixed": ["ant", "bee"], "none": ["cat"], "agreed": [], "one": None, "skip": None}.items():
        request_for(job, name, multi_label=True, suggested_labels=guess)
    bridge(job)
    start_labelling(browser, ann)
    sample_shown(browser)
    tick(browser, "bee")
    tick(browser, "cat")
    for line in ("elk", "fox; hare"):
        browser.type(BOX, f"{line}\n")
    browser.screenshot(tmp_path / "mixed.png")
    saved(browser, ann)
    sample_shown(browser, "mixed")
    tick(browser, "ant")
    tick(browser, "None of these")
    browser.screenshot(tmp_path / "none.png")
    saved(browser, ann)
    sample_shown(browser, "none")
    saved(browser, ann)
    *_, one, skip = ann.tasks()
    ann.annotate(one, "bee")
    ann.annotate(skip, was_cancelled=True)
    bridge(job)
    labels = [["ant", "cat", "elk", "fox", "hare"], [], [], ["bee"]]
    assert [row.get("label", row.get("status")) for row in job.rows(Topic.LABELS)] == [*labels, "skipped"]
    for kind in ("JSON", "JSON_MIN", "CSV", "TSV"):
        path = tmp_path / f"export.{kind.partition('_')[0].lower()}"
        path.write_bytes(ann.http.get(f"/api/projects/{one['project']}/export", params={"exportType": kind}).content)
        answers = [entry.answer for entry in read_answers(path, Defaults()) if entry.answer]
        assert [each.label for each in answers if each.status == "ok"] == labels
        assert {each.annotator for each in answers} == {ann.email}


def test_a_finished_annotation_shows_its_class_after_a_rename(make_job, bridge, ann, browser):
    job = make_job()
    request_for(job, "a")
    bridge(job)
    (task,) = ann.tasks()
    ann.annotate(task, "ant")
    rename(job, "ant", "emmet")
    bridge(job)
    browser.open(f"{ann.url}/projects/{task['project']}/data?task={task['id']}")
    sample_shown(browser)
    assert wait_for(lambda: ticked(browser))[0].startswith("ant, now emmet")
    tick(browser, "bee")
    saved(browser, ann, UPDATE)
    bridge(job)
    assert labels_sent(job) == ["ant", "bee"]


def rename(job, old, new):
    edit = Edit(id="1", stream="s", number=1, at=time.time(), change=ClassChange(task="default", old=[old], new=new))
    job.send(Topic.EDITS, edit.model_dump(mode="json"))


@contextmanager
def lasting_bridge(job, url, token, lines):
    with (
        closing(Client(url, SecretStr(token))) as client,
        closing(bridge_module.Bridge(client, job.topics, job.settings, "t", lines.append)) as link,
    ):
        yield link


@pytest.mark.parametrize("deleted", ["tasks", "projects"])
def test_what_is_deleted_is_made_again_for_those_who_have_not_voted(make_job, bridge, server, ann, people, deleted):
    job, (_, bob, eve), lines = make_job(), people, []
    for name in ("half voted", "finished"):
        request_for(job, name, votes=2)
    with lasting_bridge(job, server.url, server.token, lines) as link:
        link.exchange()
        tasks = ann.tasks()
        for person, task in ((ann, tasks[0]), (ann, tasks[1]), (eve, tasks[1])):
            person.annotate(task, "ant")
        link.exchange()
        for number in {task["id" if deleted == "tasks" else "project"] for task in tasks}:
            ann.call("DELETE", f"/api/{deleted}/{number}/")
        for _ in range(2):
            link.exchange()
        (task,) = ann.tasks()
        assert (ann.next_task(task["project"]), bob.next_task(task["project"])) == (None, task["id"])
        bob.annotate(task, "bee")
        link.exchange()
    votes = [(row["annotator"], row["label"]) for row in job.rows(Topic.LABELS)]
    assert sorted(votes) == sorted([(ann.email, "ant")] * 2 + [(eve.email, "ant"), (bob.email, "bee")])
    assert eve.next_task(task["project"]) is None
    assert sum("requests get new" in line for line in lines) == 1


def test_a_project_that_is_deleted_at_any_call_of_a_round_is_made_again(make_job, bridge, server, ann):
    def meddle(_, __, forward):
        state["calls_left"] -= 1
        if state["calls_left"] == 0:
            ann.call("DELETE", f"/api/projects/{state['project']}/")
        return forward()

    job, state = make_job(), {"calls_left": -1}
    names = [request_for(job, "first", votes=3)["request_id"]]
    with relay(server.url, meddle) as url, lasting_bridge(job, url, server.token, []) as link:
        link.exchange()
        for calls in range(1, 30):
            # A round that lists a class, reads an annotation and sends a task.
            names.append(request_for(job, f"n{calls}", votes=3, classes=["ant", f"c{calls}"])["request_id"])
            ann.annotate(task := ann.tasks()[-1], "ant")
            state.update(calls_left=calls, project=task["project"])
            link.exchange()
            if state["calls_left"] > 0:
                break
            link.exchange()
            assert request_ids(ann.tasks()) == sorted(names)
    assert 8 < calls < 29


def region(start, end, label):
    value = {"start": start, "end": end, "timeserieslabels": [label]}
    return {"from_name": "regions", "to_name": "sample", "type": "timeserieslabels", "value": value}


def stretch_request(job, name, start=press.START, channels=("x", "y"), guess=None, **fields):
    """A minute of readings. `guess` has the model's periods, in seconds after the start."""
    times = np.arange(600) / 10
    lines = [
        {"name": each, "values": np.sin(times * place).round(3).tolist()} for place, each in enumerate(channels, 1)
    ]
    stretch = {"window_end": start + 32, "times": times.tolist(), "channels": lines}
    if guess is not None:
        fields["suggested_periods"] = [{"start": start + a, "end": start + b, "label": c} for a, b, c in guess]
    return request_for(job, name, source=name, time=start + 30, start=start, end=start + 60, stretch=stretch, **fields)


def plot_shown(browser, source):
    """Returns a function that gives the point of the page at a share of the plot's width."""
    script = "return document.querySelectorAll('.new_brush .overlay')[1]?.getBoundingClientRect()"
    wait_for_editor(browser)
    wait_for(lambda: f"{source} · " in page_text(browser), what=f"the plot of {source}")
    wait_for(lambda: browser.run(script), what="a plot")

    def point_at(share):
        box = browser.run(script)
        return box["x"] + box["width"] * share, box["y"] + box["height"] / 2

    return point_at


def submit_by_key(browser, ann):
    before = sum(len(task["annotations"]) for task in ann.tasks())
    browser.press(CONTROL, ENTER)
    wait_for(lambda: sum(len(task["annotations"]) for task in ann.tasks()) > before, 20, "the annotation")


def periods_sent(job, start=press.START):
    """Each answer's periods, in whole seconds after the start."""
    return [
        sorted((round(each["start"] - start), round(each["end"] - start), each["label"]) for each in periods)
        for periods in (row.get("periods", ()) for row in job.rows(Topic.LABELS))
    ]


def exported(ann, kind, folder):
    path = folder / f"export.{kind.partition('_')[0].lower()}"
    path.write_bytes(
        ann.http.get(f"/api/projects/{ann.projects()[0]['id']}/export", params={"exportType": kind}).content
    )
    return path


def assert_exports_agree(job, ann, folder):
    """The full export gives what the bridge sent. A flat one is refused, and never read as less."""
    answers = [entry.answer for entry in read_answers(exported(ann, "JSON", folder), Defaults()) if entry.answer]
    # A file's times are read to the millisecond.
    sent = [row | {"stream": "s", "answered_at": row["answered_at"][:23] + "Z"} for row in job.rows(Topic.LABELS)]
    assert [json.loads(each.encode()) for each in answers] == sent
    for kind in ("JSON_MIN", "CSV"):
        assert "full JSON export" in next(read_answers(exported(ann, kind, folder), Defaults())).problem


def test_a_person_names_the_first_classes_on_a_plot_and_later_accepts_a_guess(make_job, bridge, ann, browser, tmp_path):
    job = make_job(sensor=press.SENSOR, rate=1, audit_share=0, max_open=1)
    press.send_readings(job, 1_200)
    job.run()
    (request,) = job.open_requests
    bridge(job)
    start_labelling(browser, ann)
    point_at = plot_shown(browser, "press")
    for period in press.true_periods(request):
        shares = (np.array([period["start"], period["end"]]) - request["start"]) / (request["end"] - request["start"])
        browser.press("n")
        browser.drag(point_at(shares[1] - 0.008), point_at(shares.mean()), point_at(shares[0] + 0.008))
        browser.drag(point_at(shares.mean()))
        browser.type("//*[@name='region_name']", period["label"] + "\n")
        browser.screenshot(tmp_path / "cold.png")
        browser.press(ESCAPE)
    saved(browser, ann)
    bridge(job)
    job.run()
    labels = press.labels_by_time(job)
    assert len(labels) == (request["end"] - request["start"]) / 2
    assert all(label == press.state_at(time) for time, label in labels.items())

    request = job.rows(Topic.LABEL_REQUESTS)[-1]
    bridge(job)
    start_labelling(browser, ann)
    plot_shown(browser, "press")
    browser.screenshot(tmp_path / "guess.png")
    submit_by_key(browser, ann)
    bridge(job)
    assert job.rows(Topic.LABELS)[-1]["periods"] == request["suggested_periods"]


@pytest.mark.parametrize("start", [press.START, 0], ids=["dates", "seconds"])
def test_what_is_drawn_overrules_the_guess_and_exports_say_the_same(make_job, bridge, ann, browser, tmp_path, start):
    job = make_job()
    stretch_request(job, "a", start, guess=[(0, 10, "ant"), (10, 20, "bee"), (20, 60, "ant")], confidence=0.9)
    stretch_request(job, "audit", start, reason="audit")
    bridge(job)
    start_labelling(browser, ann)
    point_at = plot_shown(browser, "a")
    assert ("2027-01-15 08:00:00 to 08:01:00 UTC" if start else "0.0 to 60.0 seconds") in page_text(browser)
    browser.press("3")
    browser.drag(point_at(15 / 60), point_at(0.4), point_at(45 / 60))
    browser.press("n")
    browser.drag(point_at(50 / 60), point_at(0.9), point_at(55 / 60))
    browser.click("//*[contains(@class, 'lsf-tree-treenode')]//*[text()='(another class)']")
    browser.screenshot(tmp_path / "drawn.png")
    browser.type("//*[@name='region_name']", "elk, big\n")
    saved(browser, ann)
    plot_shown(browser, "audit")
    assert "guess" not in page_text(browser)
    assert ann.tasks()[1]["predictions"] == []
    bridge(job)
    kept = [(0, 10, "ant"), (10, 15, "bee"), (15, 45, "cat"), (45, 50, "ant"), (50, 55, "elk, big"), (55, 60, "ant")]
    assert periods_sent(job, start) == [kept]
    assert_exports_agree(job, ann, tmp_path)


def test_a_drag_from_an_edge_draws_and_leaves_no_sliver_of_the_guess(make_job, bridge, ann, browser, tmp_path):
    job = make_job()
    stretch_request(job, "a", guess=[(0, 10, "ant"), (10, 20, "bee"), (20, 60, "ant")], confidence=0.9)
    bridge(job)
    start_labelling(browser, ann)
    point_at = plot_shown(browser, "a")

    def drag(start, end):
        browser.drag(*(point_at(each / 60) for each in (start, (start + end) / 2, end)))

    # From the edge of a guess to just short of its other edge, from the edge of what was drawn, and a knock.
    for key, start, end in (("3", 10, 19.6), ("3", 30, 40), ("2", 40, 46), ("3", 52, 52.3)):
        browser.press(key)
        drag(start, end)
    saved(browser, ann)
    bridge(job)
    drawn = [(10, 20, "cat"), (30, 40, "cat"), (40, 46, "bee"), (52, 52, "cat")]
    kept = [(0, 10, "ant"), (20, 30, "ant"), (46, 52, "ant"), (52, 60, "ant")]
    assert periods_sent(job) == [sorted(drawn + kept)]
    assert_exports_agree(job, ann, tmp_path)


def test_what_is_drawn_overrules_a_guess_of_the_same_range_or_a_resized_one(make_job, bridge, ann):
    def drawn(start, end, label):
        return region(start, end, label) | {"id": f"{label}{start}"}

    job = make_job()
    for name in ("same range", "resized"):
        stretch_request(job, name, 0, guess=[(0, 30, "ant"), (30, 60, "bee")], confidence=0.9)
    stretch_request(job, "none", 0, guess=[(0, 60, "ant")], confidence=0.9, multi_label=True)
    bridge(job)
    tasks = ann.tasks()
    same, resized, none = (task["predictions"][0]["result"] for task in tasks)
    same.insert(0, drawn(0, 30, "cat"))
    resized[0]["value"]["end"] = 40
    resized.append(drawn(10, 55, "cat"))
    none += [drawn(20, 40, NONE_OF_THESE), drawn(0, 10, "bee")]
    for task, result in zip(tasks, (same, resized, none), strict=True):
        ann.annotate(task, result=result)
    bridge(job)
    assert periods_sent(job, 0) == [
        [(0, 30, "cat"), (30, 60, "bee")],
        [(0, 10, "ant"), (10, 55, "cat"), (55, 60, "bee")],
        [(0, 10, ["bee"]), (0, 20, ["ant"]), (20, 40, []), (40, 60, ["ant"])],
    ]


def test_regions_are_corrected_withdrawn_skipped_and_voted_on(make_job, bridge, ann, people):
    job, bob = make_job(sensor=press.SENSOR, rate=1, votes=2, max_open=2, classes=["hum", "rattle"]), people[1]
    press.send_readings(job, 600)
    job.run()
    bridge(job)
    task, other = ann.tasks()
    first, *_, last = task["data"]["series"]["time"]

    def labels_held():
        bridge(job)
        job.run()
        return set(press.labels_by_time(job).values())

    annotation = ann.annotate(task, result=[region(first, last, "hum")])
    ann.annotate(other, was_cancelled=True)
    assert labels_held() == {"hum"}
    assert [each["is_labeled"] for each in ann.tasks()] == [False, False]
    ann.call("PATCH", f"/api/annotations/{annotation}/", {"result": [region(first, last, "rattle")]})
    assert labels_held() == {"rattle"}
    second = bob.annotate(task, result=[region(first, last, "rattle")])
    assert labels_held() == {"rattle"}
    assert ann.tasks()[0]["is_labeled"]
    for each in (annotation, second):
        ann.call("DELETE", f"/api/annotations/{each}/")
    assert labels_held() == set()
    assert [row["status"] for row in job.rows(Topic.LABELS)].count("skipped") == 1
    assert not job.dead_letters


def test_regions_follow_class_edits_on_finished_open_and_stale_pages(make_job, bridge, ann, browser, tmp_path):
    def labels_offered():
        return browser.run("return document.querySelector('.lsf-labels').innerText")

    job = make_job()
    for name in "ab":
        stretch_request(job, name, guess=[(0, 60, "ant")], confidence=0.9)
    bridge(job)
    start_labelling(browser, ann)
    plot_shown(browser, "a")
    assert "Reload" not in labels_offered()
    rename(job, "ant", "$emmet")
    bridge(job)
    submit_by_key(browser, ann)
    plot_shown(browser, "b")
    assert "emmet: also guessed" in labels_offered()
    submit_by_key(browser, ann)
    bridge(job)
    assert periods_sent(job) == [[(0, 60, "ant")], [(0, 60, "$emmet")]]

    task = ann.tasks()[0]
    browser.open(f"{ann.url}/projects/{task['project']}/data?task={task['id']}")
    point_at = plot_shown(browser, "a")
    browser.screenshot(tmp_path / "former.png")
    assert "ant" not in labels_offered()
    assert "ant, now" in page_text(browser)
    browser.drag(point_at(0.3))
    browser.press("2")
    saved(browser, ann, UPDATE)
    bridge(job)
    assert periods_sent(job)[-1] == [(0, 60, "bee")]


def test_the_regions_of_a_multi_label_task_overlap_and_may_say_none(make_job, bridge, ann, browser, tmp_path):
    job = make_job()
    stretch_request(job, "a", guess=[(10, 40, "ant")], multi_label=True, confidence=0.9)
    bridge(job)
    start_labelling(browser, ann)
    point_at = plot_shown(browser, "a")
    browser.press("2")
    browser.drag(point_at(20 / 60), point_at(0.4), point_at(30 / 60))
    browser.screenshot(tmp_path / "multi.png")
    saved(browser, ann)
    bridge(job)
    assert periods_sent(job) == [[(0, 10, []), (10, 40, ["ant"]), (20, 30, ["bee"]), (40, 60, [])]]
    assert_exports_agree(job, ann, tmp_path)


def test_forty_channels_and_their_spectra_are_all_drawn_and_names_stay_text(make_job, bridge, ann, browser, tmp_path):
    job, names = make_job(), [*HOSTILE, "name=", "toName=", *(f"tag {number}" for number in range(32))]
    request = stretch_request(job, "a", channels=names)
    request["stretch"] |= {"frequencies": [10, 20, 30], "envelope_frequencies": [1, 2, 3]}
    request["stretch"]["channels"][0] |= {"spectrum": [1, 5, 2], "envelope_spectrum": [0, 1, 3]}
    request["stretch"]["channels"][1]["values"] = []
    job.send(Topic.LABEL_REQUESTS, request)
    bridge(job)
    browser.open(f"{ann.url}/projects/{ann.projects()[0]['id']}/data")
    wait_for(lambda: "Label All Tasks" in page_text(browser) and "sample_id" in page_text(browser))
    assert not any(markup in page_text(browser) for markup in ("<p", "{", "<div"))
    start_labelling(browser, ann)
    plot_shown(browser, "a")
    browser.screenshot(tmp_path / "forty.png")
    script = "return [...document.querySelectorAll('.htx-timeseries-channel text[opacity]')].slice(1)"
    assert [each.replace("\u2060", "") for each in browser.run(script + ".map(each => each.textContent)")] == names
    assert np.diff(browser.run(script + ".map(each => each.getBoundingClientRect().y)")).min() >= 60
    assert all(words in page_text(browser) for words in ("Peak 5 at 20 Hz", "Peak 3 at 3 Hz", "drawn as zero: $text"))
    assert browser.run("return top.hacked") is None


def test_a_frame_has_its_neighbours_and_a_range_of_them_is_a_period(make_job, bridge, server, ann, browser, tmp_path):
    def jpeg(shade):
        Image.new("RGB", (320, 240), (shade * 8, 90, 160)).save(content := io.BytesIO(), "JPEG")
        return content.getvalue()

    def preview(*_):
        return httpx.Response(200, content=jpeg(0), headers={"Content-Type": "image/jpeg"})

    job, uris = make_job(), ["data:image/jpeg;base64," + base64.b64encode(jpeg(each)).decode() for each in range(30)]
    with relay(server.url, preview) as host:
        uris.append(f"{host}/frame/0123456789abcdef/1.0000.jpg")
        stretch = {"window_end": 115, "frames": [{"time": 100 + at, "uri": uri} for at, uri in enumerate(uris)]}
        for name in "ab":
            request_for(job, name, uri=uris[15], source="gate", time=115, start=100, end=131, stretch=stretch)
        bridge(job)
    start_labelling(browser, ann)
    first = sample_shown(browser)
    wait_for_picture(browser)
    assert browser.run("return document.querySelectorAll('[style*=\"data:image\"]').length") == 31
    tick(browser, "bee")
    for name, number in (("first_frame", "11"), ("last_frame", "20")):
        browser.type(f"//input[@name='{name}']", number)
    browser.screenshot(tmp_path / "strip.png")
    saved(browser, ann)
    sample_shown(browser, first)
    tick(browser, "cat")
    saved(browser, ann)
    bridge(job)
    assert (labels_sent(job), periods_sent(job, 0)) == (["bee", "cat"], [[(110, 120, "bee")], []])
    assert_exports_agree(job, ann, tmp_path)


def test_the_sensor_tutorial_goes_from_readings_to_events(server, ann, tmp_path):
    write, pick, send, next_round, use = pages.steps(pages.SENSOR_TUTORIAL)
    variables = {"LABEL_STUDIO_URL": server.url, "LABEL_STUDIO_API_KEY": server.token}
    assert f"{server.url}/projects/" in pages.run(write + pick + send, tmp_path, **variables)

    def true_regions(task):
        for minute, points in groupby(task["data"]["series"]["time"], lambda point: seconds_of(point) // 60):
            start, *rest = points
            if rest:
                yield region(start, rest[-1], ["idle", "running", "rattling"][int(minute % 3)])

    while tasks := [task for task in ann.tasks() if not task["annotations"]]:
        for task in tasks:
            ann.annotate(task, result=list(true_regions(task)))
        status = pages.run(next_round, tmp_path, **variables)
    assert f" 0 pending, {len(ann.tasks())} answered" in status
    assert len(ann.tasks()) <= 40

    pages.run(use, tmp_path)
    ended = [each for each in json_lines((tmp_path / "events.jsonl").read_text()) if each["end"]]
    rattles = [
        (each["source"], each["start"] % 1_200, each["samples"]) for each in ended if each["label"] == "rattling"
    ]
    assert [each[1:] for each in rattles if each[0] == "later"] == [(28 + 60 * minute, 2) for minute in range(5)]
