"""Journals a change and applies it. A restored ledger applies the same edit again."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, assert_never

from ...schemas.edits import (
    Backfill,
    Change,
    ClassChange,
    Edit,
    Erasure,
    Holdout,
    Import,
    Pause,
    PeriodImport,
    Promotion,
    Removal,
    Retraction,
    Rollback,
)
from ...schemas.errors import EditsMissing
from ..decide.intake import take_shortlists
from ..work import StreamWork
from . import classes, controls, erasure, holdout, imports, periods, removal, retraction

_Result = TypeVar("_Result")
Proposal = Callable[[StreamWork], tuple[Sequence[Change], _Result]]
"""Checks what a user asks for. It gives the changes that this comes to, and what to tell them."""


def make_edit(work: StreamWork, propose: Proposal[_Result]) -> _Result:
    """Check a proposal, journal and apply each of its changes, and return what it has to tell the user."""
    _prepare(work)
    changes, result = propose(work)
    for change in changes:
        _apply(work, Edit(id=uuid.uuid4().hex, stream=work.name, number=0, at=work.now, change=change), sent=False)
    return result


def recover_edits(work: StreamWork, edits: Iterable[Edit], *, may_skip: bool = False) -> int:
    """Apply the edits that the ledger lacks, and return how many. A gap raises EditsMissing, unless it `may_skip`.

    All apply at once. Each is about the records below its offsets, and knows those when they are read again.
    """
    count = 0
    for edit in edits:
        if not work.journal.has(edit):
            missing = edit.number - work.stats.controls.edition - 1
            if missing > 0 and not may_skip:
                raise EditsMissing(f"{missing:,} of the edits of the stream {work.name!r}")
            _prepare(work)
            _apply(work, edit, sent=True)
            count += 1
    return count


def _prepare(work: StreamWork) -> None:
    """Stop Score, and take in all that it has committed, so that no row slips past an edit."""
    work.shards.lock()
    take_shortlists(work)


def _apply(work: StreamWork, edit: Edit, *, sent: bool) -> None:
    """Give an edit its number, journal it and make its change. One that was `sent` is on the edits topic already."""
    edit = edit.model_copy(update={"number": max(edit.number, work.stats.controls.edition + 1)})
    work.journal.add(edit, sent=sent)
    work.stats.controls = work.stats.controls.edited(edit.number)
    match change := edit.change:
        case ClassChange():
            classes.apply(work, edit, change)
        case Import():
            imports.apply(work, edit, change)
        case PeriodImport():
            periods.apply(work, edit, change)
        case Holdout():
            holdout.apply(work, edit, change)
        case Retraction():
            retraction.apply(work, edit, change)
        case Erasure():
            erasure.apply(work, edit, change)
        case Removal():
            removal.apply(work, change)
        case Pause():
            work.stats.controls = work.stats.controls.with_pause(change.paused)
        case Rollback():
            controls.apply_rollback(work, change)
        case Promotion():
            controls.apply_promotion(work, change)
        case Backfill():
            controls.apply_backfill(work)
        case _:
            assert_never(change)
