"""Finds an annotator whose labels a model of everyone else's explains only if they mean something else."""

from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Floats, Indices
from ..models.probability import softmax
from ..models.softmax_fit import fit_softmax

_FEWEST_LABELS = 15
_MOST_JUDGED = 8
_INVERSE_PENALTY = 50
_SLIPS = 0.15
"""The share of an honest annotator's labels that may be anything, since picks are the hardest samples."""
_CARELESS = 0.7
"""The share of a careless annotator's labels that are random."""
_CONVINCING = 6
"""In nats, after allowing for the number of explanations that were tried."""


class Contradiction(NamedTuple):
    """An annotator gives one class where the others' model `expected` another, or is careless if both are None."""

    annotator: int
    given: int | None
    expected: int | None
    evidence: float


def contradiction(scaled: Floats, labels: Indices, annotators: Indices) -> Contradiction | None:
    """Return the annotator who most clearly contradicts the others, if any does.

    Rows come oldest first, and annotators are numbered. Of just two who disagree, the later one is named.
    """
    numbers, counts = np.unique(annotators, return_counts=True)
    busiest = numbers[np.argsort(-counts)][:_MOST_JUDGED]
    judged = [number for number in busiest if (annotators == number).sum() >= _FEWEST_LABELS]
    verdicts = [_judged(scaled, labels, annotators, number) for number in judged]
    suspects = [verdict for verdict in verdicts if verdict]
    if len(judged) == len(suspects) == 2:
        return max(suspects, key=lambda suspect: np.flatnonzero(annotators == suspect.annotator).mean())
    return max(suspects, key=lambda suspect: suspect.evidence, default=None)


def _judged(scaled: Floats, labels: Indices, annotators: Indices, number: int) -> Contradiction | None:
    """Return how one annotator contradicts a model of the others' labels, or None without convincing evidence."""
    others = annotators != number
    counts = np.bincount(labels[others], minlength=labels.max() + 1)
    # A class that the others have hardly met says nothing against whoever met it.
    known = np.flatnonzero(counts >= _FEWEST_LABELS // 3)
    taught, tested = (rows & np.isin(labels, known) for rows in (others, ~others))
    if len(known) < 2 or taught.sum() < _FEWEST_LABELS or not tested.any():
        return None
    start, weights = np.zeros((len(known), scaled.shape[1] + 1), np.float32), np.ones(taught.sum(), np.float32)
    fitted = fit_softmax(scaled[taught], np.searchsorted(known, labels[taught]), weights, _INVERSE_PENALTY, start)
    beliefs = softmax(scaled[tested] @ fitted[:, :-1].T + fitted[:, -1], axis=1)
    answers = np.searchsorted(known, labels[tested])
    belief, slip = (1 - _SLIPS) * beliefs[np.arange(len(answers)), answers], _SLIPS / len(known)

    # By given and expected class: how much likelier the labels are if the one is said in place of the other.
    membership = (answers == np.arange(len(known))[:, None]).astype(np.float32)
    if_honest = belief + slip
    evidence = membership @ np.log1p((1 - _SLIPS) * beliefs / if_honest[:, None]) + membership @ np.log(
        slip / if_honest
    )
    np.fill_diagonal(evidence, -np.inf)
    said, expected = np.unravel_index(evidence.argmax(), evidence.shape)
    confused = float(evidence[said, expected] - np.log(evidence.size))
    careless = float(np.log(((1 - _CARELESS) * belief / (1 - _SLIPS) + _CARELESS / len(known)) / if_honest).sum())
    if confused >= _CONVINCING:
        return Contradiction(number, int(known[said]), int(known[expected]), confused)
    return Contradiction(number, None, None, careless) if careless >= 2 * _CONVINCING else None
