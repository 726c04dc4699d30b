"""Scoring and picking a tenth of a batch on one core, beside scikit-activeml: `python -m tools.benchmarks.selection`.

Our time runs from the rows to the picks: edges, context features, the classifier, inference and the strategy.
Times are CPU time, the best of a few turns. Memory is the peak that the call allocates.
"""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, Falcun
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from labelsieve import Pool, Quota, Sieve
from labelsieve.learning.data.rows import Rows
from labelsieve.learning.graph.graph import Graph
from labelsieve.learning.models.scores import Scores
from labelsieve.learning.selection.strategies.registry import strategy_for
from labelsieve.schemas.learning_settings import LearningSettings
from labelsieve.schemas.sample_input import to_samples

WIDTH, CLASSES, LABELLED = 128, 10, 2_000
_SAME_CLASS = 0.8


def blobs(count, first, links):
    """Overlapping classes. `links` is None, "cited" (two links a row) or "in time" (one recording)."""
    rng = np.random.default_rng(first)
    labels = (
        np.repeat(rng.integers(CLASSES, size=count // 5), 5)
        if links == "in time"
        else rng.integers(CLASSES, size=count)
    )
    centres = np.random.default_rng(1).normal(size=(CLASSES, WIDTH))
    features = (centres[labels] + 4 * rng.normal(size=(count, WIDTH))).astype(np.float32)
    columns = {"source": "recording", "time": np.arange(first, first + count)} if links == "in time" else {}
    if links == "cited":
        by_class, sizes = np.argsort(labels), np.bincount(labels)
        wanted = np.where(rng.random(2 * count) < _SAME_CLASS, labels.repeat(2), rng.integers(CLASSES, size=2 * count))
        targets = by_class[(sizes.cumsum() - sizes)[wanted] + rng.integers(sizes[wanted])]
        columns["links"] = pa.ListArray.from_arrays(2 * np.arange(count + 1), first + targets)
    return features, labels, columns


def trained(links):
    sieve = Sieve(rate=0)
    for first in range(0, LABELLED, LABELLED // 4):
        features, labels, columns = blobs(LABELLED // 4, first, links)
        sieve.ask(features, label=labels, **columns)
    return sieve.model


def seconds(call, turns):
    times = []
    for _ in range(turns):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return min(times)


def megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def ours(model, name, count, links):
    features, _, columns = blobs(count, LABELLED, links)
    rows = Rows.of(to_samples(features, first_id=LABELLED, **columns)[0])
    strategy = strategy_for(LearningSettings(strategy=name))

    def call():
        pool = Pool(Scores(model, Graph.of(rows)), np.arange(count))
        assert len(strategy.select(pool, Quota(count // 10, fill=True), np.random.default_rng(0))) == count // 10

    return call


def peer(strategy, count):
    known, labels, _ = blobs(LABELLED, 0, None)
    classifier = SklearnClassifier(LogisticRegression(), classes=np.arange(CLASSES)).fit(known, labels)
    features, unknown = blobs(count, LABELLED, None)[0], np.full(count, np.nan)
    return lambda: strategy(random_state=0).query(features, unknown, classifier, fit_clf=False, batch_size=count // 10)


def falcun_seconds():
    """The median time that Falcun takes to pick a tenth of 10,000 rows."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        call = peer(Falcun, 10_000)
        return float(np.median([seconds(call, 1) for _ in range(3)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-badge", action="store_true", help="leave out BADGE, which is slow")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if not parser.parse_args().no_badge:
            print(f"BADGE, 10,000 rows: {seconds(peer(Badge, 10_000), 1):.2f} s")
        falcun = falcun_seconds()
        print(f"Falcun, 10,000 rows: {falcun:.2f} s\n")
        print("| Strategy | Links | 10,000 rows | Speed ÷ Falcun's | 100,000 rows: time | memory |")
        print("| --- " * 6 + "|")
        for links in (None, "cited", "in time"):
            model = trained(links)
            for name in ("auto", "sfm", "typicality"):
                small, large = ours(model, name, 10_000, links), ours(model, name, 100_000, links)
                fast = seconds(small, 7)
                growth = f"{seconds(large, 2) / fast:.1f}× | {megabytes(large) / megabytes(small):.1f}×"
                print(
                    f"| {name} | {links or 'none'} | {1e3 * fast:.0f} ms | {falcun / fast:.1f}× | {growth} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
