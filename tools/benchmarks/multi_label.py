"""Macro F1 on multi-label data: `auto`, random picks, and one-vs-rest logistic regression with uncertainty picks.

python -m tools.benchmarks.multi_label DATASET...
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from labelsieve.learning.data.rows import Rows
from labelsieve.pipelines.file_samples import read_whole
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.replay import Replay
from labelsieve.schemas.label_sets import members
from labelsieve.schemas.settings import StreamSettings

RATE = 0.2
BATCHES = 20


def ours(dataset: Dataset, strategy: str, seed: int) -> float:
    settings = StreamSettings(strategy=strategy, rate=RATE, seed=seed)
    return Replay(dataset, BATCHES, points=1).run(settings).score("macro_f1")


def one_vs_rest(dataset: Dataset, seed: int) -> float:
    """Like us, it picks among all rows so far. Unlike us, it has the class list and a scaler fitted on all rows."""
    [train], [test] = (Rows.of(each).features.values() for each in (dataset.train, dataset.test))
    scaler, sets = StandardScaler().fit(train), MultiLabelBinarizer()
    train, test, labels = (
        scaler.transform(train),
        scaler.transform(test),
        sets.fit_transform(map(members, dataset.train_labels)),
    )
    bought, rng = np.zeros(len(train), bool), np.random.default_rng(seed)

    def chances(rows: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [
                LogisticRegression(max_iter=300).fit(train[bought], known).predict_proba(rows)[:, 1]
                if known.min() < known.max()
                else np.full(len(rows), known[0])
                for known in labels[bought].T
            ]
        )

    for batch in np.array_split(np.arange(len(train)), BATCHES):
        free = rng.permutation(np.flatnonzero(~bought[: batch[-1] + 1]))
        sureness = np.abs(chances(train[free]) - 0.5).min(axis=1) if bought.any() else np.zeros(len(free))
        count = int(np.ceil(RATE * (batch[-1] + 1))) - bought.sum()
        bought[free[np.argsort(sureness, kind="stable")[:count]]] = True
    truth = sets.transform(map(members, dataset.test_labels))
    return float(f1_score(truth, chances(test) > 0.5, average="macro", zero_division=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for path in arguments.datasets:
        dataset, seeds = Dataset.of(read_whole(path)), range(arguments.seeds)
        scores = {name: [100 * ours(dataset, name, seed) for seed in seeds] for name in ("auto", "random")}
        scores["one-vs-rest"] = [100 * one_vs_rest(dataset, seed) for seed in seeds]
        shown = ", ".join(f"{name} {fmean(each):.1f} ± {stdev(each):.1f}" for name, each in scores.items())
        print(f"{path.name}: {shown}", flush=True)


if __name__ == "__main__":
    main()
