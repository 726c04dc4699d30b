import itertools
from operator import itemgetter

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from labelsieve import Quota, Sieve
from labelsieve.learning.graph.graph import Kind
from labelsieve.learning.models.probability import entropy
from labelsieve.learning.selection.strategies.min_cut import CutProblem
from labelsieve.learning.selection.strategies.sfm import Sfm, best_of_size, objective, trade_off
from labelsieve.learning.selection.strategies.typicality import context_atypicality, cover, feature_atypicality
from labelsieve.learning.training import pseudo_labels
from labelsieve.learning.training.training_set import Origin
from labelsieve.schemas.learning_settings import SfmSettings
from tests.learning.worlds import accuracy, families, family_model, learn, points, pool_of


@pytest.fixture(scope="module")
def model():
    return family_model(learner="softmax")


def subsets(size):
    return np.array(list(itertools.product([False, True], repeat=size)))


def eq_6(pool):
    """The paper's objective without λ, from its own h and M, for every subset."""
    scores, size = pool.scores, len(pool)
    members, h, mutual = scores.graph.rows.members, np.zeros(size), np.zeros((size, size))
    for task, beliefs in scores.beliefs.items():
        h[members[task]] = entropy(beliefs)
    for relation, (start, end) in scores.inference.edges.items():
        mutual[members[relation[1]][start], members[relation[2]][end]] = scores.inference.mutual_information(relation)
    mutual += mutual.T
    assert mutual.any()
    x = subsets(size).astype(float)
    return -((x @ mutual) * x).sum(axis=1) / 2 + x @ (mutual.sum(axis=1) - h)


