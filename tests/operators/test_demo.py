"""The demo, through the real program and the live pipeline."""

import base64
import io
import json
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from labelsieve import LabelsieveError, Publisher, Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.pipelines.demo.comparison import Comparison
from labelsieve.pipelines.demo.digits import Digits
from labelsieve.pipelines.demo.home import STREAM, claim_home
from labelsieve.pipelines.demo.live import Moment, demo_settings
from labelsieve.schemas.elements import Message
from labelsieve.schemas.records import Answer, Topic
from tests.operators.support import ROOT, process, program, teach
from tests.support.command import COMMAND, json_lines, labelsieve, wait_for
from tests.support.servers import environment

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def headline(output):
    accuracy, labels = re.search(r"([\d.]+)% accuracy from (\d+) labels", output).groups()
    return float(accuracy), int(labels)


def status(*flags, **options):
    return json.loads(labelsieve("status", "--json", *flags, **options).stdout)["streams"]


def leave_a_demo(home):
    settings = Settings(home=home)
    with Ledger(settings, create=True) as ledger, Publisher(STREAM, settings) as publisher:
        ledger.register(STREAM)
        publisher.publish(np.eye(2), batch="demo-1")
    return settings


@pytest.mark.slow
def test_the_demo_learns_and_status_then_shows_its_job(tmp_path):
    leave_a_demo(tmp_path / ".labelsieve")
    output = labelsieve("demo", cwd=tmp_path).stdout
    accuracy, labels = headline(output)
    assert accuracy > 92
    assert accuracy > float(re.search(r"Random picks reach ([\d.]+)%", output)[1])
    assert "\x1b" not in output
    assert len(re.findall(r"^[ \d,]+[\d.]+%$", output, re.MULTILINE)) >= 20
    job = status(cwd=tmp_path)[STREAM]
    assert (job["samples"], job["requested"], job["answered"], job["dead_letters"]) == (1_300, labels, labels, {})
    assert labels < 400
    assert imread(tmp_path / ".labelsieve" / "demo-curve.png").std() > 0
    assert f"{accuracy}%" in (tmp_path / ".labelsieve" / "demo-report.html").read_text()


