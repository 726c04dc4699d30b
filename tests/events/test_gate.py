"""A version whose events are worse is kept back, even if it gets more samples right."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from tests.operators.support import as_json, command

RUN, KNOCK, BRIEF, LASTING = range(4)
"""The kinds of sample. The first two always have their own class."""


def write_samples(path, kinds, names):
    times = np.arange(len(kinds))
    features = 20 * np.eye(4)[kinds] + np.random.default_rng(len(kinds)).normal(size=(len(kinds), 4))
    ids, labels = np.char.add(path.stem, times.astype(str)), np.array(["run", "knock", *names])[kinds]
    columns = {"id": ids, "source": [path.stem] * len(kinds), "time": times, "label": labels}
    pyarrow.csv.write_csv(table := pa.table(columns | dict(zip("abcd", features.T, strict=True))), path)
    return table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("brief", "lasting", "reason"), [("knock", "run", "misses 25 events"), ("run", "knock", "gives 12 false events")]
)
def test_putting_one_long_stretch_right_does_not_pay_for_many_short_events(make_job, tmp_path, brief, lasting, reason):
    """The first version gives both kinds the class of the brief one, and the second that of the lasting one."""
    job, taught = make_job(rate=0, context=False), np.repeat([RUN, KNOCK, BRIEF, LASTING], 30)
    write_samples(first := tmp_path / "taught.csv", taught, [brief, brief])
    command(job, "publish", first, "--stream", "s", "--with-labels")
    job.run()
    recording = [*([RUN] * 10 + [BRIEF] * 2) * 12, *[RUN] * 10, *[LASTING] * 60, *[RUN] * 10]
    write_samples(held := tmp_path / "held.csv", recording, [brief, lasting])
    command(job, "holdout", "add", held)
    job.run()

    corrected = write_samples(first, taught, [lasting, lasting]).select(["id", "label"])
    pyarrow.csv.write_csv(corrected, tmp_path / "labels.csv")
    command(job, "labels", "import", tmp_path / "labels.csv")
    job.run()
    assert reason in as_json(job, "status")["streams"]["s"]["kept_back"]
