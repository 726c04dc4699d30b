"""Takes back into a ledger that was restored from a backup what the job bought and fitted since."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..labeling.classes import Naming
from ..labeling.history import Sample
from ..labeling.requests import TIE_BREAK, Request, TieBreak, cancel
from ..learning.selection.candidate_pool import Status
from ..learning.selection.select import INFORMATIVE
from ..schemas.clock import seconds_of
from ..schemas.errors import BadRecord
from ..schemas.identity import text_key
from ..schemas.label_sets import label_text
from ..schemas.records import LabelRequest, VersionNote
from .decide.intake import take_shortlists
from .decide.purchases import open_requests
from .edits.remembered import remembered
from .label_update import LabelUpdate
from .work import StreamWork


def recover_versions(work: StreamWork, notes: Sequence[VersionNote]) -> int:
    """Add the versions that their topic has and the ledger lacks, and return how many.

    Their weights are lost, but their numbers are never used again.
    """
    last = work.versions.last_number()
    missing = {note["version"]: note for note in notes if note["version"] > last}
    for note in missing.values():
        work.versions.add(note, None)
    if missing:
        work.fit_soon()
    return len(missing)


def recover_requests(work: StreamWork, messages: Sequence[LabelRequest]) -> int:
    """Add the requests that their topic has and the ledger lacks, and return how many.

    Their answers count at once, and are fitted when the features come.
    """
    take_shortlists(work)
    update = LabelUpdate(work, [text_key(message["sample_id"]) for message in messages])
    missing = {message["request_id"]: message for message in messages if _is_missing(update, message)}
    if not missing:
        return 0
    already_stored = set(update.samples)
    gone = {text_key(message["sample_id"]) for message in missing.values() if work.journal.rules().is_gone(message)}
    requests = [
        _restore(work, update, message, is_gone=text_key(message["sample_id"]) in gone) for message in missing.values()
    ]
    requests = _with_implied(requests, update, work.settings.votes)
    open_requests(work, update, requests, recovered=True)
    _cancel_gone(update, gone, already_stored)
    _await_answers(work, update, requests, gone)
    return len(requests)


def _restore(work: StreamWork, update: LabelUpdate, message: LabelRequest, *, is_gone: bool) -> Request:
    """Add a message's sample to the update, and return its request. Of one that `is_gone`, only the id is kept."""
    sample_id = message["sample_id"]
    sample = update.add(Sample(text_key(sample_id), sample_id, message["task"], work.stats.intake.samples))
    if not is_gone:
        sample.source, sample.time = message["source"], message["time"]
        sample.uri, sample.text = message["uri"], message["text"]
        stretch = message.get("stretch")
        if stretch and stretch["window_end"] != sample.time:
            sample.end_time = stretch["window_end"]
    return _request(work, message, with_classes=not is_gone)


def _with_implied(requests: list[Request], update: LabelUpdate, votes: int) -> list[Request]:
    """Return the requests, tie-breaks last, with a first request for each tie-break that lacks one.

    A tie-break has another id, so its partition may be read before that of the first request.
    """
    with_first = {*update.requests, *(request.key for request in requests if request.reason != TIE_BREAK)}
    implied = [
        replace(request, reason=INFORMATIVE, votes_wanted=votes)
        for request in requests
        if request.key not in with_first
    ]
    return sorted([*implied, *requests], key=lambda request: request.reason == TIE_BREAK)


def _cancel_gone(update: LabelUpdate, gone: set[int], already_stored: set[int]) -> None:
    for key in gone:
        # A sample that is already stored came after the removal, and only shares the id.
        if key not in already_stored:
            update.delete(key)
        if key in update.requests:
            cancel(update.requests[key])


def _await_answers(work: StreamWork, update: LabelUpdate, requests: list[Request], gone: set[int]) -> None:
    """Save the requests with the features that are at hand, and take their samples out of the free candidates."""
    keys = np.array([request.key for request in requests if request.key not in gone], np.int64)
    for candidates in remembered(work, keys):
        update.add_features(candidates)
    update.save()
    work.candidates.pool.mark(keys, Status.ASKED)
    work.count_candidates()
    work.expect_features()
    work.stats.purchases = work.stats.purchases.recovered(sum(request.reason != TIE_BREAK for request in requests))


def _is_missing(update: LabelUpdate, message: LabelRequest) -> bool:
    request = update.requests.get(text_key(message["sample_id"]))
    return request is None or (message["reason"] == TIE_BREAK and request.tie_break != TieBreak.BOUGHT)


def _request(work: StreamWork, message: LabelRequest, *, with_classes: bool) -> Request:
    """Return the request that a message was written from."""
    request = Request(
        key=text_key(message["sample_id"]),
        sample_id=message["sample_id"],
        task=message["task"],
        reason=message["reason"],
        requested_at=seconds_of(message["requested_at"]),
        due_at=seconds_of(message["due_at"]),
        votes_wanted=message["votes"],
        # Requests of format 2 carry no price.
        price=message.get("price") if "class_version" in message else work.settings.price,
        edition=message.get("class_version", 0),
        batch=message["batch"],
        confidence=message["confidence"],
        model_version=message["model_version"],
    )
    if with_classes:
        request.shown_from, request.shown_to = message.get("start"), message.get("end")
        _restore_classes(work, request, message)
    return request


def _restore_classes(work: StreamWork, request: Request, message: LabelRequest) -> None:
    """Add the classes that a message offered to its task, and give the request those and the model's suggestion."""
    classes, edition = work.classes(request.task), request.edition
    naming = Naming(edition, edition, request.requested_at, match_case=True)
    if message.get("multi_label"):
        classes.meet_set()
    offered = set()
    for name in message["classes"]:
        with suppress(BadRecord):
            offered.add(classes.meaning(classes.take(name, naming), edition))
    if classes.table.multi_label:
        request.offered = classes.bits_meaning(offered, edition)
    guess = label_text(message.get("suggested_labels")) or message["suggested"]
    if guess is not None:
        request.predicted = work.kind(request.task).find(guess, naming)
