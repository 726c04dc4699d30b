"""Requests as the vendor gets them."""

from functools import cache

from ..schemas.clock import rfc3339
from ..schemas.identity import request_id
from ..schemas.records import LabelRequest
from ..schemas.settings import StreamSettings
from .classes import classes_of
from .history import AUDIT, Sample, latest_votes, standing_votes
from .kinds import task_kind
from .requests import TIE_BREAK, Request, TieBreak
from .stats import StreamStats


class RequestWriter:
    """Writes the messages for many requests of one stream, which share their classes and times."""

    def __init__(self, stream: str, stats: StreamStats, settings: StreamSettings) -> None:
        self._stream = stream
        self._expire_after = settings.expire_after
        self._edition = stats.controls.edition
        self._kind = cache(lambda task: task_kind(classes_of(task, stats, settings)))
        self._offered = cache(lambda task: self._kind(task).classes.names(self._kind(task).classes.offered))
        self._timestamp = cache(rfc3339)

    def message(self, request: Request, sample: Sample) -> LabelRequest:
        """Return a request's message, with the classes as they are now."""
        tie_break, kind = request.tie_break == TieBreak.BOUGHT, self._kind(request.task)
        # A suggestion would bias the very answers that measure the model, or that settle a dispute.
        guess = None if request.reason == AUDIT or tie_break else kind.current_ids(request.predicted)
        names = None if guess is None else sorted(kind.classes.names(guess))
        message = LabelRequest(
            request_id=request_id(self._stream, request.key, tie_break=tie_break),
            stream=self._stream,
            batch=request.batch,
            sample_id=request.sample_id,
            task=request.task,
            uri=sample.uri,
            text=sample.text,
            source=sample.source,
            time=sample.time,
            classes=self._offered(request.task),
            suggested=names[0] if names else None,
            confidence=None if names is None else request.confidence,
            reason=request.reason,
            votes=request.votes_wanted,
            model_version=request.model_version,
            requested_at=self._timestamp(request.requested_at),
            due_at=self._timestamp(request.due_at),
            class_version=self._edition,
        )
        if request.price is not None:
            message["price"] = request.price
        if request.shown_from is not None:
            message["start"], message["end"] = request.shown_from, request.shown_to
        if kind.classes.table.multi_label:
            message["multi_label"], message["suggested"], message["suggested_labels"] = True, None, names
        if tie_break:
            self._make_tie_break(message, request, sample)
        return message

    def _make_tie_break(self, message: LabelRequest, request: Request, sample: Sample) -> None:
        """Ask for one more vote, with the disputed classes on offer, from someone who has not voted yet."""
        kind = self._kind(request.task)
        disputed = [
            class_id
            for vote in standing_votes(sample.history).values()
            for class_id in kind.current_ids(vote.target) or ()
        ]
        message["classes"] = list(dict.fromkeys([*message["classes"], *kind.classes.names(disputed)]))
        message["requested_at"] = self._timestamp(request.due_at - self._expire_after)
        message["reason"], message["votes"] = TIE_BREAK, 1
        message["answered_by"] = sorted(latest_votes(sample.history))
