"""When a fit is due."""

from ...labeling.stats import StreamStats
from ...schemas.settings import StreamSettings

_FEWEST_UNFITTED = 10
_UNFITTED_SHARE = 0.1
"""A fit's cost grows with the labels held, so its share of the time stays the same."""


def fit_is_due(
    stats: StreamStats, settings: StreamSettings, now: float, *, hurry: bool = False, more_coming: bool = True
) -> bool:
    """Return whether enough labels are unfitted, or have waited long enough. In a `hurry`, one is enough.

    While there may be `more_coming`, published labels wait until they double those of the last fit. A version for each
    batch of a large file would prune all those from before it.
    """
    backlog = stats.backlog
    if backlog.urgent or backlog.since is None:
        return bool(backlog.urgent)
    only_published = more_coming and backlog.published == backlog.unfitted
    wanted = stats.fitted_labels if only_published else _UNFITTED_SHARE * stats.training.human_labels
    return hurry or backlog.unfitted >= max(_FEWEST_UNFITTED, wanted) or now - backlog.since >= settings.refit_after
