"""Judges a new fit: against the serving version on the holdout set, against an older one, and by its annotators."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from ...labeling.stats.train import Gain, Review, Suspect
from ...labeling.worth import Differences, gain_of
from ...learning.data.marks import ABSENT, PRESENT
from ...learning.data.validation import contents_of
from ...learning.events.quality import EventQuality
from ...learning.models.model import Model
from ...learning.models.task_model import TaskModel
from ...learning.train import Fit
from ...learning.training.contradictions import contradiction
from ...schemas.arrays import Doubles, Floats, Mask, find, no_indices
from ...schemas.event_counts import EventCounts
from ...schemas.identity import content_keys, text_keys
from ...schemas.tasks import TaskKey
from ..work import StreamWork
from .comparing import Labelled, Said, labelled, recent_rows, said_by
from .holdout_events import event_quality, recordings_among

_CHANCE = 0.025
"""That a version which is as good is kept back: for its accuracy, for all its classes together, and for its events."""
_UNLEARNT_SHARE = 0.95
"""Events are compared only if the serving version has not learnt this much of the holdout set."""
_GROWTH = 1.15
"""The gain is measured again once the labels have grown by this factor, so that it costs a small share of the fits."""
_FEWEST_GROWTH = 1.3
_LABELS_COMPARED = 1_500


def review(work: StreamWork, result: Fit, labels: int) -> tuple[Review, float | None]:
    """Return the stream's review if this fit of so many `labels` is published, and the fit's holdout accuracy."""
    holdout, last_review = _HoldoutSet(work, list(result.model.tasks)), work.stats.review
    new, serving, worse = _on_holdout(work, result, holdout)
    worse = None if work.stats.backlog.must_serve else worse
    will_serve = serving if worse else new
    is_fresh = last_review.gain and last_review.gain.after <= labels < _GROWTH * last_review.gain.after
    return Review(
        holdout_samples=len(holdout.keys),
        holdout_accuracy=will_serve.accuracy,
        holdout_events=will_serve.events.by_class if will_serve.events else {},
        kept_back=worse,
        gain=last_review.gain if is_fresh else _gain(work, result.model, labels, holdout),
        suspect=_suspect(work, result),
    ), new.accuracy


class _HoldoutResult(NamedTuple):
    accuracy: float | None = None
    events: EventQuality | None = None


class _HoldoutSet:
    """Holds the held-out samples of some tasks, so that one review reads them once and each version predicts once."""

    def __init__(self, work: StreamWork, tasks: list[TaskKey]) -> None:
        self.keys = work.labels.held_out()
        self.by_task = list(labelled(work, self.keys, tasks))
        self._work = work
        self._said: dict[tuple[int, TaskKey], Said | None] = {}

    def said_by(self, model: Model, samples: Labelled) -> Said | None:
        key = model.version, samples.task
        if key not in self._said:
            self._said[key] = said_by(self._work, model, samples.rows).get(samples.task)
        return self._said[key]


def _on_holdout(
    work: StreamWork, result: Fit, holdout: _HoldoutSet
) -> tuple[_HoldoutResult, _HoldoutResult, str | None]:
    """Return how the new version and the serving one do, and why the new one is worse, if it is."""
    model = result.model
    serving = work.versions.serving() if holdout.keys else model
    right, compared = _mistakes_on_holdout(holdout, result, serving)
    recordings = list(recordings_among(work, holdout.by_task))
    new = _HoldoutResult(float(np.concatenate(right).mean()) if right else None, event_quality(work, model, recordings))
    if not compared:
        return new, _HoldoutResult(), None
    new_wrong = np.concatenate([mistakes.any(axis=1) for _, mistakes, _ in compared])
    old_wrong = np.concatenate([mistakes.any(axis=1) for _, _, mistakes in compared])
    old = _HoldoutResult(1 - float(old_wrong.mean()), event_quality(work, serving, recordings))
    reasons = _shortfalls(work, new_wrong, old_wrong, compared)
    if len(old_wrong) >= _UNLEARNT_SHARE * sum(len(part.rows) for part in holdout.by_task):
        reasons = chain(reasons, _event_shortfalls(new.events, old.events))
    return new, old, next(reasons, None)


def _mistakes_on_holdout(
    holdout: _HoldoutSet, result: Fit, serving: Model
) -> tuple[list[Mask], list[tuple[TaskKey, Mask, Mask]]]:
    """Return, by task, which rows the new version gets right, and both versions' mistakes on the unlearnt rows."""
    right, compared = [], []
    for samples in holdout.by_task:
        new_said = holdout.said_by(result.model, samples)
        if new_said is None:
            continue
        mistakes = samples.mistakes(new_said)
        right.append(np.asarray(~mistakes.any(axis=1)))
        old_said = holdout.said_by(serving, samples)
        if old_said is None:
            continue
        is_unlearnt = ~_was_learnt(serving, samples, result)
        if is_unlearnt.any():
            compared.append((samples.task, mistakes[is_unlearnt], samples.mistakes(old_said)[is_unlearnt]))
    return right, compared


