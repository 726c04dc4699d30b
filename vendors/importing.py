"""Decides which of a file's answers are news to the job.

A spreadsheet's rows carry no time, so the job would take an old file for a fresh correction. Each row is therefore
held against all that its annotator has said before, in the ledger or still waiting on the labels topic.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..labeling import history as histories
from ..labeling.classes import LATEST, Classes
from ..labeling.history import Act, Sample, latest_votes, with_vote
from ..labeling.kinds import TaskKind, kind_of
from ..labeling.requests import Request
from ..ledger.ledger import Ledger
from ..ledger.stores.streams import SqlStreams
from ..messaging.topics.interface import Topics
from ..schemas.clock import seconds_of
from ..schemas.codecs.answers import decode_answer, target_of, unknown_request
from ..schemas.errors import BadRecord
from ..schemas.events import Reply
from ..schemas.identity import is_tie_break, stream_tag, text_key
from ..schemas.label_sets import label_text
from ..schemas.records import Answer, LabelRequest, Topic
from ..stages.decide.answers import read_label
from ..stages.work import StreamWork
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
    """`label` has the ids of its classes, and `at` is 0 if the row gives no time."""

    place: str
    answer: Answer
    label: frozenset[int] | None
    at: float


class _Asked(NamedTuple):
    request: Request
    sample: Sample
    classes: Classes

    @property
    def kind(self) -> TaskKind:
        return kind_of(self.classes)

    def said(self) -> set[tuple[str, frozenset[int] | None]]:
        """Every (annotator, label) that was ever applied."""
        return {(each.who, self.kind.choice(each.target)) for each in self.sample.history if each.act <= Act.WITHDRAWAL}


class Knowledge:
    """What has been said about some requests, whether or not the job has read it yet."""

    def __init__(self, ledger: Ledger, topics: Topics, targets: Iterable[Target]) -> None:
        keys = defaultdict(set)
        for tag, key in targets:
            keys[tag].add(key)
        # The topic is read first: an answer that the job takes meanwhile is then seen twice, rather than never.
        waiting = [(tag, reply) for tag, reply in _unread_answers(ledger, topics) if reply.key in keys.get(tag, ())]
        self.asked: dict[Target, _Asked] = {}
        for name in ledger.named_streams():
            if own := keys.get(stream_tag(name)):
                self.asked |= SqlStreams(ledger).read(name, partial(_asked, keys=own))
        for tag, reply in waiting:
            with suppress(BadRecord):
                self._note((tag, reply.key), reply)

    def meaning(self, target: Target, answer: Answer) -> frozenset[int] | None:
        """The classes that the job will take an answer for. Raises BadRecord if it would refuse it."""
        if (asked := self.asked.get(target)) is None:
            raise unknown_request()
        named = {"class_version": answer.class_version, "tie_break": is_tie_break(answer.request_id or "")}
        reply = Reply(target[1], label_text(answer.label), (answer.annotator or "").strip(), **named)  # type: ignore[arg-type]
        return asked.kind.choice(read_label(reply, asked.request, asked.sample, asked.kind, LATEST).target)

    def count_unheard(self, entries: Iterable[Entry]) -> int:
        """How many rows answer a request with a label that nobody has given it."""

        def is_heard(target: Target, answer: Answer) -> bool:
            with suppress(BadRecord):
                return self.meaning(target, answer) in {label for _, label in self.asked[target].said()}
            return False

        answers = ((target_of(entry.answer), entry.answer) for entry in entries if entry.answer)
        return sum(not is_heard(target, answer) for target, answer in answers if target and target in self.asked)

    def _note(self, target: Target, reply: Reply) -> None:
        if asked := self.asked.get(target):
            label, periods, edition = read_label(reply, asked.request, asked.sample, asked.kind, LATEST)
            given = reply.at, reply.record.offset if reply.record else 0
            act = Act.WITHDRAWAL if reply.withdrawn else Act.VOTE
            vote = histories.Entry(act, label, reply.annotator, given, reply.at, edition, periods=periods)
            asked.sample.history = with_vote(asked.sample.history, vote, asked.kind)
            # The classes that it brings are on offer from now on.
            asked.classes.count(1, dict.fromkeys(asked.kind.current_ids(label) or (), 1))


def _asked(work: StreamWork, keys: set[int]) -> dict[Target, _Asked]:
    samples = work.labels.find(keys)
    return {
        (stream_tag(work.name), key): _Asked(request, samples[key], work.classes(request.task))
        for key, request in work.requests.find(keys).items()
        if not request.cancelled
    }


def targets_of(entries: Iterable[Entry]) -> list[Target]:
    return [target for entry in entries if entry.answer and (target := target_of(entry.answer))]


def still_open(ledger: Ledger, topics: Topics, stream: str | None, annotator: str | None) -> list[LabelRequest]:
    """Open requests, less those that `annotator` has answered and those whose answers only wait to be read."""
    requests = {
        (stream_tag(each["stream"]), text_key(each["sample_id"])): each for each in ledger.open_requests(stream)
    }
    found = []
    for target, (request, sample, classes) in Knowledge(ledger, topics, requests).asked.items():
        voters = [who for who, vote in latest_votes(sample.history).items() if vote.act == Act.VOTE]
        if len(voters) < request.votes_wanted and (annotator and annotator.strip()) not in voters:
            offered = dict.fromkeys([*classes.names(classes.offered), *requests[target]["classes"]])
            found.append((request.number, requests[target] | {"classes": list(offered)}))
    return [message for _, message in sorted(found, key=lambda each: (each[1]["stream"], each[0]))]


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
        _decide(plan, row, annotator, knowledge.asked[target], revert=revert)
    return plan


def _checked(place: str, answer: Answer, target: Target, knowledge: Knowledge, now: float) -> _Row:
    label = knowledge.meaning(target, answer)
    wanted = knowledge.asked[target].request.votes_wanted
    if wanted > 1 and not answer.annotator:
        # Nameless votes would replace one another, as one annotator's corrections do.
        raise BadRecord("bad_answer", f"the request takes {wanted} votes; fill in `annotator` or pass --annotator")
    at = seconds_of(answer.answered_at) if answer.answered_at else 0
    # A time to come says nothing of the order of answers.
    return _Row(place, answer, label, at if at <= now else 0)


def _decide(plan: Import, row: _Row, annotator: str, asked: _Asked, *, revert: bool) -> None:
    if (latest := latest_votes(asked.sample.history).get(annotator)) is None:
        plan.new.append(row.answer)
        return
    same, at = asked.kind.choice(latest.target) == row.label, (latest.repeated or latest.given)[0]
    if same and latest.retracted:
        plan.passed_over.append((row.place, "this answer was retracted"))
    elif same:
        plan.known += 1
    elif row.at > at:
        plan.new.append(row.answer)
    elif revert or (row.at in (0, at) and (annotator, row.label) not in asked.said()):
        plan.new.append(row.answer.model_copy(update={"answered_at": None}))
    else:
        since = "a skip" if latest.target is None else repr(asked.kind.current_text(latest.target) or "a dropped class")
        plan.passed_over.append((row.place, f"it has since been corrected to {since}; pass --revert to go back"))


def _unread_answers(ledger: Ledger, topics: Topics) -> Iterator[tuple[str, Reply]]:
    with closing(Follower(topics, Topic.LABELS, ledger.committed_offsets(topics.partitions(Topic.LABELS)))) as labels:
        for record in labels.news():
            with suppress(BadRecord):
                yield decode_answer(record)
