"""Train: fits a stream's next version, and publishes it.

`stage` begins a fit when `schedule` says so. It reads the `inputs`, fits outside any lock, has `review` judge the
result, and publishes that through `versions`. `comparing`, `differences` and `holdout_events` measure versions.
"""
