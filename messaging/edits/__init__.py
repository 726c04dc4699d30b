"""Edits from outside the job: a command commits one to the ledger, and then writes it to the `edits` topic.

What each edit does to a stream is in `stages/edits/`.
"""
