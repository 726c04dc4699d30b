"""Thinning a fast sensor's readings in parts leaves the outline as it was."""

import numpy as np
import pytest

from labelsieve.features.previews.outlines import sensor_outline, thinned

SHOWN, WINDOW = (0, 62), (30, 32)
TIMES = np.arange(40_000) / 4_000


def hum_with_a_peak(times):
    values = np.sin(2 * np.pi * 300 * times)
    values[4_001] = 50
    return ("x",), times, values[:, None]


def drawn(readings):
    return sensor_outline(["x"], [readings], SHOWN, WINDOW)["channels"][0]["values"]


@pytest.mark.parametrize("mark", [3.4e38, -3.4e38, np.inf, np.nan])
def test_marks_for_missing_values_hide_no_reading(mark):
    readings = hum_with_a_peak(TIMES)
    readings[2][::20] = mark
    values = drawn(thinned(readings, SHOWN, WINDOW))
    assert max(values) == 50
    assert np.quantile(values, [0.25, 0.75]) == pytest.approx([-1, 1], abs=0.05)


def test_readings_with_pauses_are_thinned_too():
    readings = thinned(hum_with_a_peak(TIMES[TIMES % 1 < 0.5]), SHOWN, WINDOW)
    assert len(readings[1]) < 1_000
    assert (readings[1] % 1 < 0.5).all()
    assert max(drawn(readings)) == 50


def test_readings_under_a_clock_of_whole_seconds_stay_whole():
    assert len(thinned(hum_with_a_peak(np.floor(TIMES)), SHOWN, WINDOW)[1]) == len(TIMES)
