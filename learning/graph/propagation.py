"""Loopy belief propagation over the rows of one or several tasks (Paul et al., section 3).

`Scores` runs it on the classifier's probabilities, which gives the beliefs.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...schemas.arrays import Floats, Indices
from ..models.probability import TINY, row_sums
from .graph import IN_TIME, Relation

Ends = tuple[Indices, Indices]
"""The places at the start and at the end of a relation's edges."""


@dataclass(frozen=True, eq=False)
class Inference:
    """Beliefs by task, and the messages along each relation's edges, forward and back."""

    beliefs: dict[str, Floats]
    edges: dict[Relation, Ends]
    potentials: Mapping[Relation, Floats]
    messages: dict[Relation, tuple[Floats, Floats]]

    def mutual_information(self, relation: Relation) -> Floats:
        """Return bits shared by the ends of each edge, without building the (edges, classes, classes) joint."""
        (_, start_task, end_task), (start, end) = relation, self.edges[relation]
        forward, back = self.messages[relation]
        potential = self.potentials[relation]
        at_start, at_end = self.beliefs[start_task][start] / back, self.beliefs[end_task][end] / forward
        to_start, to_end = at_end @ potential.T, at_start @ potential
        total = row_sums(at_start * to_start)
        expected = (
            row_sums((at_start @ (potential * np.log2(potential))) * at_end)
            - row_sums(at_start * to_start * np.log2(to_start))
            - row_sums(at_end * to_end * np.log2(to_end))
        )
        return np.maximum(expected / total + np.log2(total), 0)


def propagate(
    priors: Mapping[str, Floats],
    edges: Mapping[Relation, Ends],
    potentials: Mapping[Relation, Floats],
    *,
    iterations: int = 30,
    damping: float = 0.3,
    tolerance: float = 2e-3,
    live: bool = False,
) -> Inference:
    """Return the beliefs, by parallel sum-product updates until the messages change by less than `tolerance`.

    `priors` are (rows, classes) by task, and potentials are positive. `damping` is the share of an old message that
    is kept. With `live`, no message goes back in time.
    """
    edges = {
        relation: ends for relation, ends in edges.items() if relation in potentials and {*relation[1:]} <= {*priors}
    }
    beliefs = dict(priors)
    if not edges:
        return Inference(beliefs, edges, potentials, {})
    passing = _MessagePassing(priors, edges, potentials, live=live)
    for turn in range(iterations):
        new_beliefs, change = passing.update(beliefs, damping if turn else 0)
        beliefs |= new_beliefs
        if change < tolerance:
            break
    return Inference(beliefs, edges, potentials, passing.messages)


class _MessagePassing:
    """Holds each relation's (edges, classes) messages, forward and back. They start uniform."""

    def __init__(
        self,
        priors: Mapping[str, Floats],
        edges: Mapping[Relation, Ends],
        potentials: Mapping[Relation, Floats],
        *,
        live: bool,
    ) -> None:
        self._edges, self._potentials, self._live = edges, potentials, live
        # Products are taken as sums of logarithms, so a row with thousands of edges does not underflow.
        self._log_priors = {
            task: np.where(priors[task] > 0, np.log(priors[task] + TINY), -np.inf)
            for task in {task for relation in edges for task in relation[1:]}
        }
        self.messages: dict[Relation, tuple[Floats, Floats]] = {}
        self._sums: dict[Relation, tuple[sparse.csc_array, sparse.csc_array]] = {}
        for relation, (start, end) in edges.items():
            _, start_task, end_task = relation
            self.messages[relation] = _uniform(len(end), priors[end_task]), _uniform(len(start), priors[start_task])
            self._sums[relation] = _gathering(end, len(priors[end_task])), _gathering(start, len(priors[start_task]))

    def update(self, beliefs: Mapping[str, Floats], damping: float) -> tuple[dict[str, Floats], float]:
        """Send every message once. Return the linked tasks' new beliefs, and the largest change in any relation."""
        totals = {task: log_prior.copy() for task, log_prior in self._log_priors.items()}
        change = 0.0
        for relation, (start, end) in self._edges.items():
            kind, start_task, end_task = relation
            forward, back = self.messages[relation]
            potential = self._potentials[relation]
            new_forward = _send(beliefs[start_task], start, back, potential)
            is_one_way = self._live and kind in IN_TIME
            new_back = back.copy() if is_one_way else _send(beliefs[end_task], end, forward, potential.T)
            change = max(change, _blend(forward, new_forward, damping), _blend(back, new_back, damping))
            sum_at_ends, sum_at_starts = self._sums[relation]
            totals[end_task] += sum_at_ends @ np.log(forward)
            totals[start_task] += sum_at_starts @ np.log(back)
        return {task: _normalised(total) for task, total in totals.items()}, change


def _uniform(count: int, prior: Floats) -> Floats:
    return np.full((count, prior.shape[1]), 1 / prior.shape[1], np.float32)


def _gathering(targets: Indices, rows: int) -> sparse.csc_array:
    """Return the (rows, edges) matrix that sums the messages which reach each row."""
    return sparse.csc_array(
        (np.ones(len(targets), np.float32), targets, np.arange(len(targets) + 1)), (rows, len(targets))
    )


def _send(beliefs: Floats, senders: Indices, received: Floats, potential: Floats) -> Floats:
    """Return each edge's message: its sender's belief, less what it `received` there, through the potential."""
    cavity = beliefs.take(senders, axis=0)
    cavity /= received
    message = cavity @ potential
    message *= np.reciprocal(row_sums(message))[:, None]
    return message


def _blend(message: Floats, new: Floats, damping: float) -> float:
    """Move `message` towards `new` in place, and return the root mean square length of the steps."""
    new -= message
    new *= np.float32(1 - damping)
    message += new
    np.maximum(message, np.float32(1e-12), out=message)
    return float(np.sqrt(np.vdot(new, new) / max(len(new), 1)))


def _normalised(log_beliefs: Floats) -> Floats:
    log_beliefs -= np.ascontiguousarray(log_beliefs.T).max(axis=0)[:, None]
    beliefs = np.exp(np.maximum(log_beliefs, np.float32(-60), out=log_beliefs), out=log_beliefs)
    beliefs /= row_sums(beliefs)[:, None]
    return beliefs
