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

from ..datasets.columns import Columns
from ..labeling import history as histories
from ..labeling.classes import LATEST, Classes
from ..labeling.history import Act, Sample, latest_votes, standing_votes, with_vote
from ..labeling.kinds import TaskKind, task_kind
from ..labeling.periods import INSTANT
from ..labeling.requests import Request
from ..ledger.ledger import Ledger
from ..ledger.stores.streams import SqlStreams
from ..messaging.topics.interface import Topics
from ..schemas.clock import seconds_of
from ..schemas.codecs.answers import decode_answer, periods_of, target_of, unknown_request
from ..schemas.elements import Reply
from ..schemas.errors import BadRecord
from ..schemas.identity import is_tie_break, stream_tag, text_key
from ..schemas.label_sets import label_text, label_value
from ..schemas.records import Answer, AnswerPeriod, LabelRequest, Topic
from ..stages.decide.answers import read_label
from ..stages.work import StreamWork
from .answer_files import Entry
from .follower import Follower
from .typed_periods import Shown, join_periods

SampleAddress = tuple[str, int]
"""A stream's tag and a sample's key."""


@dataclass
class Import:
    """What `plan_import` made of a file: the `new` answers to send, and how many rows were `known` or `blank`.

    `rejected` and `passed_over` pair a row's place with the reason.
    """

    new: list[Answer] = field(default_factory=list)
    known: int = 0
    blank: int = 0
    rejected: list[tuple[str, str]] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)


class _Meaning(NamedTuple):
    """What an answer says, in the ids of its classes. Sorting a sheet changes nothing, so `periods` have no order."""

    label: frozenset[int] | None
    periods: frozenset[tuple[float, float, frozenset[int] | None]]

    @classmethod
    def of(cls, vote: histories.Entry, kind: TaskKind) -> "_Meaning":
        label, periods = vote.meaning(kind)
        rounded = frozenset((round(start, 5), round(end, 5), classes) for start, end, classes in periods)
        return cls(None if periods else label, rounded)


class _Row(NamedTuple):
    """A row with a sound answer. `at` is 0 if it gives no time."""

    place: str
    answer: Answer
    meaning: _Meaning
    at: float
    is_review: bool


class _Asked(NamedTuple):
    """A request that a file answers, with its sample and its task's classes as the ledger has them."""

    request: Request
    sample: Sample
    classes: Classes

    @property
    def kind(self) -> TaskKind:
        return task_kind(self.classes)

    @property
    def window(self) -> Shown:
        start = self.sample.time or 0
        return Shown(start, start + (self.sample.seconds or INSTANT))

    def said(self) -> set[tuple[str, _Meaning]]:
        """Return every (annotator, meaning) that was ever applied."""
        return {
            (entry.who, _Meaning.of(entry, self.kind)) for entry in self.sample.history if entry.act <= Act.WITHDRAWAL
        }

    def had_said(self, annotator: str, row: _Row) -> bool:
        """Return whether the annotator ever gave this row's answer.

        A review speaks only of the picked window, whatever periods it was sent with.
        """
        earlier = [meaning for who, meaning in self.said() if who == annotator]
        if not (row.is_review and row.meaning.periods):
            return row.meaning in earlier
        window = round(self.window.start, 5), round(self.window.end, 5)
        of_window = {period for period in row.meaning.periods if period[:2] == window}
        return any(of_window <= meaning.periods for meaning in earlier)

    def periods_around_window(self, annotator: str) -> list[AnswerPeriod]:
        """Return the periods of the answer that this annotator's would replace, without the picked window."""
        votes, window = standing_votes(self.sample.history), self.window
        replaced = votes.get(annotator)
        if self.request.votes_wanted == 1:
            replaced = max(votes.values(), key=lambda vote: vote.given, default=None)
        periods = []
        for start, end, target in replaced.periods if replaced else ():
            label = label_value(self.kind.current_text(target))
            if label is None or window.start <= start <= end <= window.end:
                continue
            parts = [(start, end)]
            # Sets that overlap add up. Of single classes the shorter period wins, and that is the window.
            if self.classes.table.multi_label:
                parts = [(start, min(end, window.start)), (max(start, window.end), end)]
            periods += [AnswerPeriod(start=first, end=last, label=label) for first, last in parts if first < last]
        return periods


