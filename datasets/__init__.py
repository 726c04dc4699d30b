"""Reads the files that users bring, and writes theirs.

A file is opened by `storage/` and parsed by `formats/`. Then `samples/` or `readings/` works out what each column is,
within what the user's flags in `columns.py` say, and reads its cells with `values/`. `output/` writes files.
"""
