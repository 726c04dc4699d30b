"""The link that says how sure a prediction may be, by how the mixture did on labels that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ...schemas.arrays import Doubles, Floats, Mask
from ..data.marks import Targets
from ..data.storage import stored
from ..graph.context import Blocks, View, apart_of, views_of
from .label_kinds import OneClass, kind_of
from .mixture import WRONG_LABEL_FLOOR

_POWERS = np.geomspace(0.25, 4, 17, dtype=np.float32)
"""The inverse temperatures that are tried."""
_HALF_LIFE = 200
"""In labels, since the model that the evidence is about keeps changing."""
_POWER_PRIOR = 6
"""In nats: what it costs to move the power by a factor of e."""
_LEAST_PICK_WEIGHT = 0.1
"""Picks crowd at small margins, where few of the stream's rows lie. A pick counts as this plus its margin."""


@stored("temperature")
@dataclass(frozen=True, eq=False)
class Calibration:
    """Raises the odds to the power, one for each view, that best explains labels which the model had not learnt.

    `evidence` is their (views, powers) log-likelihood. Counting the right answers would not do: on a picked row the
    model is at its worst.
    """

    powers: Floats = field(default_factory=lambda: np.ones(len(View), np.float32))
    evidence: Doubles = field(default_factory=lambda: np.zeros((len(View), len(_POWERS))))

    @property
    def is_tested(self) -> bool:
        """Whether any label has given evidence yet."""
        return bool(self.evidence.any())

    def after(self, by_view: Sequence[Floats], targets: Targets, weights: Floats, is_picked: Mask) -> Self:
        """Return it with the evidence of more labels, given each view's probabilities for them."""
        kind = kind_of(targets)
        counts = weights * np.where(is_picked, _LEAST_PICK_WEIGHT + kind.margin(by_view[View.WHOLE]), 1)
        new_evidence = [
            [_log_likelihoods(kind, probabilities, targets, power) @ counts for power in _POWERS]
            for probabilities in by_view
        ]
        evidence = 0.5 ** (weights.sum() / _HALF_LIFE) * self.evidence + np.array(new_evidence)
        return type(self)(_POWERS[(evidence - _POWER_PRIOR * np.square(np.log(_POWERS))).argmax(axis=1)], evidence)

    def calibrated(self, kind: OneClass, blocks: Blocks, probabilities: Floats) -> Floats:
        """Return the probabilities with their odds raised to the power of each row's view."""
        apart = apart_of(blocks)
        powers = apart * self.powers[View.ALONE] + (1 - apart) * self.powers[views_of(blocks)]
        return kind.of_logits(np.log(kind.odds(probabilities)) * powers[:, None])


def _log_likelihoods(kind: OneClass, probabilities: Floats, targets: Targets, power: float) -> Floats:
    """Return, for each row, the mean of two: that of its label, and that of its prediction being right or wrong.

    The first alone leaves a model of many classes too sure, and the second alone leaves it too unsure.
    """
    served = kind.of_logits(np.log(kind.odds(probabilities)) * np.float32(power))
    confidence = kind.confidence(served)
    both = kind.chance(served, targets), np.where(kind.is_right(served, targets), confidence, 1 - confidence)
    return np.asarray(np.log(np.array(both) + WRONG_LABEL_FLOOR).mean(axis=0), np.float32)
