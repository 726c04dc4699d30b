"""Topics, and what reads from and writes to them.

`topics` hides whether they are on Kafka or in a local file. In the job, `source` polls them, `router` addresses each
record to a worker, and `outbox_sender` writes what the ledger has committed. `publisher` and `edits` are for programs
and commands outside the job.
"""
