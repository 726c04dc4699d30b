"""Macro F1 from answers that mark periods, beside single windows: `python -m tools.benchmarks.periods DATA_FOLDER`.

The sets and the protocol are those of `raw`. The simulated annotator marks every state within 15 windows each way.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from labelsieve import Sieve
from labelsieve.pipelines.replay.vendor import Flaws, Vendor
from tools.benchmarks.labels import header, row
from tools.benchmarks.raw import ROUNDS, WINDOWS, macro_f1, trained, windows_of

ANSWERS = 25


def marked(dataset, seed, answers=ANSWERS, **settings):
    """Return a Sieve that has had its answers. As in `raw`, only windows that have a label are offered."""
    has_label = [label is not None for label in dataset.train_labels]
    labels = [label for label in dataset.train_labels if label is not None]
    dataset = replace(dataset, train=dataset.train.filter(has_label), train_labels=labels)
    rate, vendor = (answers - 0.5) / len(labels), Vendor(dataset, Flaws(), seed)
    sieve = Sieve(seed=seed, rate=rate, max_open=-(-answers // ROUNDS), surroundings=15, **settings)
    requests = sieve.ask(dataset.train).requests
    while requests:
        vendor.take_requests(0, requests)
        sieve.answer(vendor.answers(0))
        requests = sieve.ask().requests
    return sieve


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+", metavar="NAME=SECONDS", help="Other sets, each with its window.")
    arguments = parser.parse_args()
    windows, seeds = (
        dict(each.split("=") for each in arguments.sets) if arguments.sets else WINDOWS,
        range(arguments.seeds),
    )
    header("Set", f"{ANSWERS} windows", "100 windows", f"{ANSWERS} stretches", "Periods drawn")
    with threadpool_limits(1):
        for name, seconds in windows.items():
            dataset = windows_of(arguments.folder / name, float(seconds))
            single = ([macro_f1(dataset, trained(dataset, seed, count)) for seed in seeds] for count in (ANSWERS, 100))
            sieves = [marked(dataset, seed) for seed in seeds]
            drawn = round(np.mean([each.stats.periods_drawn for each in sieves]))
            row(name, *map(np.mean, single), np.mean([macro_f1(dataset, each) for each in sieves]), drawn)


if __name__ == "__main__":
    main()
