import numpy as np
import pytest

from labelsieve import Sieve
from labelsieve.labeling.audits import accuracy_fell, accuracy_of, wilson
from labelsieve.labeling.stats import StreamStats
from labelsieve.labeling.stats.audits import Audit
from labelsieve.labeling.stats.classes import ClassEntry, ClassTable
from labelsieve.labeling.stats.labels import Annotator
from tests.learning.worlds import accuracy, learn, points


def audited(right, surplus=None, versions=None):
    """The counts of a stream with 1,000 labels of two classes, whose audits were all of the first."""
    zipped = zip(right, np.zeros(len(right)) if surplus is None else surplus, versions or [1] * len(right), strict=True)
    audits = [Audit("t", version, 1_000, (int(not hit),), float(above), (0,)) for hit, above, version in zipped]
    classes = ClassTable(entries=[ClassEntry([(0, name)]) for name in "ab"], labels=1_000, counts={0: 500, 1: 500})
    return StreamStats(audits=dict(enumerate(audits)), classes={"t": classes})


@pytest.mark.parametrize("calibrated", [True, False])
def test_the_interval_covers_the_truth_and_is_never_wider_than_wilsons(calibrated):
    rng, covered, ratios = np.random.default_rng(0), [], []
    for _ in range(200):
        confidence = rng.beta(1.2, 0.3, 100)
        right = rng.random(100) < (confidence if calibrated else 0.8)
        found = accuracy_of(audited(right, confidence - 0.8), 1).overall
        low, high = wilson(right[-found.answers :].sum(), found.answers)
        covered.append(found.low <= 0.8 <= found.high)
        ratios.append((found.high - found.low) / (high - low))
    assert np.mean(covered) >= 0.9
    assert max(ratios) <= 1
    assert (np.mean(ratios) < 0.85) == calibrated


def test_a_clear_fall_shows_within_50_audits_and_a_wobble_does_not():
    before = [number % 20 > 0 for number in range(350)]
    fallen, wobbly = (audited(before + [number % 10 >= wrong for number in range(50)]) for wrong in (4, 1))
    assert (accuracy_fell(fallen), accuracy_fell(wobbly)) == (True, False)
    assert accuracy_of(fallen, 1).overall.estimate == pytest.approx(0.6, abs=0.02)
    assert accuracy_of(wobbly, 1).overall.answers == 400


def test_a_pinned_version_is_judged_by_its_own_audits():
    stats = audited([True, True, False, False], versions=[1, 1, 2, 2])
    stats.controls = stats.controls.rolled_back(1)
    assert accuracy_of(stats, 1).overall.estimate == 1


def test_disagreeing_votes_correct_the_estimate():
    stats = audited([number % 10 > 0 for number in range(200)])
    # Two annotators who are right 85% of the time agree in 74.5% of cases, and their majority of three errs in 6.1%.
    stats.requests = stats.requests.annotators_tallied({"ann": Annotator(agreed=745, compared=1_000)})
    assert accuracy_of(stats, 3).overall.estimate == pytest.approx((0.9 - 0.061) / (1 - 2 * 0.061), abs=0.002)
    assert (accuracy_of(stats, 3).corrected, accuracy_of(stats, 1).corrected) == (True, False)


def test_labels_that_cannot_be_learnt_are_not_scored_by_a_model_that_memorised_them():
    sieve, rng = Sieve(rate=0.9, audit_share=0.1), np.random.default_rng(0)
    for _ in range(4):
        learn(sieve, rng.normal(size=(400, 20)), rng.integers(2, size=400))
    assert sieve.accuracy()["estimate"] == pytest.approx(0.5, abs=0.12)


def test_the_estimate_follows_the_model_and_names_the_class_that_it_misses():
    sieve = Sieve(learner="softmax", audit_share=0.1, rate=0.9)
    assert sieve.accuracy()["estimate"] is None
    for batch in range(5):
        features, labels = points(400, batch)
        # A tenth of the rows get a class that the features say nothing of.
        learn(sieve, features, np.where(np.arange(400) % 10, labels, 3))
    found = sieve.accuracy()
    assert found["low"] < 0.9 * accuracy(sieve, *points(2_000, 9)) < found["high"]
    assert found["recall_interval"]["3"][1] < 0.5 < found["recall_interval"]["0"][0]


def test_spending_stops_at_the_target_and_resumes_when_accuracy_falls():
    sieve = Sieve(learner="softmax", rate=0.1, audit_share=0.05, target_accuracy=0.85)

    def reasons(batch, shift):
        features, labels = points(1_000, batch)
        return {each["reason"] for each in learn(sieve, features, (labels + shift) % 3)}

    before = [reasons(batch, 0) for batch in range(7)]
    assert ("informative" in before[1], before[-2:]) == (True, [{"audit"}] * 2)
    assert "informative" in reasons(7, 1) | reasons(8, 1)
