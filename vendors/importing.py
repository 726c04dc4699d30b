"""Decides which of a file's answers are news to the job.

A spreadsheet's rows carry no time, so the job would take an old file for a fresh correction. Each row is therefore
held against all that its annotator has said before, in the ledger or still waiting on the labels topic.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ..labeling.classes import Classes, classes_of
from ..labeling.requests import Vote
from ..ledger.history import History, histories
from ..ledger.ledger import Ledger
from ..messaging.topics.interface import Topics
from ..schemas.clock import seconds_of
from ..schemas.codecs.answers import decode_answer, target_of, unknown_request
from ..schemas.errors import BadRecord
from ..schemas.events import Reply
from ..schemas.identity import stream_tag, text_key
from ..schemas.label_sets import label_text
from ..schemas.partition import NO_STREAM
from ..schemas.records import Answer, LabelRequest, Topic
from .answer_files import Entry
from .follower import Follower

Target = tuple[str, int]
"""A stream's tag and a sample's key."""


@dataclass
class Import:
    """`rejected` and `passed_over` pair a row's place with the reason."""

    new: list[Answer] = field(default_factory=list)
    known: int = 0
    blank: int = 0
    rejected: list[tuple[str, str]] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)


class _Row(NamedTuple):
    """`label` is spelt as its class is, and `at` is 0 if the row gives no time."""

    place: str
    answer: Answer
    label: str | None
    at: float


class Knowledge:
    """What has been said about some requests, whether or not the job has read it yet."""

    def __init__(self, ledger: Ledger, topics: Topics, targets: Iterable[Target]) -> None:
        self._ledger = ledger
        self._streams = {stream_tag(row.name): row for row in ledger.streams() if row.name != NO_STREAM}
        self._classes: dict[tuple[str, str], Classes] = {}
        keys = defaultdict(set)
        for tag, key in targets:
            keys[tag].add(key)
        # The topic is read first: an answer that the job takes meanwhile is then seen twice, rather than never.
        waiting = [(tag, reply) for tag, reply in _unread_answers(ledger, topics) if reply.key in keys.get(tag, ())]
        self.histories = {
            (tag, key): history
            for tag in keys.keys() & self._streams.keys()
            for key, history in histories(ledger, self._streams[tag].name, keys[tag]).items()
        }
        for target, history in self.histories.items():
            # Classes that no request has listed yet are learnt here, spelt as the job spells them.
            history.said = {(who, self._respelt(target, label)) for who, label in history.said}
        for tag, reply in waiting:
            self._note((tag, reply.key), reply)

    def spelling(self, target: Target, label: str | None) -> str | None:
        """The class that the job will take a label for. Raises BadRecord if it would refuse the answer."""
        if target not in self.histories:
            raise unknown_request()
        classes = self._classes_of(target)
        return None if label is None else classes.label(label)

    def choices(self, target: Target) -> list[str]:
        """The classes to offer now, which may be more than when the request was made."""
        return self._classes_of(target).offered

    def count_unheard(self, entries: Iterable[Entry]) -> int:
        """How many rows answer a request with a label that nobody has given it."""
        return sum(
            self._respelt(target, label_text(entry.answer.label))
            not in {label for _, label in self.histories[target].said}
            for entry in entries
            if entry.answer and (target := target_of(entry.answer)) and target in self.histories
        )

    def _classes_of(self, target: Target) -> Classes:
        stream, task = self._streams[target[0]], self.histories[target].task
        if (stream.name, task) not in self._classes:
            self._classes[stream.name, task] = classes_of(task, stream.stats, stream.settings)
        return self._classes[stream.name, task]

    def _respelt(self, target: Target, label: str | None) -> str | None:
        try:
            return self.spelling(target, label)
        except BadRecord:
            return label

    def _note(self, target: Target, reply: Reply) -> None:
        try:
            label = self.spelling(target, reply.label)
        except BadRecord:
            return
        history = self.histories[target]
        history.said.add((reply.annotator, label))
        self._classes_of(target).state.count(label, 1)
        latest = history.votes.get(reply.annotator)
        if latest is None or (reply.at >= latest.at and label != latest.label):
            history.votes[reply.annotator] = Vote(label, reply.at, 0, withdrawn=reply.withdrawn)


