"""The manual's commands run, and its references match the code."""

import json
import re
import tomllib

import pytest
import typer
from typer.testing import CliRunner

from labelsieve import Settings
from labelsieve.cli.main import app
from labelsieve.schemas import json_schemas, limits
from labelsieve.schemas.codecs.samples import decode_samples
from labelsieve.schemas.elements import Record
from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import Prediction, Sample, Topic
from tests.docs import settings_reference
from tests.docs.pages import FLINK_TUTORIAL, PAGES, README, ROOT, SENSOR_TUTORIAL, blocks, run

RECORDS = (ROOT / "docs" / "records.md").read_text()
# The others need a person or a server, and have tests of their own.
SELF_CONTAINED = [
    page for page in PAGES if blocks(page, "sh", "python") and page not in (README, SENSOR_TUTORIAL, FLINK_TUTORIAL)
]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", SELF_CONTAINED, ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, tmp_path):
    for language, code in blocks(page, "sh", "python"):
        run(code, tmp_path, language)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_flags_that_a_page_shows_exist(page):
    shown = "\n".join(code for _, code in blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|/bin/|\$ )labelsieve ([^#|;&\n]*)", shown, re.MULTILINE):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {flag for each in command.params for flag in [*each.opts, *each.secondary_opts]} | {"--help"}
        if not command.context_settings.get("ignore_unknown_options"):
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_settings_reference_is_current():
    assert settings_reference.PAGE.read_text() == settings_reference.page()
    assert "| None |" not in settings_reference.page()


def test_example_settings_and_messages_are_valid():
    for _, code in (block for page in PAGES for block in blocks(page, "toml")):
        Settings(**tomllib.loads(code))
    for _, code in blocks(ROOT / "docs" / "records.md", "json"):
        [piece] = decode_samples([Record(Partition(Topic.SAMPLES, 0), 0, 0, json.dumps(json.loads(code)).encode())])
        assert (len(piece.samples), piece.rejects) == (1, ())


@pytest.mark.parametrize(
    ("topic", "record"),
    list((json_schemas.RECORDS | {Topic.SAMPLES: Sample, Topic.PREDICTIONS: Prediction}).items()),
)
def test_every_field_of_a_record_is_described(topic, record):
    section = RECORDS.split(f"## `{topic}`")[1].split("\n## ")[0]
    assert [name for name in record.__annotations__ if f"`{name}`" not in section] == []


def test_the_limits_are_stated():
    for value in (limits.BATCH_ROWS, limits.BATCH_LINKS, limits.FEATURE_WIDTH, limits.CLASSES, limits.TASKS):
        assert f"| {value:,} |" in RECORDS
    assert f"| {limits.MESSAGE_BYTES // 2**20} MiB |" in RECORDS


@pytest.mark.parametrize("command", ["publish", "features sensor", "classes merge"])
def test_help_shows_no_python_types(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).output
    assert "--help" in shown
    assert not re.search(r"<[a-z]", shown)