class Knowledge:
    """What has been said about some requests, whether or not the job has read it yet."""

    def __init__(self, ledger: Ledger, topics: Topics, targets: Iterable[SampleAddress]) -> None:
        keys = defaultdict(set)
        for tag, key in targets:
            keys[tag].add(key)
        # The topic is read first: an answer that the job takes meanwhile is then seen twice, rather than never.
        waiting = [(tag, reply) for tag, reply in _unread_answers(ledger, topics) if reply.key in keys.get(tag, ())]
        self.asked: dict[SampleAddress, _Asked] = {}
        for name in ledger.named_streams():
            if stream_keys := keys.get(stream_tag(name)):
                self.asked |= SqlStreams(ledger).read(name, partial(_asked, keys=stream_keys))
        for tag, reply in waiting:
            with suppress(BadRecord):
                self._note((tag, reply.key), reply)

    def meaning(self, target: SampleAddress, answer: Answer) -> _Meaning:
        """Return what the job will take an answer for. Raises BadRecord if it would refuse it."""
        if (asked := self.asked.get(target)) is None:
            raise unknown_request()
        named = {"class_version": answer.class_version, "tie_break": is_tie_break(answer.request_id or "")}
        reply = Reply(target[1], label_text(answer.label), (answer.annotator or "").strip(), **named)  # type: ignore[arg-type]
        reply = reply._replace(periods=() if answer.status == "skipped" else periods_of(answer))
        said = read_label(reply, asked.request, asked.sample, asked.kind, LATEST)
        return _Meaning.of(histories.Entry(Act.VOTE, said.target, "", (0, 0), 0, periods=said.periods), asked.kind)

    def whole_answers(self, entries: Iterable[Entry], columns: Columns) -> list[Entry]:
        """Return the entries with each answer's rows joined, and each review with the periods that it leaves."""
        joined = join_periods(map(self._without_stray_times, entries), self._shown_for, columns)
        return [self._with_other_periods(entry) if entry.is_review else entry for entry in joined]

    def _without_stray_times(self, entry: Entry) -> Entry:
        """A sample with no source or time has no periods, so a `start` and an `end` are the vendor's own columns."""
        if not (entry.period and entry.answer and (target := target_of(entry.answer)) and target in self.asked):
            return entry
        sample = self.asked[target].sample
        if sample.source is not None and sample.time is not None:
            return entry
        is_blank = entry.answer.label is None and entry.answer.status != "skipped"
        return Entry(entry.place) if is_blank else entry._replace(period=None)

    def _shown_for(self, answer: Answer) -> Shown:
        if not (target := target_of(answer)) or not (asked := self.asked.get(target)):
            raise unknown_request()
        start, end = asked.request.shown_from, asked.request.shown_to
        return asked.window if start is None or end is None else Shown(start, end)

    def _with_other_periods(self, entry: Entry) -> Entry:
        answer = entry.answer
        if not answer or answer.label is None or answer.periods:
            return entry
        if not (target := target_of(answer)) or not (asked := self.asked.get(target)):
            return entry
        periods = asked.periods_around_window((answer.annotator or "").strip())
        return entry._replace(answer=answer.model_copy(update={"periods": periods or None}))

    def count_unheard(self, entries: Sequence[Entry]) -> int:
        """Count the answers to requests that say what nobody has said of them, or whose periods cannot be read."""

        def is_heard(target: SampleAddress, answer: Answer) -> bool:
            with suppress(BadRecord):
                return self.meaning(target, answer) in {meaning for _, meaning in self.asked[target].said()}
            return False

        requested = [entry for entry in entries if entry.answer and target_of(entry.answer) in self.asked]
        return sum(
            not (entry.answer and (target := target_of(entry.answer)) and is_heard(target, entry.answer))
            for entry in self.whole_answers(requested, Columns())
        )

    def _note(self, target: SampleAddress, reply: Reply) -> None:
        if asked := self.asked.get(target):
            label, periods, edition = read_label(reply, asked.request, asked.sample, asked.kind, LATEST)
            order = reply.at, reply.record.offset if reply.record else 0
            act = Act.WITHDRAWAL if reply.withdrawn else Act.VOTE
            vote = histories.Entry(act, label, reply.annotator, order, reply.at, edition, periods=periods)
            asked.sample.history = with_vote(asked.sample.history, vote, asked.kind)
            # The classes that it brings are on offer from now on.
            asked.classes.count(1, dict.fromkeys(asked.kind.current_ids(label) or (), 1))


def _asked(work: StreamWork, keys: set[int]) -> dict[SampleAddress, _Asked]:
    samples = work.labels.find(keys)
    return {
        (stream_tag(work.name), key): _Asked(request, samples[key], work.classes(request.task))
        for key, request in work.requests.find(keys).items()
        if not request.cancelled
    }


def targets_of(entries: Iterable[Entry]) -> list[SampleAddress]:
    """Return the stream's tag and the sample's key of each entry that answers a request."""
    return [target for entry in entries if entry.answer and (target := target_of(entry.answer))]