def targets_of(entries: Iterable[Entry]) -> list[Target]:
    return [target for entry in entries if entry.answer and (target := target_of(entry.answer))]


def still_open(ledger: Ledger, topics: Topics, stream: str | None, annotator: str | None) -> list[LabelRequest]:
    """Open requests, less those that `annotator` has answered and those whose answers only wait to be read."""
    requests = {
        (stream_tag(each["stream"]), text_key(each["sample_id"])): each for each in ledger.open_requests(stream)
    }
    knowledge = Knowledge(ledger, topics, requests)
    known = knowledge.histories
    return [
        request | {"classes": list(dict.fromkeys([*knowledge.choices(target), *request["classes"]]))}
        for target, request in requests.items()
        if len(voters := [who for who, vote in known[target].votes.items() if not vote.withdrawn])
        < known[target].votes_wanted
        and (annotator and annotator.strip()) not in voters
    ]


def plan_import(entries: Sequence[Entry], ledger: Ledger, topics: Topics, now: float, *, revert: bool) -> Import:
    """With `revert`, a label that its annotator has since corrected is sent again, as the newest answer."""
    plan = Import()
    knowledge = Knowledge(ledger, topics, targets_of(entries))
    rows: dict[tuple[Target, str], _Row] = {}
    for place, answer, problem in entries:
        if answer is None:
            plan.blank += problem is None
            plan.rejected += [(place, problem)] if problem else []
            continue
        try:
            if (target := target_of(answer)) is None:
                raise BadRecord("unknown_request", f"{answer.request_id!r:.80} is not a request_id")
            row = _checked(place, answer, target, knowledge, now)
        except BadRecord as error:
            plan.rejected.append((place, error.detail))
            continue
        voter = target, (answer.annotator or "").strip()
        if rival := rows.get(voter):
            rival, row = sorted([rival, row], key=lambda each: each.at)
            if rival.label == row.label:
                plan.known += 1
            else:
                plan.passed_over.append((rival.place, f"{row.place} is a later answer to the same request"))
        rows[voter] = row
    for (target, annotator), row in rows.items():
        _decide(plan, row, annotator, knowledge.histories[target], revert=revert)
    return plan


def _checked(place: str, answer: Answer, target: Target, knowledge: Knowledge, now: float) -> _Row:
    label = knowledge.spelling(target, label_text(answer.label))
    wanted = knowledge.histories[target].votes_wanted
    if wanted > 1 and not answer.annotator:
        # Nameless votes would replace one another, as one annotator's corrections do.
        raise BadRecord("bad_answer", f"the request takes {wanted} votes; fill in `annotator` or pass --annotator")
    at = seconds_of(answer.answered_at) if answer.answered_at else 0
    # A time to come says nothing of the order of answers.
    return _Row(place, answer, label, at if at <= now else 0)


def _decide(plan: Import, row: _Row, annotator: str, history: History, *, revert: bool) -> None:
    latest = history.votes.get(annotator)
    if latest is None:
        plan.new.append(row.answer)
    elif latest.label == row.label and latest.retracted:
        plan.passed_over.append((row.place, "this answer was retracted"))
    elif latest.label == row.label:
        plan.known += 1
    elif row.at > latest.at:
        plan.new.append(row.answer)
    elif revert or (row.at in (0, latest.at) and (annotator, row.label) not in history.said):
        plan.new.append(row.answer.model_copy(update={"answered_at": None}))
    else:
        since = "a skip" if latest.label is None else repr(latest.label)
        plan.passed_over.append((row.place, f"it has since been corrected to {since}; pass --revert to go back"))


def _unread_answers(ledger: Ledger, topics: Topics) -> Iterator[tuple[str, Reply]]:
    with closing(Follower(topics, Topic.LABELS, ledger.committed_offsets(topics.partitions(Topic.LABELS)))) as labels:
        for record in labels.news():
            with suppress(BadRecord):
                yield decode_answer(record)
