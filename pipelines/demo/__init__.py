"""The two demos, which run the real job on sample data with a simulated vendor.

`digits.py`, `live.py` and `comparison.py` stream handwritten digits, beside random picks. `presses.py` and `shifts.py`
are `demo --sensors`, which goes from a made-up fleet's readings to events.
"""