@pytest.mark.parametrize("tasks", [{"scene"}, {"scene", "object"}])
@pytest.mark.parametrize("seed", range(1, 7))
def test_sfm_minimises_eq_6_at_the_lambda_of_eq_10(model, tasks, seed):
    rows = [row for row in families(12, seed, spread=2) if row["task"] in tasks][:12]
    pool = pool_of(model, rows)
    values = eq_6(pool)
    price = 1.1 * (values.min() - 0) / (0 - len(rows))
    assert trade_off(objective(pool), 1.1) == pytest.approx(price, abs=1e-5)
    picks = Sfm(SfmSettings(alpha=1.1, lambda_floor=0)).select(pool, Quota(12, False), np.random.default_rng(0))
    priced = values + price * subsets(12).sum(axis=1)
    assert priced[(2 ** (11 - picks)).sum()] == pytest.approx(priced.min(), abs=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_cut_is_exact_where_bonds_decide(scale):
    rng = np.random.default_rng(0)
    for _ in range(25):
        start, end = np.argwhere(np.triu(rng.random((8, 8)) < 0.4, 1)).T
        problem = CutProblem(scale * rng.normal(0.7, 1, 8), start, end, scale * rng.random(len(start)))
        best = min(map(problem.value, subsets(8)))
        assert problem.value(problem.solve()) == pytest.approx(best, abs=1e-6 * scale)
        for count in (0, 3, 8):
            assert len(set(best_of_size(problem, count).tolist())) == count


def test_sfm_buys_more_from_a_batch_that_holds_more_doubt(model):
    pools = [pool_of(model, families(40, 1, spread=spread)) for spread in (0.1, 1, 2.5)]
    counts = [len(Sfm(SfmSettings()).select(pool, Quota(120, False), np.random.default_rng(0))) for pool in pools]
    assert counts[0] < counts[1] < counts[2] < 120


def test_the_cover_meets_eq_14_and_is_within_one_row_of_the_optimum():
    rng = np.random.default_rng(0)
    for _ in range(30):
        bits = rng.uniform(0, 2, 14).astype("f4")
        gain, left = (bits + rng.normal(size=14) - 2).astype("f4"), float(rng.uniform(0, 1) * bits.sum())
        picks = cover(gain, bits, left)
        exact = milp(
            -gain, constraints=LinearConstraint(bits, lb=bits.sum() - left), integrality=1, bounds=Bounds(0, 1)
        )
        assert bits.sum() - bits[picks].sum() <= left + 1e-4
        assert -exact.fun + min(gain[picks].min(initial=0), 0) - 1e-4 <= gain[picks].sum() <= -exact.fun + 1e-4


def test_feature_atypicality_is_the_mean_of_eq_9_over_sampled_sequences():
    rng = np.random.default_rng(0)
    mean, features = rng.normal(size=(1, 6)).astype("f4"), rng.random((1, 6)).astype("f4")
    typical = np.exp(mean[0]) / np.exp(mean[0]).sum()
    sequence = rng.choice(6, 200_000, p=features[0] / features[0].sum())
    deviation = -np.log2(typical[sequence]).mean() + (typical * np.log2(typical)).sum()
    assert feature_atypicality(features, np.array([0]), mean)[0] == pytest.approx(abs(deviation), abs=0.01)


def test_context_atypicality_is_eq_12(model):
    scores = pool_of(model, families(1, 3)).scores
    counts = model.pair_counts[Kind.PARENT, "scene", "object"][scores.probabilities["scene"].argmax()] + 0.5
    given = counts / counts.sum()
    surprises = -np.log2(given[scores.probabilities["object"].argmax(axis=1)])
    found = context_atypicality(scores)
    assert found["object"] == pytest.approx(surprises, abs=1e-5)
    assert found["scene"][0] == pytest.approx(abs(surprises.sum() + 2 * (given * np.log2(given)).sum()), abs=1e-5)


def test_new_labels_update_the_pair_counts_and_class_means():
    sieve, rows = Sieve(rate=0, teacher=False), []
    for seed in (0, 1):
        rows += (batch := families(30, seed, labelled=True))
        sieve.ask(batch)
        scene, thing = sieve.model.tasks["scene"], sieve.model.tasks["object"]
        labels = {row["id"]: row["label"] for row in rows}
        counts = np.zeros((3, 2))
        for row in filter(lambda row: "parent" in row, rows):
            counts[scene.classes.index(labels[row["parent"]]), thing.classes.index(row["label"])] += 1
        assert sieve.model.pair_counts[Kind.PARENT, "scene", "object"] == pytest.approx(counts)
        scenes = [row for row in rows if row["task"] == "scene"]
        runs = [list(run) for _, run in itertools.groupby(scenes, itemgetter("source", "label"))]
        weights = np.array([len(run) ** -0.5 for run in runs for _ in run])
        scaled = scene.encoder.own.apply(np.array([row["features"] for row in scenes], "f4"))
        for number, name in enumerate(scene.classes):
            mean = np.average(scaled, axis=0, weights=weights * [row["label"] == name for row in scenes])
            assert scene.class_means[number] == pytest.approx(mean, abs=1e-5)


def test_the_gate_follows_whichever_foresaw_the_answers():
    unsure, sure = np.full((10, 2), 0.5, "f4"), np.tile(np.float32([0.99, 0.01]), (10, 1))
    assert pseudo_labels.teacher_gain(0, unsure, sure, np.zeros(10, int)) > pseudo_labels.GATE
    assert pseudo_labels.teacher_gain(0, unsure, sure, np.array([1, 1] + [0] * 8)) < 0


@pytest.mark.parametrize(("run", "allowed", "teaches"), [(20, True, True), (20, False, False), (1, True, False)])
def test_the_teacher_speaks_only_where_links_have_helped(run, allowed, teaches):
    sieve, truth = Sieve(strategy="random", rate=0.15, learner="softmax", teacher=allowed), []
    for batch in range(8):
        features, labels = points(200, batch, spread=2, run=run)
        learn(sieve, features, labels, source=str(batch), time=np.arange(200))
        truth += labels.tolist()
    task = sieve.model.tasks["default"]
    taught = task.trained_on.origins == Origin.PSEUDO
    assert taught.any() == teaches
    assert (~taught).sum() == sieve.stats.spent == len(set(task.trained_on.ids.to_pylist())) - taught.sum()
    if teaches:
        ids = np.array(task.trained_on.ids.to_pylist(), int)[taught]
        assert np.mean(np.array(task.classes, int)[task.trained_on.labels[taught]] == np.take(truth, ids)) > 0.9


def test_the_nearest_neighbour_graph_links_rows_that_came_without_links():
    sieve = Sieve(strategy="sfm", rate=0.2, neighbours=5)
    for batch in range(4):
        learn(sieve, *points(100, batch))
    counts = sieve.model.pair_counts[Kind.NEAR, "default", "default"]
    assert np.trace(counts) > 0.9 * counts.sum()
    features, labels = points(50, 9)
    edges = pool_of(sieve.model, features).scores.graph.edges
    assert np.bincount(np.concatenate([edges.start, edges.end])).min() >= 5
    assert accuracy(sieve, features, labels) > 0.9
    assert len(sieve.predict(features[:1])) == 1