def still_open(ledger: Ledger, topics: Topics, stream: str | None, annotator: str | None) -> list[LabelRequest]:
    """Return the open requests, less those that `annotator` has answered and those whose answers wait to be read."""
    requests = {
        (stream_tag(opened["stream"]), text_key(opened["sample_id"])): opened for opened in ledger.open_requests(stream)
    }
    numbered = []
    for target, (request, sample, classes) in Knowledge(ledger, topics, requests).asked.items():
        voters = [who for who, vote in latest_votes(sample.history).items() if vote.act == Act.VOTE]
        if len(voters) < request.votes_wanted and (annotator and annotator.strip()) not in voters:
            offered = dict.fromkeys([*classes.names(classes.offered), *requests[target]["classes"]])
            numbered.append((request.number, requests[target] | {"classes": list(offered)}))
    return [message for _, message in sorted(numbered, key=lambda pair: (pair[1]["stream"], pair[0]))]


def plan_import(
    entries: Sequence[Entry], columns: Columns, ledger: Ledger, topics: Topics, now: float, *, revert: bool
) -> Import:
    """Sort a file's entries into new answers, known ones and faults.

    With `revert`, a label that its annotator has since corrected is sent again, as the newest answer.
    """
    plan = Import()
    knowledge = Knowledge(ledger, topics, targets_of(entries))
    rows: dict[tuple[SampleAddress, str], _Row] = {}
    for place, answer, problem, _, is_review in knowledge.whole_answers(entries, columns):
        if answer is None:
            if problem:
                plan.rejected.append((place, problem))
            elif problem is None:
                plan.blank += 1
            continue
        try:
            if (target := target_of(answer)) is None:
                raise BadRecord("unknown_request", f"{answer.request_id!r:.80} is not a request_id")
            row = _checked(place, answer, target, knowledge, now, is_review=is_review)
        except BadRecord as error:
            plan.rejected.append((place, error.detail))
            continue
        voter = target, (answer.annotator or "").strip()
        if rival := rows.get(voter):
            rival, row = sorted([rival, row], key=lambda candidate: candidate.at)
            if rival.meaning == row.meaning:
                plan.known += 1
            else:
                plan.passed_over.append((rival.place, f"{row.place} is a later answer to the same request"))
        rows[voter] = row
    for (target, annotator), row in rows.items():
        _decide(plan, row, annotator, knowledge.asked[target], revert=revert)
    return plan


def _checked(
    place: str, answer: Answer, target: SampleAddress, knowledge: Knowledge, now: float, *, is_review: bool
) -> _Row:
    """Return an answer as a row to compare. Raises BadRecord if the job would refuse it, or if it needs a name."""
    meaning = knowledge.meaning(target, answer)
    wanted = knowledge.asked[target].request.votes_wanted
    if wanted > 1 and not answer.annotator:
        # Nameless votes would replace one another, as one annotator's corrections do.
        raise BadRecord("bad_answer", f"the request takes {wanted} votes; fill in `annotator` or pass --annotator")
    at = seconds_of(answer.answered_at) if answer.answered_at else 0
    # A time to come says nothing of the order of answers.
    return _Row(place, answer, meaning, at if at <= now else 0, is_review)


def _decide(plan: Import, row: _Row, annotator: str, asked: _Asked, *, revert: bool) -> None:
    """Add a row to the plan as new, known or passed over, by what its annotator has said before."""
    if (latest := latest_votes(asked.sample.history).get(annotator)) is None:
        plan.new.append(row.answer)
        return
    same, at = _Meaning.of(latest, asked.kind) == row.meaning, (latest.repeated or latest.given)[0]
    if same and latest.retracted:
        plan.passed_over.append((row.place, "this answer was retracted"))
    elif same:
        plan.known += 1
    elif row.at > at:
        plan.new.append(row.answer)
    elif revert or (row.at in (0, at) and not asked.had_said(annotator, row)):
        plan.new.append(row.answer.model_copy(update={"answered_at": None}))
    else:
        since = _in_words(latest, asked.kind)
        plan.passed_over.append((row.place, f"it has since been corrected to {since}; pass --revert to go back"))


def _in_words(vote: histories.Entry, kind: TaskKind) -> str:
    if vote.periods:
        return "other periods"
    return "a skip" if vote.is_skip else repr(kind.current_text(vote.target) or "a dropped class")


def _unread_answers(ledger: Ledger, topics: Topics) -> Iterator[tuple[str, Reply]]:
    with closing(Follower(topics, Topic.LABELS, ledger.committed_offsets(topics.partitions(Topic.LABELS)))) as labels:
        for record in labels.news():
            with suppress(BadRecord):
                yield decode_answer(record)
