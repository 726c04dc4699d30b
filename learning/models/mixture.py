"""The second link: the members' probabilities, mixed by how each did on labels that it was not fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...schemas.arrays import Doubles, Floats, Indices
from ..data.storage import stored
from ..graph.context import Blocks, rows_of
from .members import Inputs, MemberModel
from .probability import over_all_classes

WRONG_LABEL_FLOOR = 0.02
"""Added to each likelihood, so that one wrong label cannot rule a member out."""
_PRIOR_LABELS = 0.5
"""Each member starts as if it had explained this many labels, so that a few do not decide the mixture."""
_MOST_SERVING = 3
"""More did worse on sets that were left out of tuning, and every row is scored by each."""
_LEAST_SHARE = 0.08
_WORTH_COMPUTING = 0.01
"""Members with less of a share, or of a gain in nats a label, change hardly any prediction."""
_FEWEST_TO_PRUNE = 200
"""With fewer held-out answers, a member may only seem to add nothing."""

Shares = dict[str, float]
"""By member. They add up to 1."""


@stored("fitted-member")
@dataclass(frozen=True, eq=False)
class FittedMember:
    """A member's fitted `model`, with the `inputs` that it reads."""

    inputs: Inputs
    model: MemberModel

    def probabilities(self, encoded: Blocks) -> Floats:
        """Return (rows, present classes) probabilities from the encoder's blocks."""
        return self.model.probabilities(self.inputs.of(encoded))


@stored("mixture")
@dataclass(frozen=True, eq=False)
class Mixture:
    """Holds the `members` that serve, and their `shares` in each view.

    The members know only the classes that were `present` among their examples, out of `class_count`.
    """

    class_count: int
    present: Indices
    members: dict[str, FittedMember]
    shares: list[Shares]

    def probabilities(self, encoded: Blocks, view_shares: Floats) -> Floats:
        """Return (rows, classes) probabilities, given the (views, rows) share that each view has in each row."""
        count = view_shares.shape[1]
        total = np.zeros((count, len(self.present)), np.float32)
        for name, member in self.members.items():
            shares = np.array([by_member.get(name, 0) for by_member in self.shares], np.float32) @ view_shares
            rows = np.flatnonzero(shares)
            # Taking most of the rows out would cost more than predicting them all.
            if 2 * len(rows) > count:
                total += shares[:, None] * member.probabilities(encoded)
            elif len(rows):
                total[rows] += shares[rows, None] * member.probabilities(rows_of(encoded, rows))
        return over_all_classes(total, self.present, self.class_count)


def choose_shares(likelihoods: Mapping[str, Floats], weights: Floats) -> Shares:
    """Return the likeliest mixture, given the probability that each member gave to each held-out label.

    Members come cheapest first. Once there is evidence enough, each is dropped that the others can do without.
    """
    names, table = list(likelihoods), np.array(list(likelihoods.values())) + WRONG_LABEL_FLOOR
    shares, fit = mixture_shares(table, weights, np.full(len(names), 1 / len(names)))
    if weights.sum() >= _FEWEST_TO_PRUNE:
        for place in reversed(range(len(names))):
            rest = shares * (np.arange(len(names)) != place)
            if rest.any():
                without, fit_without = mixture_shares(table, weights, rest)
                if fit - fit_without < _WORTH_COMPUTING:
                    shares = without
    # Without evidence the shares are equal, and all members serve.
    least = max(_LEAST_SHARE, np.sort(shares)[-_MOST_SERVING:][0])
    shares[shares < min(least, shares.max())] = 0
    return {name: float(share / shares.sum()) for name, share in zip(names, shares, strict=True) if share}


def mixture_shares(likelihoods: Floats, weights: Floats, shares: Doubles) -> tuple[Doubles, float]:
    """Improve (members,) shares by EM, where a zero stays zero. Return them with their mean log-likelihood."""
    for _ in range(30):
        shares = shares * (likelihoods @ (weights / (shares @ likelihoods))) + _PRIOR_LABELS * (shares > 0)
        shares /= shares.sum()
    return shares, float(weights @ np.log(shares @ likelihoods) / max(weights.sum(), 1e-9))
