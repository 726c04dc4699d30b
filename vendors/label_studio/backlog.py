"""What the job's topics tell a bridge: which requests are still wanted, the classes, and the answers already sent."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from ...messaging.topics.interface import Topics
from ...schemas.clock import seconds_of
from ...schemas.codecs.answers import answer_message
from ...schemas.codecs.samples import parse_json
from ...schemas.elements import Record
from ...schemas.errors import BadRecord, describe
from ...schemas.identity import request_id, text_key
from ...schemas.records import Answer, DeadLetter, LabelRequest, Topic, VersionNote
from ..follower import Follower
from .edits import Edits

_log = logging.getLogger(__name__)
_REQUEST = TypeAdapter(LabelRequest)
_NOTE = TypeAdapter(VersionNote)
_LETTER = TypeAdapter(DeadLetter)
_REFUSED_LABEL = ("unknown_class", "too_many_classes", "bad_answer")


class Sent(NamedTuple):
    """The time of an annotator's newest answer to a request, and whether the job counts a vote of theirs."""

    at: float
    counts: bool


@dataclass(slots=True)
class _Heard:
    """`refused` answers, which include blanks, leave the annotator's earlier answer standing."""

    request_id: str
    at: float
    withdrawn: bool
    refused: bool


@dataclass
class _Classes:
    """What the newest request and the newest model version list, and when each class left the versions."""

    asked: Sequence[str] = ()
    asked_at: float = 0
    asked_edition: int = 0
    fitted: Sequence[str] = ()
    fitted_at: float = 0
    left_at: dict[str, float] = field(default_factory=dict)


