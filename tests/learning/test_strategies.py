"""The contract that every strategy keeps, a user's own included."""

import sys

import numpy as np
import pytest

from labelsieve import LabelsieveError, Quota, Sieve
from labelsieve.learning.selection.strategies.baselines import by_gradient_length
from labelsieve.learning.selection.strategies.registry import STRATEGIES, strategy_for
from labelsieve.schemas.learning_settings import LearningSettings
from tests.learning.worlds import accuracy, families, family_model, learn, points, pool_of


class LeastSure:
    def select(self, pool, quota, rng):
        confidence = pool.measure(lambda task: pool.scores.probabilities[task].max(axis=1))
        return np.argsort(confidence)[: quota.count(int((confidence < 0.6).sum()))]


@pytest.fixture(scope="module")
def model():
    return family_model()


@pytest.fixture(params=[*STRATEGIES, "plug-in"])
def strategy(request):
    return LeastSure() if request.param == "plug-in" else strategy_for(LearningSettings(strategy=request.param))


def test_picks_are_distinct_within_the_quota_and_follow_the_seed(strategy, model):
    rows = families(20, 1, spread=2)
    alike = [row | {"features": np.linspace(0, 0.1, len(row["features"]))} for row in rows]
    pools = [
        pool_of(model, rows),
        pool_of(model, rows, np.arange(0, 60, 3)),
        pool_of(model, rows[:1]),
        pool_of(model, alike),
    ]
    for pool in pools:
        for limit in {1, len(pool) // 2 + 1, len(pool)}:
            for fill in (True, False):
                picks, again = (
                    strategy.select(pool, Quota(limit, fill), np.random.default_rng(0)).tolist() for _ in range(2)
                )
                assert picks == again
                assert len(set(picks)) == len(picks) <= limit
                assert set(picks) <= set(range(len(pool)))
                assert not fill or len(picks) == limit


def test_a_small_share_buys_less(strategy, model):
    pool = pool_of(model, families(200, 1, spread=1.6))
    keen, sated = (len(strategy.select(pool, Quota(300, False, each), np.random.default_rng(0))) for each in (1, 0.1))
    assert keen > 4 * sated > 0


def test_a_stream_learns_from_the_picks_at_its_rate(strategy):
    sieve = Sieve(strategy=strategy, rate=0.1)
    assert sum(len(learn(sieve, *points(150, batch))) for batch in range(4)) == 60
    assert accuracy(sieve, *points(200, 9)) > 0.95


def test_expected_gradient_length_matches_its_definition(model):
    scores = pool_of(model, families(1, 1)).scores
    p, x = scores.probabilities["scene"][0], np.append(scores.scaled["scene"]["own"][0], 1)
    expected = sum(p[y] * np.linalg.norm(np.outer(p - np.eye(3)[y], x)) for y in range(3))
    assert by_gradient_length(scores, "scene")[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "picks",
    [lambda limit: range(limit + 1), lambda limit: [0, 0], lambda limit: [-1], lambda limit: [0.5], lambda limit: None],
)
def test_a_strategy_that_breaks_the_contract_buys_nothing(picks):
    class Broken:
        def select(self, pool, quota, rng):
            return picks(quota.limit)

    sieve = Sieve(strategy=Broken(), rate=0.2)
    learn(sieve, *points(100, 0))
    with pytest.raises(LabelsieveError, match="distinct positions"):
        sieve.ask(points(100, 1)[0])
    assert sieve.stats.spent == 20


def test_a_strategy_is_loaded_by_name_from_the_working_folder(tmp_path, monkeypatch):
    source = "class First:\n    def select(self, pool, quota, rng):\n        return [0]\nfirst = First()\nnumber = 3\n"
    (tmp_path / "my_picks.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("my_picks:First", "my_picks:first"):
        assert strategy_for(LearningSettings(strategy=name)).select(None, None, None) == [0]
    for name, cause in {
        "my_picks:number": "no method select",
        "my_pick:First": "No module",
        "best": "choose one",
    }.items():
        with pytest.raises(LabelsieveError, match=cause):
            Sieve(strategy=name)
