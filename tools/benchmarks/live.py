"""Predictions on a live stream: `python -m tools.benchmarks.live DATA_FOLDER`.

At a tenth of the labels, on at most the last 8,000 train rows and the first 1,500 test rows of each set.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from labelsieve import Predictor
from labelsieve.learning.data.rows import Rows
from labelsieve.learning.graph.graph import REACH_IN_TIME
from labelsieve.pipelines.file_samples import read_whole
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.replay import Replay
from labelsieve.schemas.settings import StreamSettings
from tools.benchmarks.labels import header, percent, row

SETS = {
    "context": ("hapt", "salads50", "elec2", "cad120"),
    "novelty": ("hapt", "salads50", "gas_drift", "shuttle", "letter_rare", "cifar100", "solar_cells"),
}
TRAIN_ROWS, TEST_ROWS = 8_000, 1_500
CLASSES_LEFT_OUT = 4


def shortened(folder, test_rows=TEST_ROWS):
    whole = Dataset.of(read_whole(folder))
    train = {"train": whole.train[-TRAIN_ROWS:], "train_labels": whole.train_labels[-TRAIN_ROWS:]}
    return replace(whole, test=whole.test[:test_rows], test_labels=whole.test_labels[:test_rows], **train)


def run(dataset, seed, **settings):
    return Replay(dataset, points=1).run(StreamSettings(seed=seed, rate=0.1, **settings))


def one_by_one(model, dataset):
    """Accuracy when each moment is sent alone, after the rows before it. Replay's live figure stands for this."""
    rows, predictor, labels = Rows.of(dataset.test), Predictor(model), np.empty(len(dataset.test), object)
    for source in np.unique(rows.sources):
        own = np.flatnonzero(rows.sources == source)
        moments = np.unique(rows.times[own], return_inverse=True)[1]
        for now in range(moments.max() + 1):
            window = (moments >= now - REACH_IN_TIME) & (moments <= now)
            found = np.array(predictor.predict(dataset.test.take(own[window])), object)
            labels[own[moments == now]] = found[moments[window] == now]
    return Replay(dataset).quality(pa.table({"label": labels})).accuracy


def context(sets, seeds):
    measures = "Accuracy", "Calibration error", "Two-row events found, %", "Wrong runs an hour"
    header("Set", "Predicted", *measures, "Unknown, %")
    for name, dataset in sets.items():
        runs, alone = ([run(dataset, seed, context=each) for seed in seeds] for each in (True, False))
        ways = {"live": (runs, "live"), "whole file": (runs, "whole_file"), "context = false": (alone, "live")}
        for title, (own, way) in ways.items():
            accuracy, error, events = zip(*(getattr(each, way) for each in own), strict=True)
            found = ["", ""]
            if all(events):
                found = [percent(each.recall for each in events), np.mean([each.false_an_hour for each in events])]
            unknown = percent(np.mean(each.predictions["unknown"]) for each in own)
            row(name, title, percent(accuracy), percent(error), *found, unknown)
        stepped = 100 * (one_by_one(runs[0].sieve.model, dataset) - runs[0].live.accuracy)
        row(name, "one by one, less live (one seed)", stepped, "", "", "", "")


def novelty(sets, seeds):
    """Each of the commonest classes is taken out of the train rows in turn. Junk has one value, or is noise."""
    header("Set", "AUROC for a class left out", "Ordinary rows unknown, %", "Zeros", "Stuck at 16", "Noise")
    for name, dataset in sets.items():
        truth, labels, areas = np.array(dataset.test_labels), np.array(dataset.train_labels), []
        for turn, (left_out, _) in enumerate(Counter(dataset.test_labels).most_common(CLASSES_LEFT_OUT)):
            kept = labels != left_out
            without = replace(dataset, train=dataset.train.filter(kept), train_labels=labels[kept].tolist())
            found = run(without, seeds[turn % len(seeds)]).predictions["novelty"]
            areas.append(roc_auc_score(truth == left_out, found))
        whole, shape = run(dataset, seeds[0]), (100, len(dataset.test["features"][0]))
        junk = np.zeros(shape), np.full(shape, 16), np.random.default_rng(0).normal(size=shape)
        caught = (percent(np.array(Predictor(whole.sieve.model).table(each)["unknown"])) for each in junk)
        row(name, f"{np.mean(areas):.2f}", percent(np.array(whole.predictions["unknown"])), *caught)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for part in arguments.parts:
            sets = {name: shortened(arguments.folder / name) for name in arguments.sets or SETS[part]}
            {"context": context, "novelty": novelty}[part](sets, range(arguments.seeds))


if __name__ == "__main__":
    main()
