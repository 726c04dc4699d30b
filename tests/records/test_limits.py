"""Hostile input gives samples or a dead letter, under caps on memory and processor time."""

import json
import os
import subprocess
import sys

import pytest

from tests.records import hostile


def capped(seconds, *arguments):
    command = [sys.executable, hostile.__file__, str(seconds), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_input_past_a_limit_is_refused_by_name(tmp_path):
    for name, value in hostile.past_limits():
        (tmp_path / name).write_bytes(value)
    outcomes = capped(60, "limits", tmp_path)
    assert len(outcomes) == 16
    for name, (reason, detail, _) in outcomes.items():
        assert reason == {"tasks": "too_many_tasks", "classes": "too_many_classes"}.get(name, "too_large"), name
        assert "limit of" in detail, name


@pytest.mark.parametrize(("rounds", "seed"), [(200, 0), pytest.param(1_500, 1, marks=pytest.mark.slow)])
def test_fuzzed_messages_never_crash_or_hang_a_decoder(rounds, seed):
    outcomes = capped(200, "fuzz", rounds, seed)
    assert min(outcomes.values()) > rounds / 10
