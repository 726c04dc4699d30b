"""What the job does with samples, answers and edits, apart from Beam, Kafka and SQL.

Data passes through `extract` (readings and frames to samples), `score` (predictions, by shard), `decide` (answers and
purchases, by stream) and `train` (model versions). `edits` has what commands change, and `periods` the labelling of
time.

The stages share nothing but the ledger, which they reach through the protocols in `ports`. Most functions take a
`StreamWork`, which is one open transaction on one stream.
"""
