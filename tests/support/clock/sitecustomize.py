"""Shifts `time.time` in the tests and in the programs that they start, which find this file on PYTHONPATH."""

import os
import time

_real = time.time


def _shifted():
    return _real() + float(os.environ.get("TESTS_CLOCK_SHIFT", "0"))


# Beam pickles functions by their names.
_shifted.__module__ = _shifted.__name__ = _shifted.__qualname__ = "time"
time.time = _shifted
