"""A model version, and what it makes of a graph of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Floats, Indices, Mask
from ...schemas.codecs.outputs import LABELS, PREDICTIONS
from ...schemas.errors import LabelsieveError
from ...schemas.identity import text_keys
from ...schemas.samples import DEFAULT_TASK, Fault, Samples, rows_by_task, widths, with_column
from ...schemas.tasks import TaskKey
from ..columns.stream_columns import StreamColumns, Widths
from ..columns.task_columns import TaskColumns
from ..data.marks import PRESENT, UNKNOWN, Marks, Targets
from ..data.rows import Rows
from ..data.segments import KeySegment, look_up
from ..data.storage import stored
from ..graph.context import APART, OWN, Blocks, View, apart_of, blocks_of, rows_of, views_of, with_block
from ..graph.cooccurrence import potential
from ..graph.graph import UNLABELLED, Graph, Relation
from ..graph.jumps import Jumps
from ..graph.neighbours import with_nearest
from ..graph.propagation import Inference, propagate
from ..graph.variables import Variables, task_of_variable
from ..training.drift import DriftDetector
from ..training.training_set import Origin
from . import estimator  # noqa: F401  A stored model names its class.
from .calibration import Calibration
from .classifier import Classifier, scale
from .ensemble import Ensemble
from .label_kinds import CLASS_SET, OneClass, kind_of
from .novelty import Novelty, known_share, novelty_of
from .outside import WithOutside

_MOST_MESSAGE_ENTRIES = 50_000_000
"""Edges times classes. Belief propagation is left out above this, where each array would take 200 MB."""
_ALONE_WHEN_NEWEST = 0.25
"""A row's own features keep this share of a live prediction, since a change of class may be just beginning."""


@stored("label-set")
@dataclass(frozen=True, eq=False)
class LabelSet:
    """The labels that a classifier was fitted on, as in a TrainingSet."""

    ids: pa.Array
    labels: Indices
    origins: Indices
    marks: Marks | None = None

    @property
    def targets(self) -> Targets:
        return self.labels if self.marks is None else self.marks

    @cached_property
    def human(self) -> KeySegment:
        """The classes that people gave, or the rows of their `marks`, by sample key."""
        given = np.flatnonzero(self.origins != Origin.PSEUDO)
        return KeySegment.of(text_keys(self.ids)[given], self.labels[given] if self.marks is None else given)


