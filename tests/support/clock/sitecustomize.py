"""Shifts `time.time` in the tests and in the programs that they start, which find this file on PYTHONPATH."""

import os
import time

_real = time.time
time.time = lambda: _real() + float(os.environ.get("TESTS_CLOCK_SHIFT", "0"))
