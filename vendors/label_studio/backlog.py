"""What the job's topics tell a bridge: which requests are still wanted, the classes, and the answers already sent."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple, Self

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
    """An answer on the labels topic.

    A `refused` one, such as a blank, leaves the annotator's earlier answer standing.
    """

    request_id: str
    at: float
    withdrawn: bool
    refused: bool

    @classmethod
    def of(cls, answer: Answer, sent_at: float) -> Self:
        request = (answer.request_id or "").strip().lower()
        request = request or request_id(answer.stream or "", text_key(answer.sample_id or ""))
        at = seconds_of(answer.answered_at) if answer.answered_at else sent_at
        has_label = answer.label is not None and str(answer.label).strip()
        is_blank = answer.status in ("ok", None) and not (has_label or answer.periods)
        return cls(request, at, withdrawn=answer.status == "withdrawn", refused=is_blank)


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
    """What a bridge knows of the job, which it builds again from the topics at every start.

    Requests are named by their ids. `waiting` has those that still want votes and may need a task.
    """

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
        """Read the news of every topic, and drop the waiting requests that are no longer wanted."""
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
        lost = {name for name in requests if now < self._due_at.get(name, 0) and self.votes_missing(name)}
        lost -= self.waiting.keys()
        if not lost:
            return
        for record in self._topics.read(Topic.LABEL_REQUESTS):
            with suppress(ValidationError):
                request = _REQUEST.validate_json(record.value)
                if request["request_id"] in lost and self._is_wanted(request, now):
                    self.waiting[request["request_id"]] = request

    def barred(self, request: str) -> list[str]:
        """Return who must not be asked: their votes on it count already, or are the tied ones that it settles."""
        voted = [name for name, answer in self.sent(request).items() if answer.counts and name]
        return [*self._answered_by.get(request, ()), *voted]

    def classes(self) -> dict[tuple[str, str], set[str]]:
        """Return the classes on offer, by stream and task.

        Only the job says what is one: it may refuse a typed name.
        """
        return {subject: self._offered(*subject) for subject in self._classes}

    def class_now(self, stream: str, task: str, name: str, edition: int | None = None) -> str | None:
        """Return what a name stands for now, or None if it is no class. Without its `edition`, today's names stay."""
        offered = self._offered(stream, task)
        if edition is None and name in offered:
            return name
        return next((new for new in self.edits.renamed(stream, task, [name], edition or 0) if new in offered), None)

    def sent(self, request: str) -> dict[str, Sent]:
        """Return what each annotator has sent for a request."""
        return {
            name: Sent(
                heard[-1].at, next((not answer.withdrawn for answer in reversed(heard) if not answer.refused), False)
            )
            for name, heard in self._heard.get(request, {}).items()
        }

    def votes_missing(self, request: str) -> int:
        barred = self._answered_by.get(request, ())
        votes = sum(answer.counts for name, answer in self.sent(request).items() if name not in barred)
        return max(self.votes[request] - votes, 0)

    def send(self, answers: Sequence[Answer]) -> None:
        """Send answers to the labels topic, and read them back at once so that `sent` has them."""
        if answers:
            self._topics.send([answer_message(answer) for answer in answers])
            self._read_answers()

    def _offered(self, stream: str, task: str) -> set[str]:
        classes, renamed = self._classes[stream, task], partial(self.edits.renamed, stream, task)
        if classes.asked_at >= classes.fitted_at:
            return set(renamed(classes.asked, classes.asked_edition))
        # A version does not list a class that has no label yet, and it must be offered to get one.
        unlabelled = [name for name in classes.asked if classes.left_at.get(name, 0) <= classes.asked_at]
        fitted = renamed(classes.fitted, self.edits.edition(stream, classes.fitted_at))
        return {*fitted, *renamed(unlabelled, classes.asked_edition)}

    def _read_answers(self) -> None:
        for record in self._followers[Topic.LABELS].news():
            place = record.partition.number, record.offset
            try:
                answer = Answer.model_validate(parse_json(record.value))
            except (BadRecord, ValidationError):
                continue
            if place in self._by_place:
                continue
            heard = self._by_place[place] = _Heard.of(answer, record.timestamp)
            history = self._heard.setdefault(heard.request_id, {}).setdefault((answer.annotator or "").strip(), [])
            history.append(heard)
            history.sort(key=attrgetter("at"))
            self.changed.add(heard.request_id)

    def _read_letter(self, record: Record) -> None:
        with suppress(ValidationError):
            letter = _LETTER.validate_json(record.value)
            if letter["topic"] == Topic.LABELS and letter["reason"] in _REFUSED_LABEL:
                self._unmatched.add((letter["partition"], letter["offset"]))

    def _read_request(self, record: Record, now: float) -> None:
        """Note a record of the requests topic: its classes, votes and expiry, and whether it still wants a task."""
        try:
            request = _REQUEST.validate_json(record.value)
        except ValidationError as error:
            _log.warning("offset %d of label-requests is no request: %s", record.offset, describe(error))
            return
        classes = self._classes[request["stream"], request["task"]]
        at = seconds_of(request["requested_at"])
        if at >= classes.asked_at:
            classes.asked, classes.asked_at = request["classes"], at
            classes.asked_edition = request.get("class_version", 0)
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
            if "weights_of" in note:
                # A rollback's classes are those of long ago.
                return
            for task, names in note["classes"].items():
                classes = self._classes[note["stream"], task]
                if at >= classes.fitted_at:
                    classes.left_at |= dict.fromkeys(set(classes.fitted) - set(names), at)
                    classes.fitted, classes.fitted_at = names, at

    def _is_wanted(self, request: LabelRequest, now: float) -> bool:
        """Return whether a request still needs a task.

        An answered request is not bought again, even if its task was deleted or it was answered elsewhere.
        """
        is_open = self.votes_missing(request["request_id"]) > 0 and now < seconds_of(request["due_at"])
        return is_open and not self.edits.is_gone(request)
