"""Measures the samples that have come since the last pick, by the pool's random sample of them."""

import numpy as np

from ...labeling.audit_pace import watching
from ...labeling.stats.audits import Levels
from ...learning.models.scores import Scores
from ...learning.selection.candidates import Candidates
from ..work import StreamWork

_LATEST_SAMPLES = 1_000


def note_levels(work: StreamWork, candidates: Candidates, scores: Scores) -> None:
    """Tell the stream's watch of its new samples, and what a new version makes of the latest ones."""
    stats, last = work.stats, work.stats.picking.last_pick
    weights = np.where(candidates.draws < candidates.odds, 1 / candidates.odds.clip(1e-9), 0)
    doubt = np.full(len(candidates), np.nan)
    for task, probabilities in scores.probabilities.items():
        doubt[candidates.rows.members[task]] = 1 - scores.model.tasks[task].kind.confidence(probabilities)
    weights[np.isnan(doubt)] = 0
    latest = weights * (candidates.seen_at >= stats.intake.samples - _LATEST_SAMPLES)
    if scores.model.version != last.version and latest.any():
        stats.intake = stats.intake.unknown_share_measured(float(np.average(scores.unknown, weights=latest)))
    has_arrived = candidates.seen_at >= last.samples
    if (new := weights * has_arrived).any():
        is_of_new_source = ~np.isin(candidates.rows.sources, candidates.rows.sources[~has_arrived])
        columns = np.nan_to_num([doubt, scores.novelty, scores.unknown, is_of_new_source])
        levels = Levels(*np.average(columns, axis=1, weights=new).tolist())
        stats.watch = watching(stats, work.settings, levels, stats.intake.samples - last.samples)
