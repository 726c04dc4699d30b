"""Accuracy from 2, 5 and 10 labels a class, beside peers: `python -m tools.benchmarks.few_labels DATA_FOLDER`.

At most 10,000 train rows, shuffled and without links or times, are one backlog that is worked off in five rounds.
The peers fit a logistic regression on centred rows, of unit length if they are wide and z-scored if not.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import DropQuery, Falcun, MaxHerding, TypiClust
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from threadpoolctl import threadpool_limits

from labelsieve import Sieve
from labelsieve.learning.data.rows import Rows
from labelsieve.pipelines.file_samples import read_whole
from labelsieve.pipelines.replay.data import Dataset
from tools.benchmarks.labels import header, row

SETS = ("cifar100", "solar_cells", "gas_drift", "hapt")
A_CLASS = (2, 5, 10)
ROUNDS = 5
MOST_ROWS = 10_000
WIDE = 200
PEERS = {peer.__name__: peer for peer in (MaxHerding, DropQuery, TypiClust, Falcun)}


def arrays(dataset, seed):
    """Train features and class numbers, and then the test rows'."""
    [train], [test] = (Rows.of(each).features.values() for each in (dataset.train, dataset.test))
    numbers = np.unique([*dataset.train_labels, *dataset.test_labels], return_inverse=True)[1]
    order = np.random.default_rng(seed).permutation(len(train))[:MOST_ROWS]
    return train[order], numbers[order], test, numbers[len(train) :]


def ours(features, labels, test, budget, seed, batches=1):
    most_open = {"max_open": -(-budget // ROUNDS)} if batches == 1 else {}
    sieve = Sieve(seed=seed, rate=(budget - 0.5) / len(labels), **most_open)
    for rows in np.array_split(np.arange(len(labels)), batches):
        requests = sieve.ask(features[rows], id=rows).requests
        while requests:
            sieve.answer({each["sample_id"]: labels[int(each["sample_id"])] for each in requests})
            requests = sieve.ask().requests if batches == 1 else []
    return np.array(sieve.predict(test)["label"].to_pylist(), int)


def peer(name, features, labels, test, budget, seed):
    wide = features.shape[1] > WIDE
    scaler = StandardScaler(with_std=not wide).fit(features)
    features, test = ((normalize if wide else np.asarray)(scaler.transform(each)) for each in (features, test))
    learner = SklearnClassifier(LogisticRegression(C=30, max_iter=300), classes=np.unique(labels), random_state=seed)
    strategy, known = PEERS[name](random_state=seed), np.full(len(labels), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for part in np.array_split(np.arange(budget), ROUNDS):
            needs = {"clf": learner} if name in ("DropQuery", "Falcun") else {}
            picks = strategy.query(features, known, batch_size=len(part), **needs)
            known[picks] = labels[picks]
        return learner.fit(features, known).predict(test)


def play(method, dataset, a_class, seed):
    """Accuracy, and the CPU seconds of a round with its fit."""
    *given, truth = arrays(dataset, seed)
    budget, began = a_class * len(np.unique(given[1])), time.process_time()
    if method in PEERS:
        found = peer(method, *given, budget, seed)
    else:
        found = ours(*given, budget, seed, batches=20 if method == "20-batches" else 1)
    return 100 * np.mean(found == truth), (time.process_time() - began) / ROUNDS


def main():
    methods = ["labelsieve", "20-batches", *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+", default=SETS)
    arguments = parser.parse_args()
    sets = [Dataset.of(read_whole(arguments.folder / name)) for name in arguments.sets]
    header("Method", *arguments.sets, "Mean", f"CPU seconds a round of {arguments.sets[0]}")
    with threadpool_limits(1):
        for method in arguments.methods:
            runs = [
                [[play(method, each, n, seed) for seed in range(arguments.seeds)] for n in A_CLASS] for each in sets
            ]
            accuracy, seconds = np.mean(runs, axis=2).transpose(2, 0, 1)
            row(
                method,
                *(" / ".join(f"{n:.1f}" for n in each) for each in (*accuracy, accuracy.mean(axis=0), seconds[0])),
            )


if __name__ == "__main__":
    main()
