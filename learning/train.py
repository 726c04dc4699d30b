"""Train: from a stream's labels and recent rows to its next model version."""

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
"""Among the newest labels, for them to show the spread between classes."""
_SPREAD_A_LABEL = 20
_FEWEST_SPREAD = 1_000
_MOST_SPREAD = 4_000
"""Unlabelled rows that labels spread to. Finding their neighbours is quadratic."""


@dataclass(frozen=True)
class FitInput:
    """`human` and `new` are from `state.updated`. With `relearn`, nothing is kept of the `previous` model."""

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
    """`checked` counts pseudo-labels whose sample has now been labelled, and `right` those that matched."""

    model: Model
    state: TrainState
    checked: int
    right: int
    audits: Repredicted


def fit(given: FitInput) -> Fit:
    """Fit every task that has two classes."""
    return _Fitting(given).result()


class _Fitting:
    def __init__(self, given: FitInput) -> None:
        self._given, widths = given, given.widths
        self._human = dict(given.human)
        self._recent = recent = [
            rows for rows in given.recent if all(widths.get(t) == own.shape[1] for t, own in rows.features.items())
        ]
        self._scaler_of = cache(
            lambda task, width: _measure(task, given, recent) if widths.get(task) == width else None
        )
        neighbours = given.settings.neighbours
        graph = _recent_graph(recent, given.human, neighbours) if given.settings.context else None
        if graph and neighbours:
            scalers = {task: scaler for task in graph.rows.members if (scaler := self._scaler_of(task, widths[task]))}
            graph = with_nearest(graph, neighbours, scalers)
        self._graph = graph
        self._context = {task: blocks_of(graph, task) for task in graph.rows.members} if graph else {}
        self._pair_counts = {} if given.relearn else given.previous.pair_counts
        self._pseudo: dict[TaskKey, TrainingSet] = {}
        self._audits: Repredicted = {}
        self._checked = self._right = 0

    def result(self) -> Fit:
        given = self._given
        tasks = {task: fitted for task in given.widths if (fitted := self._fit_task(task))}
        model = Model(given.previous.version + 1, tasks, {}, given.settings.neighbours).knowing(given.columns)
        if self._graph:
            counts = _recount(Scores(model, self._graph, self._context))
            model = replace(model, pair_counts=with_absent_classes(counts, self._pair_counts))
        names = {task: given.classes[task].names for task in given.widths}
        state = TrainState(0, names, self._human, self._pseudo, dict(given.widths))
        return Fit(model, state, self._checked, self._right, self._audits)

    def _fit_task(self, task: TaskKey) -> TaskModel | None:
        given, classes, width = self._given, self._given.classes[task], self._given.widths[task]
        if task in self._human:
            self._human[task] = _with_current_context(self._human[task], self._graph, self._context, task)
        own = self._learnable(task, self._human.get(task)) or _no_labels(width, classes)
        if not (_has_two_classes(own, classes) and self._scaler_of(task, width)):
            return None
        before = self._starting_point(task, own)
        examples = TrainingSet.concat([own, self._pseudo[task]]) if task in self._pseudo else own
        settings = given.settings.model_copy(update={"class_weights": classes.weights})
        families, unlabelled = given.families.get(task, {}), self._unlabelled(task, own)
        about = Task(task, classes.names, settings, self._scaler_of, classes.outside, families, unlabelled)
        fitted = fit_task(about, examples, before, partial(self._jumps, task))
        changed = not before or before.drift.changes > given.previous.tasks[task].drift.changes
        self._audits |= repredict_audits(about, fitted, own, given.audits, changed=changed)
        return fitted

    def _learnable(self, task: TaskKey, examples: TrainingSet | None) -> TrainingSet | None:
        if examples is None or not len(left_out := self._given.left_out.get(task, ())):
            return examples
        return examples.take(np.flatnonzero(~np.isin(examples.keys, left_out)))

    def _jumps(self, task: TaskKey, encoder: Encoder, labelled: Floats) -> Jumps | None:
        if not (self._graph and task in self._graph.rows.members):
            return None
        return Jumps.fit(self._graph, task, encoder.own, labelled)

    def _unlabelled(self, task: TaskKey, own: TrainingSet) -> Floats | None:
        """Recent rows for the labels to spread to, while they are few."""
        parts = [rows for rows in self._recent if task in rows.features]
        wanted = (
            self._given.settings.spreads_labels
            and own.marks is None
            and has_few_labels(np.bincount(own.labels, own.run_weights()))
        )
        if not (parts and wanted):
            return None
        keys = np.concatenate([rows.keys[rows.members[task]] for rows in parts])
        # Keys are hashes, so their order is a fair draw that is the same at every refit.
        drawn = np.setdiff1d(keys, own.keys)[: min(_SPREAD_A_LABEL * len(own) + _FEWEST_SPREAD, _MOST_SPREAD)]
        if len(drawn) < len(own):
            return None
        return np.concatenate([rows.features[task][np.isin(rows.keys[rows.members[task]], drawn)] for rows in parts])

    def _starting_point(self, task: TaskKey, own: TrainingSet) -> TaskModel | None:
        """The last model, judged on the new labels. It also chooses the pseudo-labels."""
        given, classes = self._given, self._given.classes[task]
        before = given.previous.tasks.get(task)
        if given.relearn or not before or (before.width, before.kind) != (given.widths[task], kind_of(own.targets)):
            return None
        numbers = classes.numbers(before.classes, given.previous.edition)
        if not np.array_equal(numbers, np.arange(len(numbers))):
            # Classes were merged or dropped, so whatever goes by their numbers starts afresh.
            self._pair_counts = {}
            return replace(before, drift=DriftDetector.blank(), labels_to_renewal=0)
        pseudo = [renumbered(each, numbers, classes) for each in [given.state.pseudo.get(task)] if each]
        if new := self._learnable(task, given.new.get(task)):
            latest = int(given.state.human[task].seen_at.max(initial=-1)) if task in given.state.human else -1
            before = evaluated(before, new, own, latest)
            for each in pseudo:
                self._check(each, new)
        if given.settings.uses_teacher and before.teacher_gain > pseudo_labels.GATE:
            if (scores := self._old_scores) and task in scores.probabilities:
                sure = _pseudo_labelled(scores, task, given.settings, given.samples_seen)
                pseudo.append(renumbered(sure, numbers, classes))
            if pseudo:
                self._keep_pseudo_labels(task, TrainingSet.concat(pseudo).current().grouped(), own, before)
        return before

    def _check(self, pseudo: TrainingSet, new: TrainingSet) -> None:
        places = find(pseudo.keys, new.keys)
        guessed, given = pseudo.targets[places[places >= 0]], new.targets[places >= 0]
        self._checked += len(given)
        self._right += int((guessed == given if given.ndim == 1 else ((guessed > 0) == (given > 0)).all(axis=1)).sum())

    def _keep_pseudo_labels(self, task: TaskKey, held: TrainingSet, own: TrainingSet, before: TaskModel) -> None:
        wanted = (find(own.keys, held.keys) < 0) & (np.isin(held.labels, own.labels) | before.multi_label)
        wanted &= ~before.drift.stale(held.labels, held.seen_at)
        if wanted.any():
            self._pseudo[task] = held.take(np.flatnonzero(wanted)).bounded(self._given.settings.training_rows // 2)

    @cached_property
    def _old_scores(self) -> Scores | None:
        return Scores(self._given.previous, self._graph, self._context) if self._graph else None


def _has_two_classes(own: TrainingSet, classes: TaskClasses) -> bool:
    """With outside probabilities, one class is enough for a set, which has it or not."""
    met = {*np.unique(own.labels).tolist(), *classes.outside.values()}
    return len(met) > 1 or bool(classes.outside and classes.multi_label)


def _no_labels(width: int, classes: TaskClasses) -> TrainingSet:
    none, blocks = no_indices(), {OWN: np.empty((0, width), np.float32)}
    return renumbered(TrainingSet(pa.array([], pa.string()), none, none, none, none, blocks), none, classes)


def _measure(task: TaskKey, given: FitInput, recent: Sequence[Rows]) -> Scaler | None:
    """From recent and labelled rows alike: the labelled are few at first, and the recent may be of one class."""
    held, columns = given.human.get(task), given.columns.get(task)
    parts = ([held.own[np.argsort(held.seen_at)]] if held else []) + [
        rows.features[task] for rows in recent if task in rows.features
    ]
    if not parts:
        return None
    step = -(-sum(map(len, parts)) // rows_measured(parts[0].shape[1]))
    usual = np.concatenate([part[::step] for part in parts])
    labelled = (held.own, held.labels) if held else (usual[:0], no_indices())
    preparation = Preparation.of(columns, usual, *labelled) if columns else None
    scaler = Scaler.of(usual, preparation)
    if held:
        newest = np.argsort(held.seen_at)[-NEWEST_LABELS:]
        varied = (np.unique(held.labels[newest], return_counts=True)[1] >= _FEWEST_A_CLASS).sum() > 1
        # After features have jumped for good, the jump would be all that the spread measures.
        if varied and scaler.flattens(held.own[newest]):
            return Scaler.of(held.own[newest], preparation)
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
