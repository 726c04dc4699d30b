"""The job on Apache Flink.

`submit.py` hands the pipeline to Beam's Java job server (`job_server.py`), which turns it into a Flink job, and then
watches it through Flink's REST API (`rest.py`). Flink runs the stages in Python processes from `worker_pool.py`.
"""
