"""Accuracy for labels bought, beside scikit-activeml: `python -m tools.benchmarks.labels DATA_FOLDER`.

DATA_FOLDER holds dataset folders. Test rows are predicted live unless stated. The tables are printed as Markdown.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.ensemble import ExtraTreesClassifier
from threadpoolctl import threadpool_limits

from labelsieve import Sieve
from labelsieve.labeling.audits import wilson
from labelsieve.labeling.worth import forecast_of
from labelsieve.learning.data.rows import Rows
from labelsieve.learning.models.scores import Scores
from labelsieve.pipelines.file_samples import read_whole
from labelsieve.pipelines.pool_selection import Archive
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.replay import Replay
from labelsieve.pipelines.replay.vendor import Flaws
from labelsieve.schemas.samples import with_column
from labelsieve.schemas.settings import StreamSettings
from tools.benchmarks.peers import LEARNERS, peer_quality

GOOD, BAD = Flaws(), Flaws(delay=5, error=0.2, loss=0.1)
COMMON = ("cad120", "cora", "gas_drift", "hapt", "salads50")
RARE = ("shuttle", "letter_rare", "gas_rare")
UNLINKED = ("gas_drift", "hapt", "letter_rare", "shuttle")
"""Sets of one task, whose rows are shuffled and stripped of links to test the accuracy estimate."""
FIXED_LABELS = 300


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


class Benchmark:
    def __init__(self, folder, names, seeds):
        self.all = {name: Dataset.of(read_whole(folder / name)) for name in names if (folder / name).is_dir()}
        self.sets = {name: dataset for name, dataset in self.all.items() if name not in RARE}
        self.seeds = range(seeds)
        self.played = cache(self.played)

    def runs(self, dataset, flaws=GOOD, **settings):
        return [
            Replay(dataset, flaws=flaws, points=1).run(StreamSettings(seed=seed, **settings)) for seed in self.seeds
        ]

    def played(self, name, rate, flaws=GOOD, **settings):
        return [replace(run, sieve=None) for run in self.runs(self.all[name], flaws, rate=rate, **settings)]

    def score(self, name, rate, flaws=GOOD, measure="accuracy", **settings):
        return [run.score(measure) for run in self.played(name, rate, flaws, **settings)]

    def peer_score(self, name, rate, flaws=GOOD, measure="accuracy"):
        """Falcun's, over the learner that does better on this set."""
        by_learner = (
            [getattr(peer_quality(self.all[name], learner, rate, flaws, seed), measure) for seed in self.seeds]
            for learner in LEARNERS
        )
        return max(by_learner, key=sum)

    def fixed_rate(self, name):
        return (FIXED_LABELS - 0.5) / len(self.all[name].train)

    def table(self, title, rows, names=None):
        """`rows` gives for each row's title a function from a set's name to its share in each seed."""
        names = list(names or self.sets)
        header(title, *names, "mean ± standard error")
        for heading, shares in rows.items():
            figures = 100 * np.array([list(shares(name)) for name in names])
            error = figures.mean(axis=0).std() / np.sqrt(max(len(self.seeds) - 1, 1))
            row(heading, *figures.mean(axis=1), f"{figures.mean():.1f} ± {error:.1f}")

    def picks(self):
        """One learner with different picks, beside the peer."""

        rows = {
            "5%: auto": lambda name: self.score(name, 0.05),
            "5%: random": lambda name: self.score(name, 0.05, strategy="random"),
            "5%: auto, whole file": lambda name: [run.whole_file.accuracy for run in self.played(name, 0.05)],
            "10%: random": lambda name: self.score(name, 0.1, strategy="random"),
            "10%: margin": lambda name: self.score(name, 0.1, strategy="margin"),
            "10%: auto": lambda name: self.score(name, 0.1),
            "5%: peer": lambda name: self.peer_score(name, 0.05),
        }
        self.table("Labels and picks", rows, self.all)

    def needed(self):
        """The labels with which `auto` is as accurate as random picks are with 10%."""
        rates = np.array([0.025, 0.05, 0.1])
        header("Share of random's labels", *self.all)
        shares = [
            share_needed(
                rates / 0.1,
                [np.mean(self.score(name, rate)) for rate in rates.tolist()],
                np.mean(self.score(name, 0.1, strategy="random")),
            )
            for name in self.all
        ]
        row("auto", *shares)

    def strategies(self):
        """The papers' scores, the teacher, what is left without links, and a bad vendor."""
        variants = {name: {"strategy": name} for name in ("auto", "sfm", "typicality")}
        variants |= {"auto, with the teacher": {"teacher": True}, "auto, no links": {"context": False}}
        variants |= {"auto, bad vendor": {"flaws": BAD}}
        rows = {title: lambda name, own=own: self.score(name, 0.1, **own) for title, own in variants.items()}
        rows["peer, bad vendor"] = lambda name: self.peer_score(name, 0.1, BAD)
        self.table("At 10% of the labels", rows)

    def rare(self):
        def recall(**settings):
            return lambda name: self.score(name, self.fixed_rate(name), GOOD, "mean_recall", **settings)

        rows = {
            "auto, balanced": recall(objective="balanced"),
            "auto": recall(),
            "random, balanced": recall(objective="balanced", strategy="random"),
            "peer": lambda name: self.peer_score(name, self.fixed_rate(name), GOOD, "mean_recall"),
        }
        self.table(f"Mean recall from {FIXED_LABELS} labels", rows, [name for name in self.all if name in RARE])

    def outside(self):
        """Samples bring the probabilities of a forest fitted on half of the train rows, and the other half streams by.

        The stale one knows only the first twentieth of the stream, and the bad one learnt shuffled class names.
        """

        def accuracy(kind, rate):
            return lambda name: [
                run.quality.accuracy for run in self.runs(with_outside_model(self.all[name], kind), rate=rate)
            ]

        kinds = [("none", 0.1), ("none", 0.02), ("good", 0.02), ("stale", 0.1), ("bad", 0.1)]
        rows = {f"{kind}, {rate:.0%} of labels": accuracy(kind, rate) for kind, rate in kinds}
        self.table("Outside model, without links", rows)

    def backlog(self):
        """All train rows at once, and then rounds of 50 requests, beside as many rounds of `select`."""
        rows = {
            title: lambda name, play=play: [play(self.all[name], seed) for seed in self.seeds]
            for title, play in {"the job's rounds": backlog_in_rounds, "select": select_in_rounds}.items()
        }
        self.table(f"A backlog, {FIXED_LABELS} labels", rows)

    def slow(self):
        rows = {"auto": lambda name: [behind_a_slow_vendor(self.all[name], seed) for seed in self.seeds]}
        self.table("50 answers every fifth batch", rows)

    def coverage(self):
        """Shuffled rows without links. The truth is the model's accuracy on rows that it is never given."""
        names = [name for name in UNLINKED if name in self.all]
        looks = np.array([audited(self.all[name], seed) for name in names for seed in range(50)])
        header(f"{len(looks)} runs", "Audits", "Covered, %", "Estimate − truth", "Width ÷ Wilson's, %")
        for title, (audits, *shares) in zip(("early", "late"), np.mean(looks, axis=0), strict=True):
            row(title, round(audits), *(100 * float(each) for each in shares))

    def gain(self):
        """The gain that `status` reports, and its forecast, against accuracy on rows that the job is never given."""
        names = [name for name in UNLINKED if name in self.all]
        runs = [gain_and_truth(self.all[name], seed) for name in names for seed in range(50)]
        header(f"{len(runs)} runs", "Covered, %", "Width, points", "Estimate − truth", "Mean error")
        for title, looks in zip(
            ("gain", "forecast"), np.transpose([each[:2] for each in runs], (1, 2, 0)), strict=True
        ):
            estimate, low, high, truth = 100 * looks
            errors = estimate - truth
            row(
                title, percent((low <= truth) & (truth <= high)), np.mean(high - low), errors.mean(), abs(errors).mean()
            )
        header("Advice", "Runs", "Points then gained by as many labels again")
        for advice in sorted({each[2] for each in runs}):
            gained = [each[1][3] for each in runs if each[2] == advice]
            row(advice, len(gained), percent(gained))

    def fall(self):
        """Suddenly 40% of the rows belong to the next class, which their features do not show."""
        header("Set", "Audits before", "Audits until the whole interval is under the old estimate: median", "most")
        for name in [name for name in UNLINKED if name in self.all]:
            before, needed = np.transpose([audits_to_fall(self.all[name], seed) for seed in self.seeds])
            row(name, round(before.mean()), np.median(needed), needed.max())

    def papers(self):
        """The papers' experiments, in which the strategy decides how many labels to buy. They predict whole files."""
        header("Set", "Settings", "Labels, %", "Accuracy", "Without belief propagation")
        plain = {"learner": "softmax"}
        sfm, typicality = {"strategy": "sfm"}, {"strategy": "typicality"}
        experiments = {
            "cora": [
                sfm,
                {"strategy": "random", "rate": 1},
                sfm | plain,
                sfm | plain | {"teacher": False},
                {"strategy": "random", "rate": 1} | plain,
                sfm | plain | {"sfm": {"alpha": 1.1}},
            ],
            "cad120": [typicality, typicality | {"context": False}, typicality | plain],
        }
        for name in [name for name in experiments if name in self.sets]:
            dataset = self.sets[name]
            for settings in experiments[name]:
                runs = self.runs(dataset, **settings)
                alone = (classifier_alone(run, dataset) for run in runs)
                share = percent(run.labels / len(dataset.train) for run in runs)
                row(name, settings, share, percent(run.whole_file.accuracy for run in runs), percent(alone))

    def drift(self):
        """Two common classes of `hapt` swap their meaning a third of the way in."""
        header("Swapped", "Rate", "Labels, %", "Accuracy at the end")
        pairs = [("laying", "laying"), ("standing", "laying"), ("sitting", "standing"), ("walking", "walking_upstairs")]
        for one, other in pairs if "hapt" in self.sets else ():
            dataset, swap = self.sets["hapt"], {one: other, other: one}
            third = len(dataset.train) // 3
            swapped = replace(
                dataset,
                train_labels=dataset.train_labels[:third]
                + [swap.get(each, each) for each in dataset.train_labels[third:]],
                test_labels=[swap.get(each, each) for each in dataset.test_labels],
            )
            for rate in (None, 0.1):
                runs = self.runs(swapped, rate=rate)
                share = percent(run.labels / len(dataset.train) for run in runs)
                row(
                    "nothing" if one == other else f"{one}, {other}",
                    str(rate or "unset"),
                    share,
                    percent(run.quality.accuracy for run in runs),
                )