def test_an_earlier_demo_is_replaced_and_other_files_are_left(tmp_path):
    leave_a_demo(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert claim_home(tmp_path) == tmp_path
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_the_demo_steps_aside_for_a_real_job(make_job):
    job = make_job()
    teach(job, 1)
    job.close()
    home = job.settings.home
    before = {file: file.read_bytes() for file in home.iterdir()}
    assert claim_home(home) == home / "demo"
    assert {file: file.read_bytes() for file in home.iterdir()} == before


@pytest.mark.parametrize(("stream", "prefix"), [("mine", "labelsieve."), ("mine", "other-"), (STREAM, "labelsieve.")])
def test_samples_that_wait_beside_an_earlier_demo_are_kept(tmp_path, stream, prefix):
    leave_a_demo(tmp_path)
    with Publisher(stream, Settings(home=tmp_path, topic_prefix=prefix)) as publisher:
        publisher.publish(np.eye(2))
    assert claim_home(tmp_path) == tmp_path / "demo"


def test_readings_that_wait_for_a_first_run_are_kept(tmp_path):
    with Publisher("presses", Settings(home=tmp_path, sensor={"window": 2})) as publisher:
        publisher.publish_readings([0, 1], [[1], [2]], channels=["x"])
    assert claim_home(tmp_path) == tmp_path / "demo"


@pytest.mark.slow
def test_the_demo_of_sensors_finds_a_new_fault_and_a_broken_sensor(tmp_path):
    output = " ".join(labelsieve("demo", "--sensors", cwd=tmp_path).stdout.split())
    assert int(re.search(r"Of the 10 rattles, it found (\d+)", output)[1]) >= 9
    assert "press-6 (no values of 'vibration')" in output
    assert len(json_lines(labelsieve("events", "--label", "rattling", cwd=tmp_path).stdout)) >= 9
    assert "rattling" in (tmp_path / ".labelsieve" / "demo-report.html").read_text()
    assert claim_home(tmp_path / ".labelsieve") == tmp_path / ".labelsieve"


def test_a_home_in_use_is_never_cleared(tmp_path):
    with Ledger(leave_a_demo(tmp_path)):
        assert claim_home(tmp_path) == tmp_path / "demo"
        with open_topics(leave_a_demo(tmp_path / "demo")), pytest.raises(LabelsieveError, match="another --home"):
            claim_home(tmp_path)


def test_the_demo_leaves_a_real_jobs_settings_alone(tmp_path):
    own = demo_settings(Settings(home=tmp_path, ledger=f"sqlite:///{tmp_path}/real.db", max_labels=0, seed=3))
    assert (own.home, own.ledger, own.max_labels, own.seed) == (tmp_path / "demo", None, None, 3)


def test_a_digit_is_pictured_large_and_held_out_digits_are_never_streamed():
    digits = Digits.load(0)
    kind, content = digits.picture(0).split(",")
    pixels = imread(io.BytesIO(base64.b64decode(content)))[..., 0]
    assert (kind, pixels.shape) == ("data:image/png;base64", (240, 240))
    assert np.allclose(1 - pixels[36:-24:24, 36:-24:24].ravel(), digits.features[0] / 16, atol=0.01)
    assert sorted([*np.concatenate(digits.batches()), *digits.held_out]) == list(range(1_797))


def test_the_comparison_reports_the_last_version_even_when_random_picks_win():
    moments = [Moment(), Moment(fitted=50, accuracy=0.99), Moment(fitted=100, accuracy=0.6)]
    rising = [0.5] * 2 + [0.9] * 16
    comparison = Comparison.of("auto", moments, [rising])
    assert (comparison.accuracy, comparison.random_accuracy, comparison.random_labels_to_match) == (0.6, 0.9, 30)
    assert Comparison.of("auto", moments[:2], [rising]).random_labels_to_match is None


@pytest.mark.slow
@pytest.mark.parametrize("last_line", ["labelsieve demo", "samples seen", "100 "])
def test_ctrl_c_ends_the_demo_cleanly(tmp_path, last_line):
    with process(*COMMAND, "demo", "--home", tmp_path, **PIPES) as demo:
        assert any(line.strip().startswith(last_line) for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        output, errors = demo.communicate(timeout=60)
    assert (demo.returncode, errors) == (130, "")
    assert "accuracy from" not in output
    assert claim_home(tmp_path) == tmp_path


@pytest.mark.slow
def test_without_a_vendor_the_demo_waits_for_a_person(tmp_path):
    settings, truth = Settings(home=tmp_path), Digits.load(0).truth
    with process(*COMMAND, "demo", "--no-vendor", "--home", tmp_path, **PIPES) as demo:
        assert any(line.strip().startswith("50 ") for line in demo.stdout)
        with Ledger(settings) as ledger, open_topics(settings) as topics:
            requests = list(ledger.open_requests())
            assert all(each["uri"].startswith("data:image/png") and len(each["classes"]) == 10 for each in requests)
            answers = [Answer(request_id=each["request_id"], label=truth[each["sample_id"]]) for each in requests[1:]]
            topics.send([Message(Topic.LABELS, None, answer.encode()) for answer in answers])
            wait_for(lambda: ledger.stream(STREAM).stats.intake.batches > 1)
        assert any(line.strip().startswith("100 ") for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        output, errors = demo.communicate(timeout=120)
    assert (demo.returncode, errors) == (0, "")
    assert headline(output)[1] == len(answers)


@pytest.mark.slow
@pytest.mark.kafka
@pytest.mark.timeout(600)
def test_the_demo_runs_twice_on_kafka_and_keeps_off_the_real_topics(tmp_path, on_kafka):
    env = environment(topic_prefix=on_kafka["topic_prefix"])
    flags = ("--home", tmp_path, "--bootstrap-servers", on_kafka["bootstrap_servers"])
    bought = 0
    for seed in (0, 1):
        accuracy, labels = headline(labelsieve("demo", "--seed", seed, *flags, env=env).stdout)
        job = status("--home", tmp_path)[STREAM]
        assert accuracy > 92
        assert (job["samples"], job["repeated_samples"], job["answered"], job["dead_letters"]) == (1_300, 0, labels, {})
        bought += labels
    assert labelsieve("tail", "label-requests", *flags, env=env).stdout == ""
    env = environment(topic_prefix=on_kafka["topic_prefix"] + "demo.")
    assert len(json_lines(labelsieve("tail", "label-requests", *flags, env=env).stdout)) == bought


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, source):
    """The new environment borrows this one's libraries, without the .pth file that points to the checkout."""

    def run(*arguments, cwd=tmp_path):
        done = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "env")
    python = tmp_path / "env" / "bin" / "python"
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT)
        [target] = (tmp_path / "dist").iterdir()
    else:
        target = f"git+{ROOT.as_uri()}@{run(program('git'), 'rev-parse', 'HEAD', cwd=ROOT).strip()}"
    run(python, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", target)
    assert run(python, "-c", "import labelsieve; print(labelsieve.__file__)").startswith(str(packages))
    assert headline(run(python.with_name("labelsieve"), "demo"))[0] > 92
    assert "font-variant-numeric" in (tmp_path / ".labelsieve" / "demo-report.html").read_text()
