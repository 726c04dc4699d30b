import numpy as np
import pyarrow as pa
import pytest

from labelsieve import Predictor, Sieve
from labelsieve.learning.data.rows import Rows
from labelsieve.learning.graph.graph import Graph
from labelsieve.learning.models.narrowing import NarrowModel
from labelsieve.learning.models.scores import Scores
from labelsieve.schemas.sample_input import to_samples


def machines_and_parts(first, count, tools):
    """Two tasks of named columns with gaps, in time, and each part under a machine."""
    rng, rows = np.random.default_rng(first), []
    for n in range(first, first + count):
        state, tool = n // 10 % 2, int(rng.integers(tools))
        heat = None if n % 9 == 0 else rng.normal(2 * state)
        machine = {"heat": heat, "load": rng.normal(), "shift": str(rng.choice(["early", "late"]))}
        part = {"size": rng.normal(state), "finish": ["matt", "gloss"][state], "coat": "oil", "tool": f"tool {tool}"}
        both = {"source": "line", "time": float(n), "label": ["good", "bad"][state]}
        rows.append(both | {"id": f"m{n}", "task": "machine", "features": machine})
        rows.append(both | {"id": f"p{n}", "task": "part", "features": part, "parent": f"m{n}"})
    return rows


@pytest.mark.parametrize("tools", [3, 70], ids=["few categories", "late categories"])
def test_leaving_out_unused_slots_changes_no_prediction(tools):
    sieve = Sieve(rate=0)
    sieve.ask(machines_and_parts(0, 20, 3))
    sieve.ask(machines_and_parts(20, 400, tools))
    model, rows = sieve.model, machines_and_parts(500, 100, tools + 5)
    assert {task.task for task in NarrowModel.of(model).places} == {"machine", "part"}
    assert any(each.encoder.own.preparation.late for each in model.tasks.values()) == (tools > 64)

    samples, _ = model.encoded(to_samples(rows)[0])
    wide = Scores(model, Graph.of(Rows.of(samples)))
    (labels, confidence), found = wide.predictions(len(rows)), Predictor(model).table(rows)
    assert found["label"] == pa.chunked_array([labels])
    assert np.array(found["confidence"]) == pytest.approx(np.array(confidence), abs=1e-6)
    assert np.array(found["novelty"]) == pytest.approx(wide.novelty, abs=1e-6)