def share_needed(shares, scores, target):
    """Return, as text, the share of the labels at which the `scores` reach the target, on a logarithmic scale."""
    best = np.maximum.accumulate(scores)
    if not best[0] < target <= best[-1]:
        return f"under {shares[0]:g}" if target <= best[0] else f"over {shares[-1]:g}"
    return f"{np.exp(np.interp(target, best, np.log(shares))):.2f}"


def percent(shares):
    return 100 * float(np.mean(list(shares)))


def classifier_alone(run, dataset):
    """Accuracy without belief propagation. The default learner's context features still read the links."""
    scores = run.sieve.scores(Rows.of(dataset.test))
    alone = Scores(replace(scores.model, pair_counts={}), scores.graph, scores.blocks)
    return Replay(dataset).quality(alone.table("", "", dataset.test)).accuracy


def with_outside_model(dataset, kind):
    def bare(samples):
        for name in ("parent", "source", "time", "links"):
            samples = with_column(samples, name, pa.nulls(len(samples), samples[name].type))
        return samples

    known = np.random.default_rng(0).random(len(dataset.train)) < 0.5
    labels, train = np.array(dataset.train_labels), bare(dataset.train)
    parts, rows = [train.filter(~known), bare(dataset.test)], Rows.of(train)
    given = [[None] * len(part) for part in parts]
    for task, members in rows.members.items() if kind != "none" else ():
        learnt = known[members] & ((members < len(known) / 20) | (kind != "stale"))
        forest = ExtraTreesClassifier(50, random_state=0).fit(rows.features[task][learnt], labels[members][learnt])
        names = np.roll(forest.classes_, kind == "bad").tolist()
        for own, column in zip(map(Rows.of, parts), given, strict=True):
            for place, chances in zip(own.members[task], forest.predict_proba(own.features[task]), strict=True):
                column[place] = list(zip(names, chances.tolist(), strict=True))
    train, test = (
        with_column(part, "probabilities", pa.array(column, part["probabilities"].type))
        for part, column in zip(parts, given, strict=True)
    )
    return replace(dataset, train=train, test=test, train_labels=labels[~known].tolist())


