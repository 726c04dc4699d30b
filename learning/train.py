"""Train: from a stream's labels and recent rows to its next model version.

The Train stage gathers a `FitInput` and calls `fit`. This module prepares what all tasks share, such as the graph of
recent rows and the scalers, and `training.task_fit` fits each task.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa

from ..schemas.arrays import Floats, Indices, Keys, find, no_indices
from ..schemas.learning_settings import LearningSettings
from ..schemas.tasks import TaskKey
from .columns.preparation import Preparation
from .columns.task_columns import TaskColumns
from .data.rows import Rows
from .data.scaling import Scaler, rows_measured
from .graph.context import BEFORE, OWN, VERDICTS, Blocks, block_or_default, blocks_of
from .graph.cooccurrence import count_pairs, potential, with_absent_classes
from .graph.graph import UNLABELLED, Graph, Relation, edges_of
from .graph.jumps import Jumps
from .graph.neighbours import with_nearest
from .graph.propagation import propagate
from .models.encoder import Encoder
from .models.label_kinds import kind_of
from .models.model import Model
from .models.scores import Scores
from .models.task_model import TaskModel
from .training import pseudo_labels
from .training.audits import Audited, Repredicted, repredict_audits
from .training.drift import DriftDetector
from .training.new_labels import evaluated
from .training.state import TaskClasses, TrainState, renumbered
from .training.task_fit import NEWEST_LABELS, Task, fit_task
from .training.training_set import Origin, TrainingSet, has_few_labels

_FEWEST_A_CLASS = 5
"""The newest labels show the spread between classes if two classes have this many among them."""
_SPREAD_A_LABEL = 20
_FEWEST_SPREAD = 1_000
_MOST_SPREAD = 4_000
"""Unlabelled rows that labels spread to. Finding their neighbours is quadratic."""


@dataclass(frozen=True)
class FitInput:
    """All that a fit reads. `audits` says which audits were answered, and `families` has a sensor's columns by kind.

    `human` and `new` are from `state.updated`. With `relearn`, nothing is kept of the `previous` model.
    """

    previous: Model
    state: TrainState
    human: Mapping[TaskKey, TrainingSet]
    new: Mapping[TaskKey, TrainingSet]
    recent: Sequence[Rows]
    widths: Mapping[TaskKey, int]
    classes: Mapping[TaskKey, TaskClasses]
    audits: Audited
    samples_seen: int
    relearn: bool
    settings: LearningSettings
    columns: Mapping[TaskKey, TaskColumns] = field(default_factory=dict)
    families: Mapping[TaskKey, Mapping[str, Indices]] = field(default_factory=dict)
    left_out: Mapping[TaskKey, Keys] = field(default_factory=dict)
    """Labelled samples that stay in the state, and are not learnt."""


@dataclass(frozen=True)
class Fit:
    """The new version, and the state to keep for the next fit.

    `checked` counts pseudo-labels whose sample has now been labelled, and `right` those that matched.
    """

    model: Model
    state: TrainState
    checked: int
    right: int
    audits: Repredicted


def fit(inputs: FitInput) -> Fit:
    """Fit every task that has two classes."""
    return _Fitting(inputs).result()


class _Fitting:
    """One call of `fit`. It holds what the tasks share, and gathers their results."""

    def __init__(self, inputs: FitInput) -> None:
        self._inputs = inputs
        self._human = dict(inputs.human)
        self._recent = [rows for rows in inputs.recent if _has_widths(rows, inputs.widths)]
        self._scaler_of = cache(partial(_scaler_at_width, inputs, self._recent))
        self._graph = graph = self._graph_of_recent_rows()
        self._context = {task: blocks_of(graph, task) for task in graph.rows.members} if graph else {}
        self._pair_counts = {} if inputs.relearn else inputs.previous.pair_counts
        self._pseudo: dict[TaskKey, TrainingSet] = {}
        self._audits: Repredicted = {}
        self._checked = self._right = 0

    def _graph_of_recent_rows(self) -> Graph | None:
        """Return the recent rows with their edges, or None if they have none or context is turned off."""
        settings, widths = self._inputs.settings, self._inputs.widths
        if not settings.context:
            return None
        graph = _recent_graph(self._recent, self._inputs.human, settings.neighbours)
        if not (graph and settings.neighbours):
            return graph
        scalers = {task: scaler for task in graph.rows.members if (scaler := self._scaler_of(task, widths[task]))}
        return with_nearest(graph, settings.neighbours, scalers)

    def result(self) -> Fit:
        """Fit each task, and then count how its classes meet along the edges."""
        inputs = self._inputs
        tasks = {task: fitted for task in inputs.widths if (fitted := self._fit_task(task))}
        model = Model(inputs.previous.version + 1, tasks, {}, inputs.settings.neighbours).knowing(inputs.columns)
        if self._graph:
            counts = _recount(Scores(model, self._graph, self._context))
            model = replace(model, pair_counts=with_absent_classes(counts, self._pair_counts))
        names = {task: inputs.classes[task].names for task in inputs.widths}
        state = TrainState(0, names, self._human, self._pseudo, dict(inputs.widths))
        return Fit(model, state, self._checked, self._right, self._audits)

    def _fit_task(self, task: TaskKey) -> TaskModel | None:
        """Return the task's new model, or None if it has too little to learn from."""
        inputs, classes, width = self._inputs, self._inputs.classes[task], self._inputs.widths[task]
        if task in self._human:
            self._human[task] = _with_current_context(self._human[task], self._graph, self._context, task)
        human = self._learnable(task, self._human.get(task)) or _no_labels(width, classes)
        if not (_has_two_classes(human, classes) and self._scaler_of(task, width)):
            return None
        before = self._starting_point(task, human)
        examples = TrainingSet.concat([human, self._pseudo[task]]) if task in self._pseudo else human
        settings = inputs.settings.model_copy(update={"class_weights": classes.weights})
        families, unlabelled = inputs.families.get(task, {}), self._unlabelled(task, human)
        about = Task(task, classes.names, settings, self._scaler_of, classes.outside, families, unlabelled)
        fitted = fit_task(about, examples, before, partial(self._jumps, task))
        changed = not before or before.drift.changes > inputs.previous.tasks[task].drift.changes
        self._audits |= repredict_audits(about, fitted, human, inputs.audits, changed=changed)
        return fitted

    def _learnable(self, task: TaskKey, examples: TrainingSet | None) -> TrainingSet | None:
        """Return the examples without those that are to be left out."""
        left_out = self._inputs.left_out.get(task, ())
        if examples is None or not len(left_out):
            return examples
        return examples.take(np.flatnonzero(~np.isin(examples.keys, left_out)))

    def _jumps(self, task: TaskKey, encoder: Encoder, labelled: Floats) -> Jumps | None:
        if not (self._graph and task in self._graph.rows.members):
            return None
        return Jumps.fit(self._graph, task, encoder.own, labelled)

    def _unlabelled(self, task: TaskKey, human: TrainingSet) -> Floats | None:
        """Return recent rows for the labels to spread to, while they are few."""
        parts = [rows for rows in self._recent if task in rows.features]
        wanted = (
            self._inputs.settings.spreads_labels
            and human.marks is None
            and has_few_labels(np.bincount(human.labels, human.run_weights()))
        )
        if not (parts and wanted):
            return None
        keys = np.concatenate([rows.keys[rows.members[task]] for rows in parts])
        # Keys are hashes, so their order is a fair draw that is the same at every refit.
        drawn = np.setdiff1d(keys, human.keys)[: min(_SPREAD_A_LABEL * len(human) + _FEWEST_SPREAD, _MOST_SPREAD)]
        if len(drawn) < len(human):
            return None
        return np.concatenate([rows.features[task][np.isin(rows.keys[rows.members[task]], drawn)] for rows in parts])

    def _starting_point(self, task: TaskKey, human: TrainingSet) -> TaskModel | None:
        """Return the last model, judged on the new labels, or None to start afresh. Also choose the pseudo-labels."""
        inputs, classes = self._inputs, self._inputs.classes[task]
        before = inputs.previous.tasks.get(task)
        if inputs.relearn or not before or (before.width, before.kind) != (inputs.widths[task], kind_of(human.targets)):
            return None
        numbers = classes.numbers(before.classes, inputs.previous.edition)
        if not np.array_equal(numbers, np.arange(len(numbers))):
            # Classes were merged or dropped, so whatever goes by their numbers starts afresh.
            self._pair_counts = {}
            return replace(before, drift=DriftDetector.blank(), labels_to_renewal=0)

        stored_pseudo = inputs.state.pseudo.get(task)
        old_pseudo = renumbered(stored_pseudo, numbers, classes) if stored_pseudo else None
        if new := self._learnable(task, inputs.new.get(task)):
            before = evaluated(before, new, human, self._newest_learnt(task))
            if old_pseudo is not None:
                self._check_pseudo_labels(old_pseudo, new)
        self._choose_pseudo_labels(task, old_pseudo, numbers, human, before)
        return before

    def _newest_learnt(self, task: TaskKey) -> int:
        """Return the `seen_at` of the newest label that the last model was fitted on, or -1."""
        learnt = self._inputs.state.human
        return int(learnt[task].seen_at.max(initial=-1)) if task in learnt else -1

    def _choose_pseudo_labels(
        self, task: TaskKey, old_pseudo: TrainingSet | None, numbers: Indices, human: TrainingSet, before: TaskModel
    ) -> None:
        """While beliefs beat the classifier, keep the old pseudo-labels and add those of the recent rows."""
        inputs = self._inputs
        if not (inputs.settings.uses_teacher and before.teacher_gain > pseudo_labels.GATE):
            return
        parts = [] if old_pseudo is None else [old_pseudo]
        scores = self._old_scores
        if scores and task in scores.probabilities:
            sure = _pseudo_labelled(scores, task, inputs.settings, inputs.samples_seen)
            parts.append(renumbered(sure, numbers, inputs.classes[task]))
        if parts:
            self._keep_pseudo_labels(task, TrainingSet.concat(parts).current().grouped(), human, before)

    def _check_pseudo_labels(self, pseudo: TrainingSet, new: TrainingSet) -> None:
        """Count the pseudo-labels whose samples now have a person's label, and those that were right."""
        places = find(pseudo.keys, new.keys)
        guessed, answered = pseudo.targets[places[places >= 0]], new.targets[places >= 0]
        is_right = guessed == answered if answered.ndim == 1 else ((guessed > 0) == (answered > 0)).all(axis=1)
        self._checked += len(answered)
        self._right += int(is_right.sum())

    def _keep_pseudo_labels(self, task: TaskKey, pseudo: TrainingSet, human: TrainingSet, before: TaskModel) -> None:
        """Keep those that no person has labelled, of classes that people have given, and from after any drift."""
        wanted = (find(human.keys, pseudo.keys) < 0) & (np.isin(pseudo.labels, human.labels) | before.multi_label)
        wanted &= ~before.drift.stale(pseudo.labels, pseudo.seen_at)
        if wanted.any():
            self._pseudo[task] = pseudo.take(np.flatnonzero(wanted)).bounded(self._inputs.settings.training_rows // 2)

    @cached_property
    def _old_scores(self) -> Scores | None:
        """What the last version makes of the recent rows."""
        return Scores(self._inputs.previous, self._graph, self._context) if self._graph else None


def _has_two_classes(human: TrainingSet, classes: TaskClasses) -> bool:
    """Return whether the labels and the samples' own probabilities name enough classes for a model.

    With outside probabilities, one class is enough for a set, which has it or not.
    """
    met = {*np.unique(human.labels).tolist(), *classes.outside.values()}
    return len(met) > 1 or bool(classes.outside and classes.multi_label)


def _no_labels(width: int, classes: TaskClasses) -> TrainingSet:
    none, blocks = no_indices(), {OWN: np.empty((0, width), np.float32)}
    return renumbered(TrainingSet(pa.array([], pa.string()), none, none, none, none, blocks), none, classes)


def _has_widths(rows: Rows, widths: Mapping[TaskKey, int]) -> bool:
    return all(widths.get(task) == features.shape[1] for task, features in rows.features.items())


def _scaler_at_width(inputs: FitInput, recent: Sequence[Rows], task: TaskKey, width: int) -> Scaler | None:
    """Return a scaler for the task's features, unless `width` is no longer the task's."""
    return _measure_scaler(task, inputs, recent) if inputs.widths.get(task) == width else None


def _measure_scaler(task: TaskKey, inputs: FitInput, recent: Sequence[Rows]) -> Scaler | None:
    """Return a scaler for the task's features, or None if it has no rows.

    Recent and labelled rows count alike: the labelled are few at first, and the recent may be of one class.
    """
    human, columns = inputs.human.get(task), inputs.columns.get(task)
    parts = [human.own[np.argsort(human.seen_at)]] if human else []
    parts += [rows.features[task] for rows in recent if task in rows.features]
    if not parts:
        return None
    step = -(-sum(map(len, parts)) // rows_measured(parts[0].shape[1]))
    usual = np.concatenate([part[::step] for part in parts])
    labelled = (human.own, human.labels) if human else (usual[:0], no_indices())
    scaler = Scaler.of(usual, Preparation.of(columns, usual, *labelled) if columns else None)
    return _remeasured_after_a_jump(scaler, human) if human else scaler


def _remeasured_after_a_jump(scaler: Scaler, human: TrainingSet) -> Scaler:
    """Return a scaler of only the newest labels if this one cannot tell them apart, or else this one.

    After features have jumped for good, the jump would be all that the spread measures.
    """
    newest = np.argsort(human.seen_at)[-NEWEST_LABELS:]
    class_sizes = np.unique(human.labels[newest], return_counts=True)[1]
    if (class_sizes >= _FEWEST_A_CLASS).sum() > 1 and scaler.flattens(human.own[newest]):
        return Scaler.of(human.own[newest], scaler.preparation)
    return scaler


def _recent_graph(recent: Sequence[Rows], human: Mapping[TaskKey, TrainingSet], neighbours: int) -> Graph | None:
    """Return the graph of the recent rows with people's labels, or None if it would have no edges."""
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
    """Return the examples with their neighbours' blocks as they are now.

    Neighbours that came after a row was asked count too, while the row is still remembered.
    """
    blocks = {name: block for name, block in examples.blocks.items() if name not in VERDICTS}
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


def _pseudo_labelled(scores: Scores, task: TaskKey, settings: LearningSettings, samples_seen: int) -> TrainingSet:
    """Return the rows of the graph whose beliefs are sure enough to learn from, with those as their labels."""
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
