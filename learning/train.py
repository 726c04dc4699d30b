"""Train: from a stream's labels and recent rows to its next model version."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa

from ..schemas.arrays import Floats, find, no_indices
from ..schemas.settings import StreamSettings
from ..schemas.stats import StreamStats, TaskClasses
from ..schemas.tasks import TaskKey
from .data.marks import marks_of, renumbered
from .data.rows import Rows
from .data.scaling import Scaler, rows_measured
from .data.storage import stored
from .graph.context import BEFORE, BELIEF, OWN, PRIOR, Blocks, block_or_default, blocks_of
from .graph.cooccurrence import count_pairs, potential, with_absent_classes
from .graph.graph import UNLABELLED, Graph, Relation, edges_of
from .graph.neighbours import with_nearest
from .graph.propagation import propagate
from .models.label_kinds import kind_of
from .models.model import Model, Scores
from .training import pseudo_labels
from .training.cross_fit import Repredicted, repredict_audits
from .training.drift import DriftDetector
from .training.task_fit import NEWEST_LABELS, evaluated, fit_task
from .training.training_set import Origin, TrainingSet

_FEWEST_A_CLASS = 5
"""Among the newest labels, for them to show the spread between classes."""


@stored("train-state")
@dataclass(frozen=True, eq=False)
class TrainState:
    """The training sets by task key, as derived from the labels up to `revision`. `classes` names their numbers."""

    revision: int = 0
    classes: dict[TaskKey, list[str]] = field(default_factory=dict)
    human: dict[TaskKey, TrainingSet] = field(default_factory=dict)
    pseudo: dict[TaskKey, TrainingSet] = field(default_factory=dict)
    widths: dict[TaskKey, int] = field(default_factory=dict)

    def updated(
        self,
        changes: Iterable[tuple[TaskKey, TrainingSet]],
        stats: StreamStats,
        widths: Mapping[TaskKey, int],
        most_rows: int,
    ) -> tuple[dict[TaskKey, TrainingSet], dict[TaskKey, TrainingSet]]:
        """The training sets after changes whose labels are numbered as in `stats`, and the rows new to them."""
        human: dict[TaskKey, TrainingSet] = {}
        new: dict[TaskKey, TrainingSet] = {}
        for task, held in self.human.items():
            if widths.get(task) == held.own.shape[1]:
                human[task] = _renumbered(held, self.classes[task], _classes(stats, task))

        for task, changed in changes:
            if task in human:
                # A row that is held keeps its context, which may be newer than that stored with its label.
                held = human[task]
                places = find(held.keys, changed.keys)
                labels, origins, known = held.labels.copy(), held.origins.copy(), places >= 0
                labels[places[known]], origins[places[known]] = changed.labels[known], changed.origins[known]
                if held.marks is not None:
                    held.marks[places[known]] = changed.targets[known]
                human[task] = replace(held, labels=labels, origins=origins)
                changed = changed.take(np.flatnonzero(~known))
            if widths.get(task) == changed.own.shape[1] and len(changed := changed.current()):
                both = TrainingSet.concat([new[task], changed] if task in new else [changed])
                new[task] = both.take(np.argsort(both.seen_at, kind="stable")).grouped().bounded(most_rows)

        for task in {**human, **new}:
            parts = [each[task] for each in (human, new) if task in each]
            human[task] = TrainingSet.concat(parts).current().grouped().bounded(most_rows)
        return {task: each for task, each in human.items() if len(each)}, new


@dataclass(frozen=True)
class Fit:
    """`checked` counts pseudo-labels whose sample has now been labelled, and `right` those that matched."""

    model: Model
    state: TrainState
    checked: int = 0
    right: int = 0
    audits: Repredicted = field(default_factory=dict)


def fit(
    previous: Model,
    state: TrainState,
    human: dict[TaskKey, TrainingSet],
    new: Mapping[TaskKey, TrainingSet],
    recent: Sequence[Rows],
    widths: Mapping[TaskKey, int],
    stats: StreamStats,
    settings: StreamSettings,
) -> Fit:
    """Fit every task that has two classes. `human` and `new` are from `state.updated`."""
    classes = {task: class_names(stats, task) for task in widths}
    recent = [rows for rows in recent if all(widths.get(task) == own.shape[1] for task, own in rows.features.items())]
    scaler_of = cache(lambda task, width: _measure(task, human, recent) if widths.get(task) == width else None)
    graph = _recent_graph(recent, human, settings.neighbours)
    if graph and settings.neighbours:
        scalers = {task: scaler for task in graph.rows.members if (scaler := scaler_of(task, widths[task]))}
        graph = with_nearest(graph, settings.neighbours, scalers)
    context = {task: blocks_of(graph, task) for task in graph.rows.members} if graph else {}
    old_scores = cache(lambda: Scores(previous, graph, context) if graph else None)

    tasks, pseudo, checked, right = {}, {}, 0, 0
    audits: Repredicted = {}
    pair_counts = {} if stats.relearn else previous.pair_counts
    for task, names in classes.items():
        outside = _outside_classes(_classes(stats, task), names)
        if task in human:
            human[task] = _with_current_context(human[task], graph, context, task)
        own = human.get(task) or _no_labels(widths[task], _classes(stats, task))
        # One class is enough for a set, which has it or not.
        choices = {
            *np.unique(own.labels),
            *outside.values(),
            *([len(names)] if outside and own.marks is not None else []),
        }
        if len(choices) < 2 or not scaler_of(task, widths[task]):
            continue

        before = previous.tasks.get(task)
        if stats.relearn or (before and (before.width, before.kind) != (widths[task], kind_of(own.targets))):
            before = None
        if before and before.classes != names[: len(before.classes)]:
            # Classes were renamed, merged or dropped, so whatever goes by their numbers starts afresh.
            before, pair_counts = replace(before, drift=DriftDetector.blank(), labels_to_renewal=0), {}
        elif before:
            earlier = [
                _renumbered(each, before.classes, _classes(stats, task)) for each in [state.pseudo.get(task)] if each
            ]
            if task in new:
                latest = int(state.human[task].seen_at.max(initial=-1)) if task in state.human else -1
                before = evaluated(before, new[task], own, latest)
                for each in earlier:
                    places = find(each.keys, new[task].keys)
                    checked += int((places >= 0).sum())
                    texts = (before.kind.texts(one, names) for one in (each.targets[places], new[task].targets))
                    right += int(np.equal(*map(np.asarray, texts))[places >= 0].sum())
            if settings.uses_teacher and before.teacher_gain > pseudo_labels.GATE:
                if (scores := old_scores()) and task in scores.probabilities:
                    sure = _pseudo_labelled(scores, task, settings, stats.samples)
                    earlier.append(_renumbered(sure, before.classes, _classes(stats, task)))
                if earlier:
                    held = TrainingSet.concat(earlier).current().grouped()
                    wanted = (find(own.keys, held.keys) < 0) & (np.isin(held.labels, own.labels) | before.multi_label)
                    wanted &= ~before.drift.stale(held.labels, held.seen_at)
                    if wanted.any():
                        pseudo[task] = held.take(np.flatnonzero(wanted)).bounded(settings.training_rows // 2)
        examples = TrainingSet.concat([own, pseudo[task]]) if task in pseudo else own
        renamed = _classes(stats, task).renamed
        weights = {renamed.get(name, name): weight for name, weight in settings.class_weights.items()}
        weighted = settings.model_copy(update={"class_weights": weights})
        tasks[task] = fit_task(task, names, outside, examples, before, scaler_of, weighted)
        changed = not before or before.drift.changes > previous.tasks[task].drift.changes
        audits |= repredict_audits(tasks[task], own, stats, settings, changed=changed)

    model = Model(previous.version + 1, tasks, {}, settings.neighbours)
    if graph:
        model = replace(model, pair_counts=with_absent_classes(_recount(Scores(model, graph, context)), pair_counts))
    return Fit(model, TrainState(stats.revision, classes, human, pseudo, dict(widths)), checked, right, audits)


def class_names(stats: StreamStats, task: TaskKey) -> list[str]:
    return list(_classes(stats, task).counts)


def _classes(stats: StreamStats, task: TaskKey) -> TaskClasses:
    return stats.classes.get(task.task, TaskClasses())


def _renumbered(held: TrainingSet, old: list[str], classes: TaskClasses) -> TrainingSet:
    """Labels from before a task took sets become sets of one. The marks are a copy."""
    if classes.multi_label:
        marks = marks_of([old[number] for number in held.labels], old) if held.marks is None else held.marks
        return replace(held, marks=renumbered(marks, old, list(classes.counts)))
    numbers = {name: number for number, name in enumerate(classes.counts)}
    return replace(held, labels=np.array([numbers.get(name, UNLABELLED) for name in old], np.int64)[held.labels])


def _no_labels(width: int, classes: TaskClasses) -> TrainingSet:
    none, blocks = no_indices(), {OWN: np.empty((0, width), np.float32)}
    return _renumbered(TrainingSet(pa.array([], pa.string()), none, none, none, none, blocks), [], classes)


def _outside_classes(state: TaskClasses, names: list[str]) -> dict[str, int]:
    numbers = {name: number for number, name in enumerate(names)}
    return {given: numbers[name] for given, name in state.outside.items() if name in numbers}


def _measure(task: TaskKey, human: Mapping[TaskKey, TrainingSet], recent: Sequence[Rows]) -> Scaler | None:
    """From recent and labelled rows alike: the labelled are few at first, and the recent may be of one class."""
    held = human.get(task)
    parts = ([held.own] if held else []) + [rows.features[task] for rows in recent if task in rows.features]
    if not parts:
        return None
    step = -(-sum(map(len, parts)) // rows_measured(parts[0].shape[1]))
    scaler = Scaler.of(np.concatenate([part[::step] for part in parts]))
    if held:
        newest = np.argsort(held.seen_at)[-NEWEST_LABELS:]
        varied = (np.unique(held.labels[newest], return_counts=True)[1] >= _FEWEST_A_CLASS).sum() > 1
        # After features have jumped for good, the jump would be all that the spread measures.
        if varied and scaler.flattens(held.own[newest]):
            return Scaler.of(held.own[newest])
    return scaler


def _recent_graph(recent: Sequence[Rows], human: Mapping[TaskKey, TrainingSet], neighbours: int) -> Graph | None:
    if not recent:
        return None
    edges = edges_of(Rows.concat([rows.without_features() for rows in recent]))
    if not len(edges.kind) and not neighbours:
        return None
    rows = Rows.concat(recent)
    labels = np.full(len(rows), UNLABELLED)
    for task, members in rows.members.items():
        if task in human:
            labels[members] = np.append(human[task].labels, UNLABELLED)[find(human[task].keys, rows.keys[members])]
    return Graph(rows, edges, labels)


def _with_current_context(
    examples: TrainingSet, graph: Graph | None, context: dict[TaskKey, Blocks], task: TaskKey
) -> TrainingSet:
    """Neighbours that came after a row was asked count too, while the row is still remembered."""
    blocks = {name: block for name, block in examples.blocks.items() if name not in (PRIOR, BELIEF)}
    if graph and task in context:
        places = find(graph.rows.keys[graph.rows.members[task]], examples.keys)
        remembered = np.flatnonzero(places >= 0)
        for name in context[task]:
            # What came before a row was known when it was asked, and may have been forgotten since.
            if name != OWN and not (name == BEFORE and name in blocks):
                current = context[task][name][places[remembered]]
                known = ~np.isnan(current[:, 0])
                blocks[name] = block_or_default(blocks, name, current.shape[1]).copy()
                blocks[name][remembered[known]] = current[known]
    return replace(examples, blocks=blocks)


def _pseudo_labelled(scores: Scores, task: TaskKey, settings: StreamSettings, samples_seen: int) -> TrainingSet:
    places, targets = pseudo_labels.pseudo_labels(scores, task, settings.teacher_confidence)
    rows = scores.graph.rows.members[task][places]
    return TrainingSet(
        scores.graph.rows.ids.take(rows),
        scores.graph.rows.keys[rows],
        targets if targets.ndim == 1 else np.zeros(len(rows), np.int64),
        np.full(len(rows), Origin.PSEUDO),
        samples_seen - len(scores.graph) + rows,
        {name: block[places] for name, block in scores.blocks[task].items()},
        None if targets.ndim == 1 else targets,
    )


def _recount(scores: Scores) -> dict[Relation, Floats]:
    """Count pairs by the new classifiers, then again by the beliefs that those first counts lead to."""
    edges, priors = scores.variables.relations, scores.variables.priors
    potentials = {relation: potential(relation, counts) for relation, counts in count_pairs(edges, priors).items()}
    return count_pairs(edges, propagate(priors, edges, potentials, iterations=5, damping=0).beliefs)
