"""The per-stream step. The job, the demo, replay and the Python API all drive this one class."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..schemas.answer_codec import unknown_request
from ..schemas.arrays import Indices, Keys, Mask, find
from ..schemas.clock import rfc3339
from ..schemas.errors import BadRecord
from ..schemas.events import Reply
from ..schemas.output_codec import PREDICTIONS
from ..schemas.records import LabelRequest, VersionNote
from ..schemas.samples import Fault, Samples
from ..schemas.settings import StreamSettings
from ..schemas.tally import Tally
from . import duplicates, lessons, recent, runs, spending, training, verdicts
from .appetite import accuracy_fell
from .cases import Case, Vote
from .classes import Classes
from .context import OWN
from .examples import Examples
from .graph import UNLABELLED, Edges, Graph
from .intake import Intake, take_in
from .memory import Memory
from .model import NO_MODEL, Model, Scores
from .picking import pick
from .requests import Asking
from .rows import Rows
from .scaling import Scaler
from .spending import Controls
from .strategies.protocol import Strategy
from .strategies.registry import strategy_for
from .task_training import check_learner

_log = logging.getLogger(__name__)

_IDS_KEPT = 1_000_000
_ASKED_KEPT = 100_000


@dataclass
class BatchResult:
    predictions: pa.RecordBatch
    faults: list[Fault]
    requests: list[LabelRequest] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)


@dataclass
class AnswersResult:
    """`applied` holds each answer that counted, with the label as its class spells it."""

    changed: dict[int, Case] = field(default_factory=dict)
    applied: list[tuple[Case, str, Vote]] = field(default_factory=list)
    refused: list[tuple[Reply, BadRecord]] = field(default_factory=list)


class Stream:
    """A stream's state, and the events that change it. Time is an argument, and randomness follows the seed.

    Cases grow without bound, so whoever drives the stream keeps them and hands back those that an event concerns.
    """

    def __init__(
        self,
        name: str,
        settings: StreamSettings,
        tally: Tally | None = None,
        memory: Memory | None = None,
        model: Model = NO_MODEL,
        strategy: Strategy | None = None,
    ) -> None:
        self.name = name
        self.settings = settings
        self.tally = tally or Tally()
        self.memory = memory or Memory()
        self.model = model
        self.pinned: Model | None = None
        self._strategy = strategy or strategy_for(settings)
        self._classes: dict[str, Classes] = {}
        check_learner(settings)

    @property
    def serving(self) -> Model:
        return self.pinned or self.model

    def on_batch(
        self, batch: str, samples: Samples, now: float, controls: Controls, ever_asked: Callable[[Keys], Mask]
    ) -> BatchResult:
        """Predict every new sample, and ask about those worth a label."""
        memory, tally = self.memory, self.tally
        intake = take_in(samples, memory, self.settings, self._classes_of, self.model.version > 0)
        rows = intake.rows
        tally.repeated_samples += intake.repeats
        self._learn(lessons.republished(intake, tally.samples), now)
        if not len(rows):
            self._keep_classes()
            return BatchResult(pa.RecordBatch.from_pylist([], PREDICTIONS), intake.faults)
        for task, features in rows.features.items():
            if task not in self.model.tasks:
                memory.scalers[task] = memory.scalers.get(task, Scaler.blank(features.shape[1])).updated(features)
        scores = self.score(rows, intake.labels)
        result = BatchResult(scores.table(self.name, batch, intake.samples), intake.faults)
        asking = Asking(self.name, batch, self.settings, intake.samples, result.predictions, scores, tally.samples, now)
        self._learn(lessons.published(intake, scores, tally.samples), now)
        tally.samples += len(rows)
        tally.batches += 1
        tally.last_batch_at = now
        by_reason, tally.held_by = pick(intake, scores, self._strategy, memory, tally, self.settings, controls)
        for reason, picks in by_reason.items():
            # Ids older than the last million are forgotten here, but never by the record of requests.
            if tally.samples > _IDS_KEPT:
                picks = picks[~ever_asked(rows.keys[picks])]
            self._ask(asking, np.sort(picks), reason, intake, result)
        memory.seen = runs.remember(memory.seen, rows.keys, intake.contents, _IDS_KEPT)
        if self.settings.context:
            memory.recent = recent.remember(memory.recent, rows, self.settings.recent_rows)
        tally.pace.filled = tally.pending
        spending.follow_vendor(tally.pace, tally.pending, now)
        self._keep_classes()
        return result

    def score(self, rows: Rows, labels: Indices | None = None) -> Scores:
        """The serving model's view of some rows, which come first in its graph. Nothing is remembered."""
        joined, edges = (
            recent.with_neighbours(self.memory.recent, rows) if self.settings.context else (rows, Edges.none())
        )
        known = self.memory.human_labels(joined) if len(joined) > len(rows) else np.full(len(rows), UNLABELLED)
        known[: len(rows)] = UNLABELLED if labels is None else labels
        return Scores(self.serving, Graph(joined, edges, known))

    def on_answers(self, replies: Iterable[Reply], cases: Mapping[int, Case], now: float) -> AnswersResult:
        """Apply answers to `cases`, which are by key and are changed in place."""
        result = AnswersResult()
        before = {key: case.label for key, case in cases.items()}
        for reply in replies:
            try:
                if (case := cases.get(reply.key)) is None:
                    raise unknown_request()
                classes = self._classes_of(case.task)
                label = None if reply.label is None else classes.names[classes.number(reply.label)]
            except BadRecord as error:
                result.refused.append((reply, error))
                continue
            vote = Vote(label, reply.at, reply.record.offset if reply.record else self.tally.answers)
            result.changed[case.key] = case
            if verdicts.cast_vote(case, reply.annotator, vote, self.tally, now):
                result.applied.append((case, reply.annotator, vote))
        self._learn_from([case for case in result.changed.values() if case.label != before[case.key]], now)
        self._after_closing(list(result.changed.values()), now)
        self._keep_classes()
        return result

    def retract(self, cases: Sequence[Case], annotator: str | None, now: float) -> list[tuple[Case, str]]:
        """Withdraw one annotator's labels from these cases, or everyone's. Returns the votes withdrawn."""
        before = [case.label for case in cases]
        withdrawn = [(case, who) for case in cases for who in case.standing_labels() if annotator in (None, who)]
        for case, who in withdrawn:
            verdicts.retract_vote(case, who, self.tally, now)
        if withdrawn:
            self._learn_from([case for case, label in zip(cases, before, strict=True) if case.label != label], now)
            self.memory.pseudo, self.tally.relearn = {}, True
            self.tally.unfitted_since = 0 if self.tally.unfitted else None
        return withdrawn

    def reweigh(self, disputed: Sequence[Case], now: float) -> list[Case]:
        """Settle disputed cases again as agreement now stands. Returns those whose label changed."""
        changed = verdicts.reweigh(disputed, self.tally)
        self._learn_from(changed, now)
        return changed

    def on_time(self, overdue: Sequence[Case], now: float) -> None:
        """Expire the open cases that are past their time."""
        for case in overdue:
            verdicts.expire(case, self.tally, now)
        self._after_closing(overdue, now)

    def refit_due(self, now: float, *, hurry: bool = False) -> bool:
        tally = self.tally
        if self.pinned or tally.unfitted_since is None:
            return False
        enough = tally.unfitted >= max(10, tally.human_labels / 10)
        return hurry or enough or now - tally.unfitted_since >= self.settings.refit_after

    def refit(self, now: float) -> VersionNote | None:
        """Fit the next version. There is none while no task has two classes, or if the fit fails."""
        memory, tally = self.memory, self.tally
        tally.unfitted, tally.unfitted_since = 0, None
        previous = Model(self.model.version, {}, {}) if tally.relearn else self.model
        try:
            outcome = training.refit(previous, memory, self.settings, tally.samples)
        except Exception as error:
            tally.fit_failures += 1
            tally.fit_error = f"{type(error).__name__}: {error}"[:500]
            _log.error(
                "stream %r: the fit failed, so version %d still serves: %s",
                self.name,
                self.model.version,
                tally.fit_error,
            )
            return None
        memory.fitted, memory.unfitted, memory.pseudo = outcome.fitted, {}, outcome.pseudo
        memory.scalers |= {task: each.classifier.scalers[OWN] for task, each in outcome.model.tasks.items()}
        tally.fit_error, tally.relearn = None, False
        self._note_surprises(previous, outcome.model)
        tally.human_labels = sum(map(len, memory.fitted.values()))
        tally.pseudo_labels = sum(map(len, memory.pseudo.values()))
        if not outcome.model.tasks and not self.model.tasks:
            return None
        parent, self.model = self.model.version, outcome.model
        tally.model_version = self.model.version
        return VersionNote(
            stream=self.name,
            version=self.model.version,
            parent=parent,
            created_at=rfc3339(now),
            human_labels=tally.human_labels,
            pseudo_labels=tally.pseudo_labels,
            labels_bought=tally.spent,
            samples_seen=tally.samples,
            classes={
                task: [each.classes[number] for number in np.unique(each.trained_on.labels)]
                for task, each in self.model.tasks.items()
            },
            audit_accuracy=tally.audit_accuracy,
            audit_answers=len(tally.audit),
        )

    def _note_surprises(self, previous: Model, model: Model) -> None:
        tally = self.tally
        pairs = [(previous.tasks[task], each) for task, each in model.tasks.items() if task in previous.tasks]
        changes = sum(new.watch.changes - old.watch.changes for old, new in pairs)
        grown = len(pairs) < len(model.tasks) or any(len(new.classes) > len(old.classes) for old, new in pairs)
        fell = accuracy_fell(tally)
        tally.drifts += changes
        tally.drifting = fell or changes > 0 or any(new.watch.suspicious for _, new in pairs)
        if fell or changes or grown:
            tally.surprised_at = tally.statuses["answered"]

    def _ask(self, asking: Asking, picks: Indices, reason: str, intake: Intake, result: BatchResult) -> None:
        if not len(picks):
            return
        tally, rows = self.tally, intake.rows
        for task, members in rows.members.items():
            places = np.flatnonzero(np.isin(members, picks))
            if not len(places):
                continue
            classes = list(self.settings.fixed_classes(task) or self._classes_of(task).names)
            for request, case in asking.requests(task, classes, members[places], reason, tally.requested):
                result.requests.append(request)
                result.cases.append(case)
            tally.statuses["pending"] += len(places)
            duplicates.note_asked(self.memory, task, rows.keys[members[places]], rows.features[task][places])
        tally.spent += len(picks) * self.settings.votes
        tally.reasons[reason] = tally.reasons.get(reason, 0) + len(picks)
        self.memory.asked = runs.remember(self.memory.asked, intake.contents[picks], rows.keys[picks], _ASKED_KEPT)

    def _learn(self, taught: lessons.Lessons, now: float) -> None:
        for task, examples in taught:
            self._add(task, examples, now)

    def _learn_from(self, cases: Sequence[Case], now: float) -> None:
        self._learn(lessons.answered(cases, self.memory, self._classes_of), now)

    def _add(self, task: str, examples: Examples, now: float) -> None:
        memory, tally = self.memory, self.tally
        if task in memory.pseudo:
            places = find(memory.pseudo[task].keys, examples.keys)
            checked = (places >= 0) & (examples.labels != UNLABELLED)
            tally.pseudo_labels_checked += int(checked.sum())
            tally.pseudo_labels_right += int(
                (memory.pseudo[task].labels[places[checked]] == examples.labels[checked]).sum()
            )
        held = runs.appended(memory.unfitted.get(task, []), examples, Examples.concat, 1_024)
        room = examples.room(self.settings.training_rows)
        if (self.pinned or tally.fit_error) and sum(map(len, held)) > 2 * room:
            # Merged with the fitted rows, so that no correction is dropped while the label it corrects stays.
            held = [Examples.concat([*memory.examples(task), examples]).current().bounded(room)]
            memory.fitted.pop(task, None)
        memory.unfitted[task] = held
        tally.unfitted += len(examples)
        tally.unfitted_since = now if tally.unfitted_since is None else tally.unfitted_since

    def _after_closing(self, cases: Sequence[Case], now: float) -> None:
        duplicates.note_closed(
            self.memory, np.array([case.key for case in cases if case.status != "pending"], np.int64)
        )
        spending.follow_vendor(self.tally.pace, self.tally.pending, now)

    def _classes_of(self, task: str) -> Classes:
        if task not in self._classes:
            self._classes[task] = Classes(self.memory.classes.get(task, ()), self.settings.fixed_classes(task))
        return self._classes[task]

    def _keep_classes(self) -> None:
        for task, classes in self._classes.items():
            if len(classes.names) != len(self.memory.classes.get(task, ())):
                self.memory.classes[task] = tuple(classes.names)
