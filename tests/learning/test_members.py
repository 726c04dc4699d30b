"""Each member has a small world that is learnt worse without it."""

import numpy as np
import pyarrow as pa
import pytest

from labelsieve import MEMBERS, SensorFeatures, Sieve


def many_faint_columns(count, rng):
    labels = rng.integers(2, size=count)
    shared = rng.normal(size=(count, 3)) @ np.random.default_rng(0).normal(size=(3, 120))
    return shared + 0.3 * rng.normal(size=(count, 120)) + 0.15 * labels[:, None], labels, {}


def few_good_columns(count, rng):
    labels, features = rng.integers(3, size=count), rng.normal(size=(count, 600))
    features[:, :3] += 3 * np.eye(3)[labels]
    return features, labels, {}


def wide_ring(count, rng):
    plane = rng.normal(size=(count, 2))
    return widened(plane), (np.hypot(*plane.T) > 1.18).astype(int), {}


def narrow_bands(count, rng):
    features = rng.random((count, 4))
    return features, (features[:, 0] * 8).astype(int) % 2, {}


def small_steps_up_or_down(count, rng):
    steps = rng.choice([-1, 1], count // 10).repeat(10)
    noise = rng.normal(size=(count, 3))
    return np.column_stack([np.cumsum(steps), noise]), (steps > 0).astype(int), in_time(count)


def same_as_the_row_before(count, rng):
    sides = rng.integers(2, size=count)
    plane = np.column_stack([sides, 0.1 * rng.normal(size=count)])
    return widened(plane), (np.diff(sides, prepend=0) == 0).astype(int), in_time(count)


def same_as_the_row_after(count, rng):
    features, labels, columns = same_as_the_row_before(count, rng)
    return features, np.roll(labels, -1), columns


def noisy_linked_groups(count, rng):
    labels = rng.integers(2, size=count // 10).repeat(10)
    links = [[f"{count}-{row // 10 * 10 + (row + step) % 10}" for step in (1, 2, 3)] for row in range(count)]
    features = rng.normal(size=(count, 150)) + 0.1 * labels[:, None]
    return features, labels, {"id": [f"{count}-{row}" for row in range(count)], "links": links}


def windows(signals, timed=False):
    """Return our own features of (windows, readings, channels) signals."""
    count, length, channels = signals.shape
    sensor = SensorFeatures(list("abcdefgh"[:channels]), window=1)
    made = sensor.add(np.arange(count * length) / length, signals.reshape(-1, channels), source=str(count))
    table = pa.concat_tables(map(pa.table, [made, sensor.finish()]))
    return table if timed else table.drop_columns(["source", "time"])


def bands_of_level(count, rng):
    levels = rng.random((count, 1, 2))
    return windows(levels + 0.01 * rng.normal(size=(count, 32, 2))), (levels[:, 0, 0] * 6).astype(int) % 2, {}


def difference_of_levels(count, rng):
    labels, shared = rng.integers(2, size=count), rng.normal(size=(count, 1, 1))
    signals = shared * [1, 1, 0, 0] + labels[:, None, None] * [0.6, 0, 0, 0] + 0.3 * rng.normal(size=(count, 32, 4))
    return windows(signals), labels, {}


def strengths_of_two_tones(count, rng):
    strengths = rng.random((count, 2))
    tones = np.sin(2 * np.pi * np.outer([9, 21], np.arange(64)) / 64)
    signals = (strengths @ tones)[..., None] * [1, 0] + 0.05 * rng.normal(size=(count, 64, 2))
    return windows(signals), (np.hypot(*(strengths - [0.65, 0.65]).T) < 0.4).astype(int), {}


def widened(plane):
    return plane @ np.random.default_rng(0).normal(size=(2, 120))


def in_time(count):
    return {"source": str(count), "time": np.arange(count)}


def accuracy_in(world, count, live):
    (features, labels, columns), (unseen, truth, others) = (world(n, np.random.default_rng(n)) for n in (count, 400))
    sieve = Sieve(rate=0)
    sieve.ask(features, label=labels, **columns)
    return np.mean(np.array(sieve.predict(unseen, live=live, **others)["label"]) == truth.astype(str))


@pytest.fixture
def table():
    rows = MEMBERS.copy()
    yield MEMBERS
    MEMBERS[:] = rows


WORLDS = {
    "linear": (many_faint_columns, 200, False),
    "relevant": (few_good_columns, 60, False),
    "kernel": (wide_ring, 150, False),
    "relevant-kernel": (strengths_of_two_tones, 100, False),
    "trees": (narrow_bands, 200, False),
    "level-trees": (bands_of_level, 150, False),
    "levels": (difference_of_levels, 60, False),
    "past-kernel": (same_as_the_row_before, 200, True),
    "past-trees": (small_steps_up_or_down, 200, True),
    "smooth": (noisy_linked_groups, 300, False),
    "context-kernel": (same_as_the_row_after, 200, False),
}
STAND_INS = {"relevant-kernel": ("trees", "level-trees")}
"""These do as well in that member's small world, though not on real sets, so they are left out of its test."""


@pytest.mark.parametrize("name", WORLDS)
def test_a_member_earns_its_place(name, table):
    table[:] = [each for each in table if each.name not in STAND_INS.get(name, ())]
    with_it = accuracy_in(*WORLDS[name])
    table[:] = [each for each in table if each.name != name]
    assert with_it > accuracy_in(*WORLDS[name]) + 0.02