def truth_of(dataset):
    return dict(zip(dataset.train["id"].to_pylist(), dataset.train_labels, strict=True))


def accuracy_of(sieve, dataset):
    return Replay(dataset).quality(pa.table(sieve.predict(dataset.test, live=True))).accuracy


def backlog_in_rounds(dataset, seed):
    sieve, truth = Sieve(seed=seed, max_open=50, max_labels=FIXED_LABELS), truth_of(dataset)
    requests = sieve.ask(dataset.train).requests
    while requests:
        sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in requests})
        requests = sieve.ask().requests
    return accuracy_of(sieve, dataset)


def select_in_rounds(dataset, seed):
    truth, answers = truth_of(dataset), {}
    while len(answers) < FIXED_LABELS:
        picks = Archive(dataset.train, answers, StreamSettings(seed=seed)).next_round(0, 50).picks
        answers |= {each: truth[each] for each in picks["sample_id"].to_pylist()}
    sieve = Sieve(rate=0)
    sieve.ask(with_column(dataset.train, "label", pa.array(map(answers.get, truth), pa.string())))
    return accuracy_of(sieve, dataset)


def behind_a_slow_vendor(dataset, seed):
    sieve, truth, waiting = Sieve(seed=seed, max_open=50), truth_of(dataset), []
    for batch, rows in enumerate(np.array_split(np.arange(len(dataset.train)), 20), 1):
        waiting += sieve.ask(dataset.train.slice(rows[0], len(rows))).requests
        if batch % 5 == 0:
            sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in waiting})
            waiting = []
    return accuracy_of(sieve, dataset)


