"""Replay: what a strategy would have bought and reached on labelled data.

`replay.py` streams the train rows of `data.py` through the stages, and `vendor.py` answers the requests. `quality.py`,
`event_scores.py` and `short_events.py` score the test rows, and `verdict.py` and `report.py` present the result.
"""
