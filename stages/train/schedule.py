"""When a fit is due, and what it changes in a stream's counts."""

import numpy as np

from ...labeling.accuracy import accuracy_fell
from ...learning.models.model import Model
from ...learning.train import Fit
from ...schemas.arrays import no_indices
from ...schemas.settings import StreamSettings
from ...schemas.stats import StreamStats

_FEWEST_UNFITTED = 10
_UNFITTED_SHARE = 0.1
"""A fit's cost grows with the labels held, so its share of the time stays the same."""


def fit_is_due(stats: StreamStats, settings: StreamSettings, now: float, *, hurry: bool = False) -> bool:
    if stats.unfitted_since is None:
        return False
    enough = stats.unfitted >= max(_FEWEST_UNFITTED, _UNFITTED_SHARE * stats.human_labels)
    return hurry or enough or now - stats.unfitted_since >= settings.refit_after


def note_fit(stats: StreamStats, previous: Model, result: Fit) -> int | None:
    """Bring the stream's counts up to date. Returns when a class changed its meaning, if this fit found that."""
    model = result.model
    stats.final_widths = {task: each.width for task, each in model.tasks.items()}
    stats.human_labels = len(np.unique(np.concatenate([no_indices(), *(s.keys for s in result.state.human.values())])))
    stats.pseudo_labels = sum(map(len, result.state.pseudo.values()))
    stats.pseudo_labels_checked += result.checked
    stats.pseudo_labels_right += result.right

    pairs = [(previous.tasks[task], each) for task, each in model.tasks.items() if task in previous.tasks]
    changed = [new for old, new in pairs if new.drift.changes > old.drift.changes]
    grown = len(pairs) < len(model.tasks) or any(len(new.classes) > len(old.classes) for old, new in pairs)
    fell = accuracy_fell(stats)
    stats.drifts += len(changed)
    stats.drifting = fell or bool(changed) or any(new.drift.suspicious for _, new in pairs)
    if fell or changed or grown:
        stats.surprised_at = stats.statuses["answered"]
    return max((int(each.drift.changed_at.max()) for each in changed), default=None)
