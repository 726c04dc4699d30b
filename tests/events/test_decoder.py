"""The decoder finds the best path, however its rows are cut into batches."""

from itertools import pairwise, product

import numpy as np
import pyarrow as pa
import pytest

from labelsieve.learning.events.decoder import CHANGE_COST
from labelsieve.learning.events.tracker import Tracker, events_of
from labelsieve.schemas.settings import StreamSettings


def predictions(labels, odds, jumps):
    count = len(labels)
    same = {"source": "s", "task": "t", "confidence": 1.0, "unknown": False, "seconds": 1.0, "has_parent": False}
    columns = {"id": list(map(str, range(count))), "time": np.arange(count, dtype=float), "label": labels}
    return pa.table(columns | {"odds": odds, "jump": jumps} | {name: [each] * count for name, each in same.items()})


def as_periods(events):
    return sorted((each["start"], each["end"], each["label"]) for each in events if each["end"] is not None)


@pytest.mark.parametrize(
    ("story", "jumps", "expected"),
    [
        ("AAbAAbbAA", [], [(0, 9, "a")]),
        ("AABAA", [], [(0, 2, "a"), (2, 3, "b"), (3, 5, "a")]),
        ("AAbbbbbbAA", [], [(0, 2, "a"), (2, 8, "b"), (8, 10, "a")]),
        ("AAbbAA", [2, 4], [(0, 2, "a"), (2, 4, "b"), (4, 6, "a")]),
        ("AAbbBB", [], [(0, 2, "a"), (2, 6, "b")]),
        ("bAAb", [], [(1, 3, "a")]),
    ],
)
def test_evidence_must_outweigh_a_change_unless_the_features_jump(story, jumps, expected):
    """A capital is a sure row, and a small letter a doubtful one."""
    odds = [6 if each.isupper() else 0.6 for each in story]
    table = predictions(list(story.lower()), odds, 100 * np.isin(range(len(story)), jumps))
    assert as_periods(events_of([table], "s", StreamSettings()).to_pylist()) == expected


def test_it_scores_as_well_as_the_best_of_all_paths():
    rng = np.random.default_rng(0)
    for _ in range(60):
        labels, odds = rng.choice(list("abc"), 7), rng.exponential(2, 7)
        events = as_periods(events_of([predictions(labels, odds, np.zeros(7))], "s", StreamSettings()).to_pylist())
        earned = sum(
            odds[row] for start, end, label in events for row in range(int(start), int(end)) if labels[row] == label
        )
        paths = np.array(list(product("abc", repeat=7)))
        best = ((paths == labels) @ odds - CHANGE_COST * (paths[:, 1:] != paths[:, :-1]).sum(axis=1)).max()
        assert np.isclose(earned - CHANGE_COST * (len(events) - 1), best)


def test_batches_change_nothing():
    rng, settings = np.random.default_rng(0), StreamSettings()
    for _ in range(40):
        table = predictions(
            rng.choice(list("abc"), 40, p=[0.6, 0.3, 0.1]), rng.exponential(1.5, 40), rng.exponential(8, 40)
        )
        tracker, records = Tracker(), []
        for first, stop in pairwise([0, *np.unique(rng.integers(1, 40, 12)), 40]):
            tracker, new = tracker.add([table[first:stop]], "s", settings, 0)
            records += new
        records += tracker.ended("s", settings)[1]
        live = as_periods(each for batch in records for each in batch.to_pylist())
        assert live == as_periods(events_of([table], "s", settings).to_pylist())