def shuffled(dataset, seed):
    [features], labels = Rows.of(dataset.train).features.values(), np.array(dataset.train_labels)
    order = np.random.default_rng(seed).permutation(len(labels))
    return features[order], labels[order]


def learn(sieve, features, labels, rows):
    asked = [each["sample_id"] for each in sieve.ask(features[rows], id=rows).requests]
    sieve.answer({each: labels[int(each)] for each in asked})


def audited(dataset, seed):
    """After 3 and 8 batches of 400: the audits, whether they cover the truth, their error and their relative width."""
    (features, labels), sieve, looks = shuffled(dataset, seed), Sieve(seed=seed, rate=0.15), []
    test = np.arange(3_200, min(5_200, len(labels)))
    for batch, rows in enumerate(np.split(np.arange(3_200), 8), 1):
        learn(sieve, features, labels, rows)
        if batch in (3, 8):
            truth = np.mean(np.array(sieve.predict(features[test], id=test)["label"]) == labels[test])
            found = sieve.accuracy()
            used = sieve.stats.answered_audits[-found["answers"] :]
            low, high = wilson(sum(each.right for each in used), len(used))
            width = (found["high"] - found["low"]) / (high - low)
            looks.append([len(used), found["low"] <= truth <= found["high"], found["estimate"] - truth, width])
    return looks


def gain_and_truth(dataset, seed):
    """(estimate, low, high, truth) of a gain and of its forecast, and the advice."""
    (features, labels), sieve = shuffled(dataset, seed), Sieve(seed=seed, rate=(0.05, 0.1, 0.2)[seed % 3])
    test, accuracy, gains = np.arange(3_200, min(6_200, len(labels))), {}, []
    for rows in np.split(np.arange(3_200), 8):
        learn(sieve, features, labels, rows)
        predicted = np.array(sieve.predict(features[test], id=test)["label"])
        accuracy[sieve.stats.human_labels] = np.mean(predicted == labels[test])
        gains.append(sieve.stats.gain)
    gain = gains[2 + seed % 2]
    ahead, (counts, shares) = forecast_of(gain), np.transpose(list(accuracy.items()))
    before, now, later = np.interp([gain.before, gain.after, 2 * gain.after], counts, shares)
    return (*gain[2:5], now - before), (*ahead[1:4], later - now), ahead.advice


def audits_to_fall(dataset, seed):
    """The audits before the change, and after it until the fall shows."""
    (features, labels), sieve = shuffled(dataset, seed), Sieve(seed=seed, audit_share=0.1)
    for rows in np.split(np.arange(3_200), 8):
        learn(sieve, features, labels, rows)
    names, numbers = np.unique(labels, return_inverse=True)
    moved = (np.arange(len(labels)) >= 3_200) & (np.random.default_rng([seed, 1]).random(len(labels)) < 0.4)
    labels, before, estimate = names[(numbers + moved) % len(names)], sieve.stats.reasons["audit"], sieve.accuracy()
    for rows in np.split(np.arange(3_200, 4_800), 32):
        learn(sieve, features, labels, rows)
        if sieve.accuracy()["high"] < estimate["estimate"]:
            return before, sieve.stats.reasons["audit"] - before
    return before, np.inf


def main():
    parts = ["picks", "needed", "rare", "strategies", "coverage", "gain", "fall"]
    parts += ["outside", "backlog", "slow", "papers", "drift"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sets", nargs="+", default=[*COMMON, *RARE])
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.folder, arguments.sets, arguments.seeds)
    if not benchmark.all:
        parser.error(f"{arguments.folder} holds no dataset folder")
    with threadpool_limits(1):
        for part in arguments.parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
