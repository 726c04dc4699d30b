"""Which samples to buy labels for, and how many.

Score passes `candidates` to Decide, which keeps them in a `candidate_pool`. Each round, `duplicates` and `skips` rule
some out, and `select` picks among the rest with one of the `strategies`. `rare`, `floods` and `extremes` serve the
strategy `auto`.

`CandidatePool` is all that a stream keeps. A strategy's `Pool` is the part of it that one round offers, with scores.
"""