@stored("task-model", watch="drift")
@dataclass(frozen=True, eq=False)
class TaskModel:
    """`teacher_gain` is the running evidence that beliefs beat the classifier alone.

    A version from before `calibration` serves the beliefs if its `context_gain` is positive.

    `exemplars` are labelled rows of every class, scaled. `class_weights` are the user's, and `class_factors` what
    they and the objective multiply each class's probability by.
    """

    classes: list[str]
    width: int
    classifier: Classifier
    class_means: Floats
    context_gain: float
    teacher_gain: float
    trained_on: LabelSet
    drift: DriftDetector
    labels_to_renewal: int
    exemplars: Floats | None = None
    class_weights: Floats | None = None
    class_factors: Floats | None = None
    novelty: Novelty | None = None
    calibration: Calibration | None = None
    jumps: Jumps | None = None

    @property
    def kind(self) -> OneClass:
        return kind_of(self.trained_on.targets)

    @property
    def multi_label(self) -> bool:
        return self.trained_on.marks is not None

    @cached_property
    def label_counts(self) -> Indices:
        human = self.trained_on.origins != Origin.PSEUDO
        if self.multi_label:
            return np.asarray((self.trained_on.targets[human] == PRESENT).sum(axis=0))
        return np.bincount(self.trained_on.labels[human], minlength=len(self.classes))

    @cached_property
    def _by_view(self) -> list[Classifier] | None:
        """None if one classifier serves all views."""
        inner = self.classifier.inner if isinstance(self.classifier, WithOutside) else self.classifier
        if not isinstance(inner, Ensemble) or inner.by_view[View.ALONE] is inner:
            return None
        outer = self.classifier
        return [replace(outer, inner=each) if isinstance(outer, WithOutside) else each for each in inner.by_view]

    def probabilities(self, blocks: Blocks, scaled: Blocks | None = None, view: View = View.WHOLE) -> Floats:
        """The classifier's, tilted towards the classes that matter more.

        Each row is read in the widest view that it has, up to `view`, and alone as far as it stands apart.
        """
        scaled = scale(blocks, self.classifier.scalers) if scaled is None else scaled
        if self._by_view is None:
            found = self.classifier.probabilities(scaled)
        else:
            views, found = views_of(blocks).clip(max=view), np.zeros((len(blocks[OWN]), len(self.classes)), np.float32)
            alone = np.maximum(apart_of(blocks), np.array([1, _ALONE_WHEN_NEWEST, 0], np.float32)[views])
            for each, classifier in zip(View, self._by_view, strict=True):
                shares = alone if each == View.ALONE else (1 - alone) * (views == each)
                if 2 * len(rows := np.flatnonzero(shares)) > len(shares):
                    found += shares[:, None] * classifier.probabilities(scaled)
                elif len(rows):
                    found[rows] += shares[rows, None] * classifier.probabilities(rows_of(scaled, rows))
        return found if self.class_factors is None else self.kind.tilted(found, self.class_factors)

    def served(self, blocks: Blocks, probabilities: Floats, beliefs: Floats | None) -> Floats:
        """What is predicted, if the rows are of a known class. A row without beliefs has NaN."""
        if self.calibration:
            return self.calibration.served(self.kind, probabilities, beliefs, views_of(blocks), apart_of(blocks))
        if beliefs is None or self.context_gain <= 0:
            return probabilities
        return np.where(np.isnan(beliefs), probabilities, beliefs)

    def untilted(self, probabilities: Floats) -> Floats:
        factors = self.class_factors
        return probabilities if factors is None else self.kind.tilted(probabilities, np.reciprocal(factors))


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    """One immutable version of a stream's model. Version 0 knows nothing. Its class names are those of `edition`."""

    version: int
    tasks: dict[TaskKey, TaskModel]
    pair_counts: dict[Relation, Floats]
    neighbours: int = 0
    edition: int = 0
    columns: dict[TaskKey, TaskColumns] = field(default_factory=dict)

    @cached_property
    def potentials(self) -> dict[Relation, Floats]:
        return {relation: potential(relation, counts) for relation, counts in self.pair_counts.items()}

    @property
    def multi_label(self) -> bool:
        return any(each.multi_label for each in self.tasks.values())

    def without(self, task: str) -> "Model":
        gone = [key for key in self.tasks if key.task == task]
        return replace(
            self,
            tasks={key: each for key, each in self.tasks.items() if key not in gone},
            columns={key: each for key, each in self.columns.items() if key not in gone},
            pair_counts={
                relation: counts
                for relation, counts in self.pair_counts.items()
                if not any(task_of_variable(end) in gone for end in relation[1:])
            },
        )

    def known_labels(self, rows: Rows) -> Indices:
        """The class that a person gave each row, as far as this version was fitted on it, or UNLABELLED."""
        labels = np.full(len(rows), UNLABELLED)
        for task, members in rows.members.items():
            if task in self.tasks and len(human := self.tasks[task].trained_on.human):
                found, classes = look_up([human], rows.keys[members])
                labels[members[found]] = classes[found]
        return labels

    def assign_task(self, samples: Samples) -> Samples:
        """Rows that name no task, or no extractor, belong to the model's only one."""
        if len(tasks := {key.task for key in self.tasks}) == 1:
            named = pc.if_else(pc.equal(samples["task"], DEFAULT_TASK), tasks.pop(), samples["task"])
            samples = with_column(samples, "task", named)
        if len(extractors := {key.extractor for key in self.tasks}) == 1 and (only := extractors.pop()):
            samples = with_column(samples, "extractor", samples["extractor"].fill_null(only))
        return samples

    @property
    def widths(self) -> dict[TaskKey, int]:
        return {task: each.width for task, each in self.tasks.items()}

    def knowing(self, columns: Mapping[TaskKey, TaskColumns]) -> "Model":
        """With these names for the tasks that have none, as a task may get its names after a version was fitted."""
        fitting = {task: each for task, each in columns.items() if self.widths.get(task) == each.width}
        return replace(self, columns=fitting | self.columns) if fitting.keys() - self.columns.keys() else self

    def encoded(self, samples: Samples) -> tuple[Samples, dict[int, Fault]]:
        """Checked samples as the vectors that it takes, and by row why one lacks its task's columns."""
        return StreamColumns.of(self.columns).encoded(samples, Widths(self.widths))

    def wanted_widths(self, samples: Samples) -> Indices:
        """The width that each row must have: its task's, or for a task without a model that of its first row."""
        wanted = widths(samples).copy()
        for task, rows in rows_by_task(samples).items():
            wanted[rows] = self.tasks[task].width if task in self.tasks else wanted[rows[0]]
        return wanted

    def check_widths(self, samples: Samples) -> None:
        width, wanted = widths(samples), self.wanted_widths(samples)
        if len(odd := np.flatnonzero(width != wanted)):
            row = int(odd[0])
            [task], sample = rows_by_task(samples.slice(row, 1)), samples["id"][row].as_py()
            raise LabelsieveError(
                f"the task {task.description} has {wanted[row]} features, but {sample!r} has {width[row]}"
            )