class Backlog:
    """Built again from the topics at every start."""

    def __init__(self, topics: Topics) -> None:
        self.waiting: dict[str, LabelRequest] = {}
        self.votes: dict[str, int] = {}
        """How many votes each request takes."""
        self.changed: set[str] = set()
        """Requests with news of their answers. The caller empties it."""
        self.edits = Edits()
        self._topics = topics
        self._classes: defaultdict[tuple[str, str], _Classes] = defaultdict(_Classes)
        self._due_at: dict[str, float] = {}
        self._answered_by: dict[str, list[str]] = {}
        self._heard: dict[str, dict[str, list[_Heard]]] = {}
        self._by_place: dict[tuple[int, int], _Heard] = {}
        self._followers = {
            topic: Follower(topics, topic)
            for topic in (Topic.LABELS, Topic.DEAD_LETTERS, Topic.LABEL_REQUESTS, Topic.MODEL_VERSIONS, Topic.EDITS)
        }
        self._unmatched: set[tuple[int, int]] = set()

    def close(self) -> None:
        for follower in self._followers.values():
            follower.close()

    def catch_up(self, now: float) -> None:
        # Letters first, so that the answers which they point to are all read.
        for record in self._followers[Topic.DEAD_LETTERS].news():
            self._read_letter(record)
        self._read_answers()
        while self._unmatched:
            if heard := self._by_place.get(self._unmatched.pop()):
                heard.refused = True
                self.changed.add(heard.request_id)
        for record in self._followers[Topic.LABEL_REQUESTS].news():
            self._read_request(record, now)
        for record in self._followers[Topic.MODEL_VERSIONS].news():
            self._read_version(record)
        for record in self._followers[Topic.EDITS].news():
            self.edits.add(record.value)
        self.waiting = {name: request for name, request in self.waiting.items() if self._is_wanted(request, now)}

    def want_again(self, requests: Iterable[str], now: float) -> None:
        """Put those that still lack votes back among the waiting. They are large, so they are read again, not kept."""
        lost = {each for each in requests if now < self._due_at.get(each, 0) and self.votes_missing(each)}
        if not (lost := lost - self.waiting.keys()):
            return
        for record in self._topics.read(Topic.LABEL_REQUESTS):
            with suppress(ValidationError):
                request = _REQUEST.validate_json(record.value)
                if request["request_id"] in lost and self._is_wanted(request, now):
                    self.waiting[request["request_id"]] = request

    def barred(self, request: str) -> list[str]:
        """Those who must not be asked: their votes on it count already, or are the tied ones that it settles."""
        voted = [name for name, each in self.sent(request).items() if each.counts and name]
        return [*self._answered_by.get(request, ()), *voted]

    def classes(self) -> dict[tuple[str, str], set[str]]:
        """By stream and task. Only the job says what is a class: it may refuse what an annotator typed."""
        return {subject: self._offered(*subject) for subject in self._classes}

    def class_now(self, stream: str, task: str, name: str, edition: int | None = None) -> str | None:
        """What a name stands for now, or None if it is no class. Without its `edition`, today's names stay."""
        offered = self._offered(stream, task)
        if edition is None and name in offered:
            return name
        return next((each for each in self.edits.renamed(stream, task, [name], edition or 0) if each in offered), None)

    def sent(self, request: str) -> dict[str, Sent]:
        """By annotator."""
        return {
            name: Sent(heard[-1].at, next((not each.withdrawn for each in reversed(heard) if not each.refused), False))
            for name, heard in self._heard.get(request, {}).items()
        }

    def votes_missing(self, request: str) -> int:
        barred = self._answered_by.get(request, ())
        given = sum(each.counts for name, each in self.sent(request).items() if name not in barred)
        return max(self.votes[request] - given, 0)

    def send(self, answers: Sequence[Answer]) -> None:
        """They are read back at once, so that `sent` has them."""
        if answers:
            self._topics.send([answer_message(answer) for answer in answers])
            self._read_answers()

    def _offered(self, stream: str, task: str) -> set[str]:
        own, renamed = self._classes[stream, task], partial(self.edits.renamed, stream, task)
        if own.asked_at >= own.fitted_at:
            return set(renamed(own.asked, own.asked_edition))
        # A version does not list a class that has no label yet, and it must be offered to get one.
        unlabelled = [name for name in own.asked if own.left_at.get(name, 0) <= own.asked_at]
        fitted = renamed(own.fitted, self.edits.edition(stream, own.fitted_at))
        return {*fitted, *renamed(unlabelled, own.asked_edition)}

    def _read_answers(self) -> None:
        for record in self._followers[Topic.LABELS].news():
            place = record.partition.number, record.offset
            try:
                answer = Answer.model_validate(parse_json(record.value))
            except (BadRecord, ValidationError):
                continue
            if place in self._by_place:
                continue
            request = (answer.request_id or "").strip().lower()
            request = request or request_id(answer.stream or "", text_key(answer.sample_id or ""))
            at = seconds_of(answer.answered_at) if answer.answered_at else record.timestamp
            has_label = answer.label is not None and str(answer.label).strip()
            blank = answer.status in ("ok", None) and not (has_label or answer.periods)
            self._by_place[place] = _Heard(request, at, answer.status == "withdrawn", blank)
            theirs = self._heard.setdefault(request, {}).setdefault((answer.annotator or "").strip(), [])
            theirs.append(self._by_place[place])
            theirs.sort(key=lambda each: each.at)
            self.changed.add(request)

    def _read_letter(self, record: Record) -> None:
        with suppress(ValidationError):
            letter = _LETTER.validate_json(record.value)
            if letter["topic"] == Topic.LABELS and letter["reason"] in _REFUSED_LABEL:
                self._unmatched.add((letter["partition"], letter["offset"]))

    def _read_request(self, record: Record, now: float) -> None:
        try:
            request = _REQUEST.validate_json(record.value)
        except ValidationError as error:
            _log.warning("offset %d of label-requests is no request: %s", record.offset, describe(error))
            return
        classes = self._classes[request["stream"], request["task"]]
        if (at := seconds_of(request["requested_at"])) >= classes.asked_at:
            classes.asked, classes.asked_at, classes.asked_edition = (
                request["classes"],
                at,
                request.get("class_version", 0),
            )
        self.votes[request["request_id"]] = request["votes"]
        self._due_at[request["request_id"]] = seconds_of(request["due_at"])
        if answered_by := request.get("answered_by"):
            self._answered_by[request["request_id"]] = answered_by
        if self._is_wanted(request, now):
            self.waiting[request["request_id"]] = request

    def _read_version(self, record: Record) -> None:
        with suppress(ValidationError):
            note = _NOTE.validate_json(record.value)
            at = seconds_of(note["created_at"])
            # A rollback's classes are those of long ago.
            for task, names in () if "weights_of" in note else note["classes"].items():
                if at >= (classes := self._classes[note["stream"], task]).fitted_at:
                    classes.left_at |= dict.fromkeys(set(classes.fitted) - set(names), at)
                    classes.fitted, classes.fitted_at = names, at

    def _is_wanted(self, request: LabelRequest, now: float) -> bool:
        """An answered request is not bought again, even if its task was deleted or it was answered elsewhere."""
        is_open = self.votes_missing(request["request_id"]) > 0 and now < seconds_of(request["due_at"])
        return is_open and not self.edits.is_gone(request)
