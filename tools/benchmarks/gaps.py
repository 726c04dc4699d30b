"""Accuracy on tables with a tenth of their cells empty, beside scikit-learn's boosted trees on the same labels.

python -m tools.benchmarks.gaps DATASET...
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from labelsieve import Predictor, Sieve
from labelsieve.pipelines.file_samples import read_whole

ROWS, EMPTY = 6_000, 0.1


def accuracies(table: pa.Table, labelled: int, seed: int) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    table = table.take(rng.permutation(len(table))[:ROWS])
    values, labels = np.array(table["features"].to_pylist()), np.array(table["label"].to_pylist())
    values[rng.random(values.shape) < EMPTY] = np.nan
    named = pa.table({f"column{place}": column for place, column in enumerate(values.T)})
    sieve = Sieve(rate=0)
    sieve.ask(named[:labelled], label=labels[:labelled])
    ours = np.array(Predictor(sieve.model).table(named[labelled:])["label"])
    # Without a penalty, the trees diverge on classes of a few rows.
    peers = [HistGradientBoostingClassifier(l2_regularization=each) for each in (0, 1)]
    scores = [
        each.fit(values[:labelled], labels[:labelled]).score(values[labelled:], labels[labelled:]) for each in peers
    ]
    return float(np.mean(ours == labels[labelled:])), max(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for path in given.datasets:
        table = read_whole(path).select(["features", "label"])
        for labelled in (300, 3_000):
            with threadpool_limits(1):
                ours, peer = np.mean([accuracies(table, labelled, seed) for seed in range(given.seeds)], axis=0)
            print(f"{path.name}, {labelled:,} labels: {ours:.1%}, boosted trees {peer:.1%}", flush=True)


if __name__ == "__main__":
    main()
