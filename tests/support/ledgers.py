"""Backing up and restoring a SQLite ledger."""

import sqlite3
from contextlib import closing


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)
