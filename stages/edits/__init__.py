"""What commands change. Each change is journalled, and applied in the same way after a restore.

Each kind of edit has a module with two halves. Its proposal checks what a user asks for, and returns the changes
together with what to tell the user. Its `apply` makes one change, and must not refuse it. `apply.py` runs both.

A stream's edits are numbered from 1, and its edition is the number of the latest. `rules` works out in which edition
any record was published.
"""
