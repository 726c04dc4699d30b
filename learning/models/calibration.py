"""How sure a prediction may be, and how much the beliefs count in it, by how each choice did on new labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...schemas.arrays import Doubles, Floats, Indices, Mask
from ..data.marks import Targets
from ..data.storage import stored
from ..graph.context import View
from .ensemble import WRONG_LABEL_FLOOR
from .label_kinds import OneClass, kind_of

_POWERS = np.geomspace(0.25, 4, 17, dtype=np.float32)
"""Inverse temperatures."""
_BELIEF_SHARES = np.linspace(0, 1, 5, dtype=np.float32)
_LISTENING = np.array([0, 0.5, 1], np.float32)
"""Of the beliefs' share, by view. It is judged on rows with both sides, and messages from one side only lag."""
_HALF_LIFE = 200
"""In labels, since the model that the evidence is about keeps changing."""
_SHARE_PRIOR = 2
_POWER_PRIOR = 6
"""In nats: what it costs to move the beliefs' share by 1, and the power by a factor of e."""
_LEAST_PICK_WEIGHT = 0.1
"""Picks crowd at small margins, where few of the stream's rows lie. A pick counts as this plus its margin."""


@stored("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """The odds that serve are those of a mix of classifier and beliefs, raised to a power that depends on the view.

    The evidence is the log-likelihood of labels that were predicted before they were learnt, for each share of the
    beliefs and each power. Counting the right answers would not do: on a picked row the classifier is at its worst.
    """

    first_share: float
    share_evidence: Doubles
    power_evidence: Doubles

    @classmethod
    def blank(cls, first_share: float) -> Self:
        shape = len(_BELIEF_SHARES), len(_POWERS)
        return cls(first_share, np.zeros(shape), np.zeros((len(View), *shape)))

    @property
    def tested(self) -> bool:
        return bool(self.share_evidence.any())

    @cached_property
    def chosen(self) -> tuple[float, Floats]:
        """The beliefs' share, and the power of each view."""
        share_costs, power_costs = np.square(_BELIEF_SHARES - self.first_share), np.square(np.log(_POWERS))
        best = (self.share_evidence - _SHARE_PRIOR * (share_costs[:, None] + power_costs)).max(axis=1).argmax()
        powers = _POWERS[(self.power_evidence[:, best] - _POWER_PRIOR * power_costs).argmax(axis=1)]
        return float(_BELIEF_SHARES[best]), powers

    def served(self, kind: OneClass, priors: Floats, beliefs: Floats | None, views: Indices, apart: Floats) -> Floats:
        """Rows that stand `apart` do not listen to their neighbours."""
        share, powers = self.chosen
        if beliefs is not None and share:
            priors = priors + (share * _LISTENING[views] * (1 - apart))[:, None] * np.nan_to_num(
                beliefs - priors, copy=False
            )
        logits = np.log(kind.odds(priors))
        logits *= (apart * powers[View.ALONE] + (1 - apart) * powers[views])[:, None]
        return kind.of_logits(logits)

    def after(self, by_view: Sequence[Floats], messages: Floats, labels: Targets, picked: Mask) -> Self:
        """With more labels. `messages` are the logarithms of what the beliefs multiplied each class's odds by."""
        kind, kept = kind_of(labels), 0.5 ** (len(labels) / _HALF_LIFE)
        shares, powers = kept * self.share_evidence, kept * self.power_evidence
        weights = np.where(picked, _LEAST_PICK_WEIGHT + kind.margin(by_view[View.WHOLE]), 1)
        for view, priors in enumerate(by_view):
            beliefs = kind.of_logits(np.log(kind.odds(priors)) + messages)
            # The messages may have come from later rows, which the narrower views must not see.
            each = _BELIEF_SHARES if view == View.WHOLE and messages.any() else _BELIEF_SHARES[:1]
            found = np.array([_likelihoods(priors + share * (beliefs - priors), labels) for share in each])
            powers[view] += found.mean(axis=1) @ weights
            shares += found[:, 0].sum(axis=2) if view == View.WHOLE else 0
        return replace(self, share_evidence=shares, power_evidence=powers)


def _likelihoods(probabilities: Floats, labels: Targets) -> Floats:
    """(2, powers, rows) logarithms: of the label, and of the prediction being right or wrong as it was.

    The first alone leaves a model of many classes too sure, and the second alone leaves it too unsure.
    """
    kind, tiled = kind_of(labels), np.concatenate([labels] * len(_POWERS))
    served = kind.of_logits((_POWERS[:, None, None] * np.log(kind.odds(probabilities))).reshape(len(tiled), -1))
    confidence = kind.confidence(served)
    both = kind.chance(served, tiled), np.where(kind.is_right(served, tiled), confidence, 1 - confidence)
    return np.asarray(np.log(np.reshape(both, (2, len(_POWERS), -1)) + WRONG_LABEL_FLOOR), np.float32)