def _was_learnt(serving: Model, held_out: Labelled, result: Fit) -> Mask:
    """Return the held-out rows that a version was fitted on, or on a copy of. It would beat any other on them."""
    learnt, examples = serving.tasks[held_out.task].trained_on.human.keys, result.state.human.get(held_out.task)
    contents = content_keys(held_out.task, examples.own[np.isin(examples.keys, learnt)]) if examples else no_indices()
    is_copy = np.isin(contents_of(held_out.rows), contents)
    # Where equal rows are common, the new version has learnt them too.
    if examples and is_copy.any():
        kept = np.isin(examples.keys, result.model.tasks[held_out.task].trained_on.human.keys)
        is_copy &= ~np.isin(contents_of(held_out.rows), content_keys(held_out.task, examples.own[kept]))
    return np.isin(held_out.rows.keys, learnt) | is_copy


def _event_shortfalls(new: EventQuality | None, old: EventQuality | None) -> Iterator[str]:
    """Yield the ways in which the new version's events are worse by more than chance.

    A short fault is a few samples, so a version may lose it and be as accurate.
    """
    if not (new and old and new.by_class):
        return
    now, before = (EventCounts.total(each.by_class.values()) for each in (new, old))
    if 2 * _chance_of_so_many(~new.is_found, ~old.is_found) < _CHANCE:
        yield f"it misses {now.missed:,} events of the holdout set, and the serving version {before.missed:,}"
    if 2 * bdtr(before.false, now.false + before.false, 0.5) < _CHANCE:
        yield f"it gives {now.false:,} false events on the holdout set, and the serving version {before.false:,}"


def _shortfalls(work: StreamWork, new: Mask, old: Mask, by_task: list[tuple[TaskKey, Mask, Mask]]) -> Iterator[str]:
    """Yield the ways in which the new version is worse by more than chance, from both versions' mistakes."""
    if _chance_of_so_many(new, old) < _CHANCE:
        yield f"it gets {1 - new.mean():.1%} of the holdout set right, and the serving version {1 - old.mean():.1%}"
    tests = sum(int((new_mistakes | old_mistakes).any(axis=0).sum()) for _, new_mistakes, old_mistakes in by_task)
    for task, new_mistakes, old_mistakes in by_task:
        chances, classes = _chance_of_so_many(new_mistakes, old_mistakes), work.classes(task.task)
        worst = int(chances.argmin())
        if chances[worst] * max(tests, 1) < _CHANCE:
            name = classes.names(classes.live)[worst]
            yield (
                f"it makes {new_mistakes[:, worst].sum():,} mistakes about the class {name!r}"
                f" on the holdout set, and the serving version {old_mistakes[:, worst].sum():,}"
            )


def _chance_of_so_many(new: Mask, old: Mask) -> Doubles:
    """Return each column's p-value for the new version making more mistakes: McNemar's exact test, one-sided."""
    return np.asarray(bdtr((old & ~new).sum(axis=0), (new != old).sum(axis=0), 0.5))


