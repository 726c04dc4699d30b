"""Decide: takes in answers and shortlists, and buys labels.

`stage` says when a stream has its turn. In a turn, `intake` takes in what Score has found, `answers` expires what is
overdue, and `purchases` pays for what the `decider` picks by the round's `plan`. Answers are applied as they come.
"""
