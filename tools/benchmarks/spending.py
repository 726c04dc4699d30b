"""What the default settings buy, and whether their advice holds: `python -m tools.benchmarks.spending DATA_FOLDER`."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from labelsieve import Sieve
from labelsieve.pipelines.file_samples import read_whole
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.replay import Replay
from tools.benchmarks import raw
from tools.benchmarks.labels import header, percent, row, shuffled, truth_of

WEEK = 7 * 86_400 // 2
"""In windows of two seconds."""
BATCH = 300
TABLES = ("hapt", "gas_drift", "shuttle", "solar_cells")


class EasyMachine:
    """It is in one of three states for ten minutes at a time, which any model tells apart."""

    def __init__(self, seed, **settings):
        self.rng, self.sieve, self.seen = np.random.default_rng(seed), Sieve(seed=seed, max_open=50, **settings), 0
        self.centres, self.names, self.truth = 4 * self.rng.normal(size=(3, 12)), np.array(["idle", "run", "load"]), {}

    def step(self, shift=0):
        """Take one batch and answer its requests. Return the share of it that was predicted rightly."""
        times = self.seen + np.arange(BATCH)
        states = np.repeat(self.rng.integers(3, size=2), BATCH // 2)
        features = self.centres[states] + self.rng.normal(size=(BATCH, 12)) + shift
        self.truth |= zip(map(str, times.tolist()), self.names[states].tolist(), strict=True)
        result = self.sieve.ask(features, id=times, source="press", time=2.0 * times)
        if result.requests:
            self.sieve.answer({each["sample_id"]: self.truth[each["sample_id"]] for each in result.requests})
        self.seen += BATCH
        return np.mean(np.array(result.predictions["label"]) == self.names[states])

    def hours_until_drifting(self):
        """Swap two classes, which changes no feature."""
        start, self.names = self.seen, self.names[[1, 0, 2]]
        while not self.sieve.stats.drifting and self.seen < start + WEEK:
            self.step()
        return (self.seen - start) / 1_800


def week(folder, seeds):
    header("`audit_share`", "Labels in a week", "Of them audits", "Hours until a swap then shows")
    for share in (None, 0.02):
        found = []
        for seed in seeds:
            machine = EasyMachine(seed, **({"audit_share": share} if share else {}))
            while machine.seen < WEEK:
                machine.step()
            stats = machine.sieve.stats
            found.append((stats.spent, stats.reasons["audit"], machine.hours_until_drifting()))
        row(str(share or "Unset"), *np.mean(found, axis=0))


def backlog(folder, seeds):
    """A vendor gives plain labels, and skips the windows that have none, until nothing more is asked."""
    header("Set", "Windows", "Requests", "Skipped", "Accuracy", "Macro F1")
    for name, seconds in raw.WINDOWS.items():
        dataset, found = raw.windows_of(folder / name, seconds), []
        for seed in seeds:
            sieve, truth = Sieve(seed=seed, max_open=50), truth_of(dataset)
            requests = sieve.ask(dataset.train).requests
            while requests:
                sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in requests})
                requests = sieve.ask().requests
            quality = Replay(dataset).quality(pa.table(sieve.predict(dataset.test, live=True)))
            found.append(
                (sieve.stats.spent, sieve.stats.statuses["skipped"], 100 * quality.accuracy, 100 * quality.macro_f1)
            )
        row(name, str(len(dataset.train)), *np.mean(found, axis=0))


def advice_with_late_class(dataset, seed):
    """Return each "stop", with the accuracy that later labels still gained on the data of that time.

    One of the commonest classes is absent from the first half of the stream.
    """
    (features, labels), sieve = shuffled(dataset, seed), Sieve(seed=seed, max_open=50)
    names, counts = np.unique(labels, return_counts=True)
    late, test = names[np.argsort(-counts)[seed % 3]], np.arange(len(labels))[-1_000:]
    rows = np.arange(len(labels) - len(test))[:12_000]
    half = len(rows) // 2
    batches = [*np.array_split(rows[:half][labels[:half] != late], 15), *np.array_split(rows[half:], 15)]
    looks = []

    def right():
        return np.array(sieve.predict(features[test], id=test)["label"]) == labels[test]

    for number, batch in enumerate(batches):
        asked = [each["sample_id"] for each in sieve.ask(features[batch], id=batch).requests]
        present = np.ones(len(test), bool) if number >= 15 else labels[test] != late
        for answers in ({}, {each: labels[int(each)] for each in asked}):
            if answers:
                sieve.answer(answers)
            if sieve.stats.advice == "stop":
                looks.append((right()[present].mean(), present))
    more = np.random.default_rng(seed).permutation(np.concatenate(batches))[: sieve.stats.spent]
    sieve.import_labels({str(each): labels[each] for each in more})
    return [right()[present].mean() - accuracy for accuracy, present in looks], sieve.stats.spent


def advice(folder, seeds):
    """A "stop" is wrong if the rest of the run, and then as many random labels again, gain over 2 points."""
    header("Set", "Labels bought", "Times that it said stop", "Wrong, %")
    for name in TABLES:
        dataset = Dataset.of(read_whole(folder / name))
        gains, spent = zip(*(advice_with_late_class(dataset, seed) for seed in seeds), strict=True)
        gains = np.concatenate(gains)
        row(name, np.mean(spent), str(len(gains)), percent(gains > 0.02) if len(gains) else "")


def main():
    parts = {each.__name__: each for each in (week, backlog, advice)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for part in arguments.parts:
            parts[part](arguments.folder, range(arguments.seeds))


if __name__ == "__main__":
    main()