def _gain(work: StreamWork, model: Model, labels: int, holdout: _HoldoutSet) -> Gain | None:
    """Return the gain in accuracy since the kept version that is nearest to half as many labels, if there is one."""
    versions = work.versions
    by_labels = {versions.note(number)["human_labels"]: number for number in versions.kept()}
    earlier = {count: number for count, number in by_labels.items() if 0 < _FEWEST_GROWTH * count <= labels}
    if not earlier or (rows := recent_rows(work)) is None:
        return None
    before = min(earlier, key=lambda count: abs(math.log(2 * count / labels)))
    old = versions.get(earlier[before])
    new_said, old_said = said_by(work, model, rows), said_by(work, old, rows)
    leads, doubts, count = [np.empty(0)], [], 0
    for task in new_said.keys() & old_said.keys():
        probabilities, task_model = new_said[task].probabilities, model.tasks[task]
        sure, other = (_probability_of(said[task].named, probabilities, task_model) for said in (new_said, old_said))
        leads.append((sure - other)[(new_said[task].named != old_said[task].named).any(axis=1)])
        doubts.append(1 - sure)
        count += len(sure)
    if not count:
        return None
    lead, outcomes = np.concatenate(leads), list(_outcomes(work, model, old, holdout))
    differences = Differences(
        count, len(lead), float(lead.mean()) if len(lead) else 0, len(outcomes), outcomes.count(1), outcomes.count(-1)
    )
    bought = work.stats.purchases.spent - versions.note(earlier[before])["labels_bought"]
    return gain_of(differences, before, labels, float(np.concatenate(doubts).mean()))._replace(bought=bought)


def _probability_of(named: Mask, probabilities: Floats, model: TaskModel) -> Floats:
    """Return the probability of the label that each row names. It is 0 for a class that has been dropped."""
    if model.multi_label:
        return model.kind.chance(probabilities, np.where(named, PRESENT, ABSENT))
    return np.asarray(model.kind.chance(probabilities, named.argmax(axis=1)) * named.any(axis=1))


def _outcomes(work: StreamWork, model: Model, old: Model, holdout: _HoldoutSet) -> Iterator[int]:
    """Yield, for random labelled samples on which the two differ, 1 if the new one is right, -1 if the old is, or 0."""
    for samples in holdout.by_task:
        if samples.task in old.tasks:
            yield from _wins(samples, holdout.said_by(model, samples), holdout.said_by(old, samples), old)
    yield from _audit_outcomes(work, model, old)


def _audit_outcomes(work: StreamWork, model: Model, old: Model) -> Iterator[int]:
    """Yield the same for the audits. The new version has learnt them, so their stored predictions stand for it."""
    audits = {
        key: audit
        for key, audit in work.stats.audits.items()
        if audit.label is not None and audit.version > old.version
    }
    for samples in labelled(work, list(audits), [task for task in model.tasks if task in old.tasks]):
        new_said, old_said = (said_by(work, version, samples.rows).get(samples.task) for version in (model, old))
        if new_said is not None:
            live = work.classes(samples.task.task).live
            for row, key in enumerate(samples.rows.keys.tolist()):
                new_said.named[row] = np.isin(live, audits[key].predicted or ())
        yield from _wins(samples, new_said, old_said, old)


def _wins(samples: Labelled, new_said: Said | None, old_said: Said | None, old: Model) -> list[int]:
    """Return the outcome of each row on which the two differ, and which the `old` version has not learnt."""
    if new_said is None or old_said is None:
        return []
    is_unlearnt = ~np.isin(samples.rows.keys, text_keys(old.tasks[samples.task].trained_on.ids))
    outcomes = samples.mistakes(old_said).any(axis=1).astype(int) - samples.mistakes(new_said).any(axis=1)
    return list(outcomes[is_unlearnt & (new_said.named != old_said.named).any(axis=1)].tolist())


def _suspect(work: StreamWork, result: Fit) -> Suspect | None:
    """Return an annotator whose labels contradict the others' on similar samples, where no votes can show that."""
    if not any(work.stats.requests.annotators) or work.settings.votes > 1:
        return None
    keys, names = list(zip(*work.labels.annotators(_LABELS_COMPARED), strict=True)) or ((), ())
    people, numbers = np.unique(names, return_inverse=True)
    if len(people) < 2:
        return None
    for task, examples in result.state.human.items():
        if task not in result.model.tasks or examples.marks is not None:
            continue
        rows, task_model = find(examples.keys, np.array(keys, np.int64)), result.model.tasks[task]
        is_example = rows >= 0
        scaled = task_model.encoder.own.apply(examples.own[rows[is_example]])
        if not len(scaled):
            continue
        finding = contradiction(scaled, examples.labels[rows[is_example]], numbers[is_example])
        if finding and people[finding.annotator]:
            classes = work.classes(task.task)
            given, expected = (None if n is None else classes.exactly(task_model.classes[n]) for n in finding[1:3])
            return Suspect(str(people[finding.annotator]), task.task, given, expected)
    return None
