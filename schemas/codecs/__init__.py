"""Turns the bytes of messages into the job's elements, and back.

`samples.py`, `answers.py`, `raw.py` and `outputs.py` handle labelsieve's own topics. A record of someone else's topic
is first parsed (as JSON, or by `avro.py` or `protobuf.py`), and then reshaped by `mapping.py` or, for readings,
`gateways.py`.
"""
