"""Rolling back, promoting and backfilling."""

import logging

from ...schemas.edits import Promotion, Rollback
from ...schemas.errors import LabelsieveError
from ..train.versions import serve_again
from ..work import StreamWork

_log = logging.getLogger(__name__)


def roll_back(work: StreamWork, version: int | None) -> tuple[list[Rollback], int]:
    """Propose a rollback to a version, by default the one that served before today's weights were fitted."""
    if version is None and (serving := work.stats.controls.serving):
        version = work.versions.note(work.versions.note(serving).get("weights_of", serving))["parent"]
    if not version:
        raise LabelsieveError(f"the stream {work.name!r} has no earlier version to go back to")
    work.versions.get(version)
    return [Rollback(version=version)], version


def resume(work: StreamWork) -> tuple[list[Rollback], bool]:
    """Propose to end a rollback, and return with that whether there is one."""
    return ([Rollback(version=None)], True) if work.stats.controls.pinned else ([], False)


def apply_rollback(work: StreamWork, change: Rollback) -> None:
    """Serve a version's weights and stop fitting, or end that if the change names no version."""
    stats = work.stats
    if change.version is None:
        was_pinned = stats.controls.pinned
        stats.controls = stats.controls.rollback_ended()
        # The newest version is the one that was rolled back, so it serves again only if there is nothing to learn.
        if stats.backlog.unfitted or stats.backlog.urgent:
            work.fit_soon()
        elif was_pinned and not stats.review.kept_back:
            serve_again(work, stats.training.model_version)
    elif kept := [number for number in work.versions.kept() if number <= change.version]:
        # A restored ledger lacks the weights that were fitted since its backup.
        serve_again(work, kept[-1])
        stats.controls = stats.controls.rolled_back(work.versions.note(kept[-1]).get("weights_of", kept[-1]))
    else:
        _log.warning("stream %r: the rollback to version %d ends, as its weights are lost", work.name, change.version)


def promote(work: StreamWork, version: int) -> tuple[list[Promotion], bool]:
    """Propose that a version serves, and return with that whether anything changes."""
    work.versions.get(version)
    serves = version == work.stats.controls.serving and not work.stats.controls.pinned
    return [] if serves else [Promotion(version=version)], not serves


def apply_promotion(work: StreamWork, change: Promotion) -> None:
    """Serve a version's weights. If it is the one that was kept back, the audits take its predictions."""
    stats = work.stats
    stats.controls = stats.controls.rollback_ended()
    stats.review = stats.review.promoted()
    if change.version not in work.versions.kept():
        # A restored ledger lacks its weights, and fits their like again.
        work.note_removal(must_serve=True)
        return
    serve_again(work, change.version)
    if change.version == stats.training.model_version:
        promoted = {"version": stats.controls.serving, "labels": stats.fitted_labels, "rival": None}
        stats.audits = {
            key: audit if audit.rival is None else audit._replace(predicted=audit.rival, **promoted)  # type: ignore[arg-type]
            for key, audit in stats.audits.items()
        }


def apply_backfill(work: StreamWork) -> None:
    """Have all samples that their topic still holds predicted again, under the highest version number."""
    if 0 < (serving := work.stats.controls.serving) < work.versions.last_number():
        serve_again(work, serving)
    work.read_samples_again("backfill")
