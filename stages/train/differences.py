"""How two versions differ on recent samples, and which is right where labels can tell."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ...labeling.audits import wilson
from ...learning.models.model import Model
from ...schemas.arrays import Mask
from ...schemas.errors import LabelsieveError
from ...schemas.event_counts import EventCounts
from ...schemas.identity import text_keys
from ...schemas.tasks import TaskKey
from ..work import StreamWork
from .comparing import labelled, lone_rows, recent_rows, said_by
from .holdout_events import holdout_events

_LABELS_LOOKED_AT = 5_000


class Comparison(NamedTuple):
    """Holds how two versions differ on so many recent `samples`.

    `changes` counts those by task and each version's label. Of the `labelled` samples that neither has learnt, only the
    first is right on `first_right`, and only the second on `second_right`.
    """

    samples: int
    changes: Counter[tuple[str, str, str]]
    labelled: int
    first_right: int
    second_right: int
    events: list[dict[str, EventCounts]]
    """Each version's on the holdout set, by class."""

    @property
    def second_share(self) -> tuple[float, float] | None:
        """The 95% interval of the second's share of the samples on which only one is right."""
        decided = self.first_right + self.second_right
        return wilson(self.second_right, decided) if decided else None


class Alone(NamedTuple):
    """How a version does on rows without their neighbours, where that can be told."""

    holdout_accuracy: float | None
    agreement: float | None
    """With what it says of the same recent rows among their neighbours."""
    estimate: float | None
    """Its mean confidence on those."""


def alone(work: StreamWork, model: Model, task: TaskKey) -> Alone:
    """Return how a version does on a task's rows without their neighbours, as an exported model sees them."""
    accuracy = agreement = estimate = None
    for held_out in labelled(work, work.labels.held_out(), [task]):
        accuracy = 1 - float(held_out.mistakes(said_by(work, model, held_out.rows)[task]).any(axis=1).mean())
    if (rows := recent_rows(work)) is not None and task in (together := said_by(work, model, rows)):
        single = said_by(work, model, lone_rows(task, rows.keys[rows.members[task]], rows.features[task]))
        agreement = float((single[task].named == together[task].named).all(axis=1).mean())
        estimate = float(model.tasks[task].kind.confidence(single[task].probabilities).mean())
    return Alone(accuracy, agreement, estimate)


def compare(work: StreamWork, first: int, second: int) -> Comparison:
    """Compare two versions, given by number. Raises LabelsieveError if there is nothing to compare them on."""
    models = work.versions.get(first), work.versions.get(second)
    if (rows := recent_rows(work)) is None:
        raise LabelsieveError(f"the stream {work.name!r} holds no recent samples to compare them on")
    (one, other), changes, count = (said_by(work, model, rows) for model in models), Counter[tuple[str, str, str]](), 0
    if not (tasks := [task for task in one if task in other]):
        raise LabelsieveError(f"versions {first} and {second} share no task that has recent samples")
    for task in tasks:
        classes, count = work.classes(task.task), count + len(one[task].named)
        names = np.array(classes.names(classes.live))
        for row in np.flatnonzero((one[task].named != other[task].named).any(axis=1)):
            before, after = (", ".join(names[said[task].named[row]]) or "(none)" for said in (one, other))
            changes[task.task, before, after] += 1

    first_wrong, second_wrong = _mistakes_on_unlearnt(work, models, tasks)
    return Comparison(
        count,
        changes,
        len(first_wrong),
        int((second_wrong & ~first_wrong).sum()),
        int((first_wrong & ~second_wrong).sum()),
        [holdout_events(work, model) for model in models],
    )


def _mistakes_on_unlearnt(work: StreamWork, models: tuple[Model, Model], tasks: list[TaskKey]) -> Mask:
    """Return (2, samples): where each version is wrong, among the labelled samples that neither has learnt."""
    keys = [*work.labels.held_out(), *(key for key, _ in work.labels.annotators(_LABELS_LOOKED_AT))]
    wrong: list[Mask] = [np.empty((2, 0), bool)]
    for samples in labelled(work, keys, tasks):
        learnt = np.concatenate([text_keys(model.tasks[samples.task].trained_on.ids) for model in models])
        both = np.stack(
            [samples.mistakes(said_by(work, model, samples.rows)[samples.task]).any(axis=1) for model in models]
        )
        wrong.append(both[:, ~np.isin(samples.rows.keys, learnt)])
    return np.hstack(wrong)
