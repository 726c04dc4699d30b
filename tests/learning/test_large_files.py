import numpy as np
import pyarrow as pa
import pytest

from labelsieve import Predictor, Sieve
from labelsieve.datasets.samples.linked_parts import with_predictions
from labelsieve.schemas.samples import feature_column
from tests.learning.worlds import points


def shuffled(kind, count):
    """Rows whose neighbours, in time or by links to their own class, lie anywhere in the file."""
    (features, labels), rng = points(count, 0, spread=2, run=20), np.random.default_rng(0)
    columns = {"id": np.arange(count).astype(str), "features": feature_column(features), "label": labels.astype(str)}
    if kind == "time":
        columns |= {"source": (np.arange(count) // 700).astype(str), "time": np.arange(count)}
    else:
        columns["links"] = [[str(each)] for label in labels for each in [rng.choice(np.flatnonzero(labels == label))]]
    return pa.table(columns).take(rng.permutation(count))


@pytest.mark.parametrize("kind", ["time", "links"])
def test_a_file_in_parts_is_predicted_as_if_whole(kind):
    sieve, table = Sieve(rate=0), shuffled(kind, 2_000).drop_columns(["label"])
    sieve.ask(shuffled(kind, 400))
    predictor, parts = Predictor(sieve.model), [table.slice(start, 500) for start in range(0, 2_000, 500)]
    whole = predictor.table(table)
    found = pa.concat_tables(each for _, each in with_predictions(predictor, iter(parts), table.nbytes // 4))
    apart = pa.concat_tables(map(predictor.table, parts))
    assert found["id"] == table["id"]
    agreement = [np.mean(np.array(each["label"]) == np.array(whole["label"])) for each in (found, apart)]
    assert agreement[0] > 0.99 > 0.95 > agreement[1]
