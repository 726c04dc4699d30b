"""What an operator sees of a job: its status, its metrics, the report and the record of events.

All of it is read from the ledger and the topics, so it works whether or not the job runs. `overview.py` gathers the
figures, the `*_text.py` modules put them into words, and `metrics.py` and `report/` present them.
"""
