"""Which equal rows count as copies of held-out samples."""

import json

import numpy as np
import pytest

from tests.operators.support import command

pytestmark = pytest.mark.slow


def bought(job, tmp_path, held, published):
    """Return the numbers of the `published` rows that are asked about."""
    rows = [json.dumps({"id": f"h{n}", "features": each, "label": "ab"[n % 2]}) for n, each in enumerate(held)]
    (tmp_path / "held.jsonl").write_text("\n".join(rows))
    command(job, "holdout", "add", tmp_path / "held.jsonl", "--stream", "s")
    job.publish([{"id": str(n), "features": each} for n, each in enumerate(published)])
    job.run()
    return {int(each["sample_id"]) for each in job.requests}


def test_a_set_that_was_added_twice_is_still_guarded(make_job, tmp_path):
    rows = np.random.default_rng(0).normal(size=(20, 3)).tolist()
    assert bought(make_job(rate=1, max_open=50), tmp_path, rows[:10] * 2, rows) == set(range(10, 20))


def test_a_row_that_recurs_often_is_no_copy(make_job, tmp_path):
    rows = [[1, 0, 0], *np.random.default_rng(0).normal(size=(10, 3)).tolist()]
    assert bought(make_job(rate=1, max_open=50), tmp_path, rows + rows[:1] * 9, rows) == {0}


def test_a_table_of_few_distinct_rows_is_still_bought_from(make_job, tmp_path):
    rows = [[a, b] for a in range(3) for b in range(3)]
    assert len(bought(make_job(rate=1, max_open=50), tmp_path, rows * 2, rows)) == 9
