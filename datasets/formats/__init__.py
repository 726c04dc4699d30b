"""A reader for each file format. `any_format.py` picks one, and all but WAV's give chunks of named columns."""
