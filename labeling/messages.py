"""Requests as the vendor gets them."""

from functools import cache
from typing import Any

from ..learning.selection.select import AUDIT, TIE_BREAK
from ..schemas.clock import rfc3339
from ..schemas.identity import request_id
from ..schemas.label_sets import members
from ..schemas.records import LabelRequest
from ..schemas.settings import StreamSettings
from ..schemas.stats import StreamStats
from .classes import classes_of
from .requests import Request, TieBreak


class RequestWriter:
    """For many requests of one stream, which share their classes and times."""

    def __init__(self, stream: str, stats: StreamStats, settings: StreamSettings) -> None:
        self._stream = stream
        self._expire_after = settings.expire_after
        self._classes = cache(lambda task: classes_of(task, stats, settings))
        self._offered = cache(lambda task: self._classes(task).offered)
        self._timestamp = cache(rfc3339)

    def message(self, request: Request, sample: Any) -> LabelRequest:
        """`sample` has `uri`, `text`, `source` and `time`."""
        tie_break, classes = request.tie_break == TieBreak.BOUGHT, self._offered(request.task)
        # A suggestion would bias the very answers that measure the model, or that settle a dispute.
        shown = request.predicted is not None and request.reason != AUDIT and not tie_break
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
            classes=classes,
            suggested=request.predicted if shown else None,
            confidence=request.confidence if shown else None,
            reason=request.reason,
            votes=request.votes_wanted,
            model_version=request.model_version,
            requested_at=self._timestamp(request.requested_at),
            due_at=self._timestamp(request.due_at),
        )
        if self._classes(request.task).multi_label:
            message["multi_label"], message["suggested"] = True, None
            message["suggested_labels"] = list(members(request.predicted)) if shown else None
        if tie_break:
            disputed = [name for vote in request.standing.values() for name in members(vote.label)]
            message["classes"] = list(dict.fromkeys([*classes, *disputed]))
            message["requested_at"] = self._timestamp(request.due_at - self._expire_after)
            message["reason"], message["votes"], message["answered_by"] = TIE_BREAK, 1, sorted(request.votes)
        return message
