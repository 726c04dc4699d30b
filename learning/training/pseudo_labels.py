"""The weak teacher: confident beliefs become pseudo-labels, for as long as answers show that they help."""

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.tasks import TaskKey
from ..data.marks import Targets
from ..graph.graph import UNLABELLED
from ..models.label_kinds import kind_of
from ..models.scores import Scores

PSEUDO_WEIGHT = 0.5
"""Under a person's label, which can then overrule it."""
GATE = 5
"""The gain above which pseudo-labels are made: odds of about 150 to 1 that beliefs beat the classifier."""
_LEAD = 0.2
"""A belief no further ahead of the classifier than this teaches it nothing."""
_MEMORY = 0.9
"""The evidence covers about the last ten fits, as the classifier catches up with the beliefs."""


def pseudo_labels(scores: Scores, task: TaskKey, confidence: float) -> tuple[Indices, Targets]:
    """Return the places and labels of the unlabelled rows whose belief is sure, and well ahead of the classifier.

    Rows that the classifier already knows would teach it nothing but its own mistakes.
    """
    beliefs, kind = scores.beliefs[task], scores.model.tasks[task].kind
    best = kind.decide(beliefs)
    belief = kind.chance(beliefs, best)
    unlabelled = scores.graph.labels[scores.graph.rows.members[task]] == UNLABELLED
    sure = (belief > confidence) & (belief > kind.chance(scores.probabilities[task], best) + _LEAD)
    places = np.flatnonzero(unlabelled & sure)
    return places, best[places]


def teacher_gain(gain: float, priors: Floats, beliefs: Floats, labels: Targets) -> float:
    """Return the evidence that beliefs beat the classifier, in nats, after these further labels.

    It is G ← 0.9·G + Σ ln(b_y / p_y), over rows whose label came after the prediction.
    """
    chance = kind_of(labels).chance
    return _MEMORY * gain + float(np.log((chance(beliefs, labels) + 1e-3) / (chance(priors, labels) + 1e-3)).sum())
