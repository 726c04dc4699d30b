"""What a fit keeps, how it holds labels out, and what it makes of labels that come in runs."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from labelsieve import MEMBERS, LabelsieveError, Member, Sieve, stored
from labelsieve.pipelines.replay.quality import calibration_error
from tests.learning.worlds import accuracy, points, restored


def test_timed_rows_are_scored_after_untimed_ones_have_brought_a_new_category():
    def table(count, seed, shades):
        features, labels = points(count, seed, run=10)
        return pa.table({f"x{n}": features[:, n] for n in range(8)} | {"shade": np.resize(shades, count)}), labels

    sieve, (rows, labels) = Sieve(rate=0), table(100, 0, ["red", "green"])
    sieve.ask(rows, label=labels, source="m", time=np.arange(100))
    # So many rows push all timed ones out of memory, so that the next fit cannot measure their jumps again.
    rows, labels = table(30_000, 1, ["red", "green", "blue"])
    sieve.ask(rows, label=[None] * 29_980 + list(map(str, labels[-20:])))
    rows, labels = table(100, 2, ["red", "green"])
    predictions = sieve.ask(rows, source="m", time=1_000 + np.arange(100)).predictions
    assert set(predictions["model_version"].to_pylist()) == {2}
    assert np.mean(np.array(predictions["label"]) == labels.astype(str)) > 0.9


@pytest.mark.parametrize(("error", "has_traceback"), [(ZeroDivisionError, True), (LabelsieveError, False)])
def test_a_failed_fit_logs_its_traceback_unless_the_error_names_its_cause(error, has_traceback, caplog):
    @stored("test-broken")
    class Broken:
        @classmethod
        def fit(cls, examples, previous):
            raise error("no luck")

    sieve, (features, labels) = Sieve(rate=0), points(30, 0)
    with restored(MEMBERS):
        MEMBERS[:] = [Member("broken", Broken)]
        sieve.ask(features, label=labels)
    assert f"the fit failed, so version 0 still serves: {error.__name__}: no luck" in caplog.text
    assert ('raise error("no luck")' in caplog.text) == has_traceback


@stored("test-memoriser")
@dataclass(frozen=True)
class Memoriser:
    """Is all but sure of the nearest labelled row's class."""

    rows: np.ndarray
    votes: np.ndarray

    @classmethod
    def fit(cls, examples, previous):
        return cls(
            examples.features, 0.97 * np.eye(examples.class_count)[examples.labels] + 0.03 / examples.class_count
        )

    def probabilities(self, features):
        return self.votes[np.square(features[:, None] - self.rows).sum(axis=2).argmin(axis=1)]


def test_the_first_version_is_calibrated_though_all_its_labels_came_at_once():
    sieve, (features, labels), (unseen, truth) = Sieve(rate=0), points(300, 0, spread=2), points(1_000, 1, spread=2)
    with restored(MEMBERS):
        MEMBERS[:] = [Member("memoriser", Memoriser)]
        sieve.ask(features, label=labels)
    predictions = sieve.predict(unseen)
    is_right = np.array(predictions["label"]) == truth.astype(str)
    assert (sieve.model.version, is_right.mean() < 0.7) == (1, True)
    assert calibration_error(np.array(predictions["confidence"]), is_right) < 0.1


def runs_with_quirks(runs, length, seed):
    """The first feature tells the class, with noise. The others are the same throughout a run, and tell nothing."""
    rng, labels = np.random.default_rng(seed), (np.arange(runs) % 2).repeat(length)
    quirks = rng.normal(size=(runs, 6)).repeat(length, axis=0)
    return np.column_stack([labels + 0.4 * rng.normal(size=len(labels)), quirks]), labels


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_long_runs_do_not_favour_a_member_that_memorises_neighbours(is_shuffled):
    sieve, (features, labels) = Sieve(rate=0, context=False), runs_with_quirks(36, 15, 0)
    order = np.random.default_rng(0).permutation(len(labels)) if is_shuffled else np.arange(len(labels))
    with restored(MEMBERS):
        MEMBERS[:] = [each for each in MEMBERS if each.name == "relevant"] + [Member("memoriser", Memoriser)]
        sieve.ask(features[order], label=labels[order], source="m", time=order)
    assert accuracy(sieve, *runs_with_quirks(500, 1, 1)) > 0.85


def test_one_long_run_does_not_outweigh_many_separate_labels():
    """The features tell nothing. A run of 100 has one class, and 30 rows far apart have the other."""
    features = np.random.default_rng(0).normal(size=(130, 1))
    labels, found = np.repeat([0, 1], [100, 30]), {}
    for name, times in ("run", np.r_[:100, 1_000:31_000:1_000]), ("untimed", [None] * 130):
        sieve = Sieve(rate=0, context=False, learner="softmax")
        sieve.ask(features, label=labels, source="m", time=times)
        found[name] = set(sieve.predict(np.linspace(-1, 1, 9)[:, None])["label"].to_pylist())
    assert found == {"run": {"1"}, "untimed": {"0"}}


def test_runs_are_found_by_each_source_s_own_step():
    """Both classes have one run of 100, so that they weigh the same, though one source is ten times as slow."""
    features, _ = points(200, 0)
    sieve = Sieve(rate=0, context=False, objective="balanced")
    sieve.ask(
        features[:, :1], label=[0] * 100 + [1] * 100, source=["a"] * 100 + ["b"] * 100, time=np.r_[:100, :1000:10]
    )
    assert 1 / sieve.model.tasks["default"].class_factors == pytest.approx([10, 10])


def test_trees_learn_from_very_long_runs():
    features, labels = runs_with_quirks(2, 1_000, 0)
    sieve = Sieve(rate=0, context=False)
    with restored(MEMBERS):
        MEMBERS[:] = [each for each in MEMBERS if each.name == "trees"]
        sieve.ask(features, label=labels, source="m", time=np.arange(len(labels)))
    assert accuracy(sieve, features, labels) > 0.95


def test_a_large_import_is_not_calibrated_as_the_small_model_before_it_was():
    (features, labels), (unseen, _) = points(1_520, 0, spread=2), points(2_000, 1, spread=2)
    at_once, in_steps = Sieve(rate=0), Sieve(rate=0)
    at_once.ask(features, label=labels, id=np.arange(1_520))
    for rows in np.split(np.arange(1_520), [20]):
        in_steps.ask(features[rows], label=labels[rows], id=rows)
    sure = [np.mean(np.array(each.predict(unseen)["confidence"])) for each in (at_once, in_steps)]
    assert sure[1] == pytest.approx(sure[0], abs=0.01)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (Member("linear", Memoriser), "two members are named 'linear'"),
        (Member("mine", dict), "dataclass under @stored"),
    ],
)
def test_a_bad_row_in_the_table_of_members_is_named(member, message, caplog):
    features, labels = points(30, 0)
    with restored(MEMBERS):
        MEMBERS.append(member)
        Sieve(rate=0).ask(features, label=labels)
    assert message in caplog.text