NO_MODEL = Model(0, {}, {})


class Scores:
    """A model's view of a graph. Arrays by task follow `graph.rows.members`; tasks without a model are absent."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        blocks: Mapping[TaskKey, Blocks] | None = None,
        probabilities: dict[TaskKey, Floats] | None = None,
    ) -> None:
        """`blocks` are those of a graph that is already complete, and `probabilities` the model's, if at hand."""
        classifiers = {
            task: model.tasks[task].classifier
            for task, features in graph.rows.features.items()
            if task in model.tasks and model.tasks[task].width == features.shape[1]
        }
        if blocks is None:
            graph = with_nearest(
                graph, model.neighbours, {task: each.scalers[OWN] for task, each in classifiers.items()}
            )
            blocks = {task: blocks_of(graph, task) for task in graph.rows.members}
        self.model = model
        self.graph = graph
        self.blocks = dict(blocks)
        self.scaled = {task: scale(blocks[task], each.scalers) for task, each in classifiers.items()}
        for task, scaled in self.scaled.items() if probabilities is None else ():
            if (jumps := model.tasks[task].jumps) and len(graph.steps(task)[0]):
                self.blocks[task] = with_block(blocks[task], APART, jumps.apart(graph, task, scaled[OWN])[:, None])
        self.probabilities = probabilities or {
            task: model.tasks[task].probabilities(self.blocks[task], scaled) for task, scaled in self.scaled.items()
        }

    @cached_property
    def priors(self) -> dict[TaskKey, Floats]:
        """The node potentials (Eq. 1): the classifier's probabilities, or certainty where a person gave the label."""
        priors = dict(self.probabilities)
        for task, probabilities in self.probabilities.items():
            labels = self.graph.labels[self.graph.rows.members[task]]
            if self.model.tasks[task].multi_label:
                if len(known := np.flatnonzero(labels != UNLABELLED)):
                    priors[task], marks = probabilities.copy(), self._given_marks(task, known)
                    priors[task][known] = np.where(marks == UNKNOWN, probabilities[known], marks)
            elif len(known := np.flatnonzero((labels != UNLABELLED) & (labels < probabilities.shape[1]))):
                priors[task] = probabilities.copy()
                priors[task][known] = 0
                priors[task][known, labels[known]] = 1
        return priors

    def _given_marks(self, task: TaskKey, places: Indices) -> Marks:
        """From the sets that came with these rows, or else those that the model was fitted on."""
        model, rows = self.model.tasks[task], self.graph.rows.members[task][places]
        marks = np.full((len(rows), len(model.classes)), UNKNOWN, np.int8)
        if len(model.trained_on.human):
            found, held = look_up([model.trained_on.human], self.graph.rows.keys[rows])
            marks[found] = model.trained_on.targets[held[found]]
        if (given := np.isin(rows, list(self.graph.sets))).any():
            marks[given] = [self.graph.sets[row] for row in rows[given].tolist()]
        return marks

    @cached_property
    def variables(self) -> Variables:
        sets = [task for task in self.priors if self.model.tasks[task].multi_label]
        return Variables(self.priors, self.graph.relations, sets)

    @cached_property
    def inference(self) -> Inference:
        """By variable."""
        classes = max((each.shape[1] for each in self.priors.values()), default=0)
        entries = sum(len(start) for start, _ in self.variables.relations.values()) * 2
        affordable = max(len(self.graph.edges.kind) * classes, entries) <= _MOST_MESSAGE_ENTRIES
        relations = self.variables.relations if affordable else {}
        return propagate(self.variables.priors, relations, self.model.potentials, live=self.graph.live)

    @cached_property
    def beliefs(self) -> dict[TaskKey, Floats]:
        return self.variables.by_task(self.inference.beliefs)

    def margin(self, task: TaskKey) -> Floats:
        """How far each row is from being predicted otherwise, from 0 to 1."""
        return self.model.tasks[task].kind.margin(self.probabilities[task])

    def entropy(self, task: TaskKey, *, of_beliefs: bool = False) -> Floats:
        return self.model.tasks[task].kind.entropy((self.beliefs if of_beliefs else self.probabilities)[task])

    @cached_property
    def remoteness(self) -> Floats:
        """For each row of the graph, its distance from the labelled rows. Over 1 it is unknown, and NaN is untold."""
        found = np.full(len(self.graph), np.nan, np.float32)
        for task, scaled in self.scaled.items():
            if novelty := self.model.tasks[task].novelty:
                found[self.graph.rows.members[task]] = novelty.remoteness(self.blocks[task][OWN], scaled[OWN])
        return found

    @cached_property
    def novelty(self) -> Floats:
        """For each row of the graph, from 0 to 1. NaN without a model, or with one from before novelty was fitted."""
        confidence = np.ones(len(self.graph), np.float32)
        for task, probabilities in self.probabilities.items():
            confidence[self.graph.rows.members[task]] = self.model.tasks[task].kind.confidence(probabilities)
        return novelty_of(self.remoteness, confidence)

    @cached_property
    def unknown(self) -> Mask:
        """For each row of the graph, whether it is unlike all that were labelled."""
        return np.asarray(self.remoteness > 1)

    def predicted(self, task: TaskKey) -> Floats:
        """The probabilities that users get."""
        return self.model.tasks[task].kind.flattened(self._if_known[task], self._known_share(task))

    def _known_share(self, task: TaskKey) -> Floats:
        members = self.graph.rows.members[task]
        judged = ~np.isnan(remoteness := self.remoteness[members]) & (self.graph.labels[members] == UNLABELLED)
        return np.where(judged, known_share(remoteness), np.float32(1))

    @cached_property
    def _if_known(self) -> dict[TaskKey, Floats]:
        """The calibrated probabilities, in which a label that a person gave stays certain."""
        found = {}
        for task, priors in self.priors.items():
            beliefs = self.beliefs[task] if self.inference.edges else None
            found[task] = served = self.model.tasks[task].served(self.blocks[task], priors, beliefs)
            given = np.flatnonzero(self.graph.labels[self.graph.rows.members[task]] != UNLABELLED)
            served[given] = np.where(np.isin(priors[given], (0, 1)), priors[given], served[given])
        return found

    def table(self, stream: str, batch: str | pa.Array, samples: Samples, *, with_sets: bool = False) -> pa.RecordBatch:
        """Rows of the predictions topic for `samples`, which come first in the graph.

        They have `labels` if the model has a multi-label task, or `with_sets`.
        """
        count = len(samples)
        batches = pa.repeat(batch, count) if isinstance(batch, str) else batch
        about = [pa.repeat(stream, count), batches, samples["id"], samples["task"]]
        found = [*self.predictions(count), pa.repeat(self.model.version, count), *self.novelties(count)]
        table = pa.record_batch([*about, *found, samples["source"], samples["time"]], PREDICTIONS)
        return table.append_column(LABELS, self.sets(count)) if with_sets or self.model.multi_label else table

    def predictions(self, count: int) -> tuple[pa.Array, pa.Array]:
        """The label and confidence of the first `count` rows, null where the task has no model. A set has no label."""
        names: list[str] = []
        classes = np.full(len(self.graph), -1)
        confidence = np.full(len(self.graph), np.nan, np.float32)
        for task in self.probabilities:
            model, predicted, members = self.model.tasks[task], self._if_known[task], self.graph.rows.members[task]
            best = model.kind.decide(predicted)
            confidence[members] = model.kind.chance(predicted, best) * self._known_share(task)
            if not model.multi_label:
                classes[members] = best + len(names)
                names += model.classes
        labels = pa.array(names, pa.string()).take(pa.array(classes[:count], mask=classes[:count] < 0))
        return labels, pa.array(confidence[:count], mask=np.isnan(confidence[:count]))

    def novelties(self, count: int) -> tuple[pa.Array, pa.Array]:
        """The `novelty` and `unknown` of the first `count` rows, null where the model cannot tell."""
        untold = np.isnan(self.novelty[:count])
        return pa.array(self.novelty[:count], mask=untold), pa.array(self.unknown[:count], mask=untold)

    def sets(self, count: int) -> pa.Array:
        """The classes predicted for the first `count` rows, null unless the task has a multi-label model."""
        parts, places = [pa.nulls(1, LABELS.type)], np.zeros(len(self.graph), np.int64)
        for task in self.probabilities:
            if (model := self.model.tasks[task]).multi_label:
                members = self.graph.rows.members[task]
                places[members] = sum(map(len, parts)) + np.arange(len(members))
                parts.append(CLASS_SET.lists(CLASS_SET.decide(self._if_known[task]), model.classes))
        return pa.concat_arrays(parts).take(places[:count])
