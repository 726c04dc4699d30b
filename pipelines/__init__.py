"""Whole programs that put the stages together.

`streaming.py` is the job, and `flink/` runs it on a cluster. `sieve.py` runs the same stages in memory, and `replay/`
and `pool_selection.py` build on that. `demo/` feeds the real job with sample data.
"""
