"""The maths and the per-stream step. Nothing here does I/O or knows of Beam, Kafka or SQL."""
