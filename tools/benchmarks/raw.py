"""Macro F1 on raw readings from 100 answers, beside a random forest: `python -m tools.benchmarks.raw DATA_FOLDER`.

The labelled train windows of a set are one backlog, which is worked off in five rounds. Test windows are predicted
live. The forest is scikit-learn's, on the same features: it starts at random, and then picks by smallest margin.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

from labelsieve import Sieve
from labelsieve.datasets.columns import Columns
from labelsieve.features.sensor.dataset import make_sensor_dataset
from labelsieve.learning.data.rows import Rows
from labelsieve.pipelines.file_samples import read_whole
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.replay import Replay
from tools.benchmarks.labels import header, row, share_needed

WINDOWS = {"pump_raw": 10, "office_raw": 600, "hapt_raw": 2, "bearings_raw": 0.2}
"""In seconds, by set."""
ANSWERS, ROUNDS = 100, 5


def windows_of(folder, seconds):
    """Return the windows of a folder's `readings` file."""
    with tempfile.TemporaryDirectory() as scratch:
        make_sensor_dataset(list(folder.glob("readings.*")), Path(scratch), seconds, columns=Columns(missing=[]))
        return Dataset.of(read_whole(Path(scratch)))


def trained(dataset, seed, answers=ANSWERS, rounds=ROUNDS, **settings):
    """Return a Sieve that has had its answers. A window without a label is skipped, and another is asked for."""
    truth = dict(zip(dataset.train["id"].to_pylist(), dataset.train_labels, strict=True))
    train = dataset.train.filter([label is not None for label in dataset.train_labels])
    sieve = Sieve(seed=seed, rate=(answers - 0.5) / len(train), max_open=-(-answers // rounds), **settings)
    requests = sieve.ask(train).requests
    while requests:
        sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in requests})
        requests = sieve.ask().requests
    return sieve


def macro_f1(dataset, sieve):
    return 100 * Replay(dataset).quality(pa.table(sieve.predict(dataset.test, live=True))).macro_f1


def forest(dataset, seed):
    [train], [test] = (Rows.of(each).features.values() for each in (dataset.train, dataset.test))
    labels = np.array(dataset.train_labels, object)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(labels != None))  # noqa: E711
    known, free = np.split(order, [ANSWERS // ROUNDS])
    model = RandomForestClassifier(random_state=seed).fit(train[known], labels[known])
    while len(known) < ANSWERS:
        best = np.sort(np.pad(model.predict_proba(train[free]), ((0, 0), (1, 0))))
        picks, free = np.split(free[np.argsort(best[:, -1] - best[:, -2], kind="stable")], [ANSWERS // ROUNDS])
        known = np.append(known, picks)
        model.fit(train[known], labels[known])
    return 100 * Replay(dataset).quality(pa.table({"label": model.predict(test).tolist()})).macro_f1


def answers_needed(dataset, seeds):
    """Return the share of random picks' answers with which `auto` does as well as they do."""
    shares = np.array([0.25, 0.5, 1])
    scores = [
        np.mean([macro_f1(dataset, trained(dataset, seed, round(share * ANSWERS))) for seed in seeds])
        for share in shares
    ]
    at_random = np.mean([macro_f1(dataset, trained(dataset, seed, strategy="random")) for seed in seeds])
    return share_needed(shares, scores, at_random)


METHODS = {
    "labelsieve": lambda dataset, seed: macro_f1(dataset, trained(dataset, seed)),
    "labelsieve, random picks": lambda dataset, seed: macro_f1(dataset, trained(dataset, seed, strategy="random")),
    "forest": forest,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+", metavar="NAME=SECONDS", help="Other sets, each with its window.")
    arguments = parser.parse_args()
    windows = dict(each.split("=") for each in arguments.sets) if arguments.sets else WINDOWS
    sets = [windows_of(arguments.folder / name, float(seconds)) for name, seconds in windows.items()]
    header("Macro F1 (lowest to highest)", *windows, "Mean")
    with threadpool_limits(1):
        for name, method in METHODS.items():
            scores = np.array([[method(each, seed) for seed in range(arguments.seeds)] for each in sets])
            row(name, *(f"{own.mean():.1f} ({own.min():.0f} to {own.max():.0f})" for own in scores), scores.mean())
        row("Share of random's answers needed", *(answers_needed(each, range(arguments.seeds)) for each in sets), "")


if __name__ == "__main__":
    main()
