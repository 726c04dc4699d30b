import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.datasets import load_digits

import labelsieve
from labelsieve.schemas.sample_input import to_samples
from tests.learning.worlds import restored
from tests.support.command import json_lines

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_public_names_load_lazily_and_without_beam_or_torch(tmp_path):
    script = """
import sys, labelsieve
assert not {"numpy", "pydantic"} & sys.modules.keys()
from labelsieve import *
print({"apache_beam", "kafka", "torch", "av"} & sys.modules.keys())
"""
    assert python("-c", script, cwd=tmp_path) == "set()\n"


def test_type_checkers_see_the_same_names():
    typed = re.findall(r"from \.(\S+) import (\w+) as", Path(labelsieve.__file__).read_text())
    assert sorted(name for _, name in typed) == sorted(labelsieve.__all__)
    for home, name in typed:
        assert getattr(import_module(f"labelsieve.{home}"), name) is getattr(labelsieve, name)


def test_every_form_of_data_gives_the_same_samples():
    matrix, ids = np.array([[1, 2], [3, 4]]), ["a", "b"]
    expected, _ = to_samples(matrix, id=ids, label=np.int64(7))
    assert expected.select(["id", "features", "label"]).to_pylist()[1] == {"id": "b", "features": [3, 4], "label": "7"}
    for data in (
        {"id": ids, "features": matrix},
        pa.table({"id": ids, "features": matrix.tolist()}),
        [{"id": "a", "features": (1, 2)}, {"id": "b", "features": matrix[1]}],
    ):
        assert to_samples(data, label="7") == (expected, [])


@pytest.mark.parametrize(
    ("data", "columns", "cause"),
    [
        ([[1, 2], [3]], {}, "differ in width"),
        (np.ones(3), {}, r"\(rows, width\)"),
        (np.ones((2, 1)), {"id": ["a"]}, "1 values for 2 samples"),
        (np.ones((2, 1)), {"id": ["a", 1]}, "of one type"),
        (np.ones((2, 1)), {"labels": [1, 2]}, "no field 'labels'"),
        (pa.table({"a": [[1]], "label": [1]}), {}, "'a' must hold numbers or text"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(data, columns, cause):
    with pytest.raises(labelsieve.LabelsieveError, match=cause):
        to_samples(data, **columns)


def test_the_live_sensor_example_feeds_a_job(make_job, tmp_path):
    job = make_job(sensor={"window": 2})
    (tmp_path / "labelsieve.toml").write_text('home = "home"')
    assert python(EXAMPLES / "live_sensor.py", 60, cwd=tmp_path) == "published 3000 readings\n"
    job.run()
    assert (len(job.predictions) in (29, 30), job.dead_letters) == (True, [])
    assert "/plot/" in job.requests[0]["uri"]


def test_the_custom_strategy_example_beats_random_picks(tmp_path):
    output = python(EXAMPLES / "custom_strategy.py", cwd=tmp_path)
    custom, random = map(float, re.findall(r"([\d.]+)% right with 135 labels", output))
    assert custom > max(random, 85)


def test_the_custom_member_example_earns_a_share_and_leaves_sets_alone(capsys):
    with restored(labelsieve.MEMBERS):
        runpy.run_path(str(EXAMPLES / "custom_member.py"), run_name="__main__")
        sieve = labelsieve.Sieve(rate=0, multi_label=True)
        sieve.ask(np.eye(3).repeat(6, axis=0), label=[["a"]] * 6 + [["a", "b"]] * 6 + [[]] * 6)
    output = capsys.readouterr().out
    assert float(re.match(r"([\d.]+)% right", output)[1]) > 85
    assert int(re.search(r"neighbours: (\d+)%", output)[1]) > 20
    assert (sieve.stats.fit_error, sieve.model.version) == (None, 1)


@pytest.mark.slow
def test_the_batch_pipeline_example_accounts_for_every_sample(tmp_path):
    python(EXAMPLES / "batch_pipeline.py", "out", cwd=tmp_path)
    rows = {path.stem: json_lines(path.read_text()) for path in (tmp_path / "out").iterdir()}
    predictions = {row["id"]: row for row in rows["predictions"]}
    assert len(rows["predictions"]) == len(predictions) == 1_500
    assert len({row["batch"] for row in rows["predictions"]}) == 3
    assert [(row["id"], row["reason"]) for row in rows["refused"]] == [("smudge", "bad_features")]
    assert len(rows["to-label"]) == 75
    confidence = {sample_id: row["confidence"] for sample_id, row in predictions.items()}
    assert np.mean([confidence[row["id"]] for row in rows["to-label"]]) < np.mean(list(confidence.values()))
    digits = load_digits().target
    assert np.mean([row["label"] == str(digits[int(row["id"][6:])]) for row in rows["pseudo-labels"]]) > 0.7
