"""What a model version makes of a graph of rows."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Floats, Indices, Mask
from ...schemas.codecs.outputs import LABELS, PREDICTIONS
from ...schemas.samples import Samples
from ...schemas.tasks import TaskKey
from ..data.marks import UNKNOWN, Marks
from ..data.segments import look_up
from ..graph.context import APART, OWN, Blocks, blocks_of, with_block
from ..graph.graph import UNLABELLED, Graph
from ..graph.neighbours import with_nearest
from ..graph.propagation import Inference, propagate
from ..graph.variables import Variables
from .label_kinds import CLASS_SET
from .model import Model
from .novelty import known_share, novelty_of

_MOST_MESSAGE_ENTRIES = 50_000_000
"""Edges times classes. Belief propagation is left out above this, where each array would take 200 MB."""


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
        encoders = {
            task: model.tasks[task].encoder
            for task, features in graph.rows.features.items()
            if task in model.tasks and model.tasks[task].width == features.shape[1]
        }
        if blocks is None:
            graph = with_nearest(graph, model.neighbours, {task: each.own for task, each in encoders.items()})
            blocks = {task: blocks_of(graph, task) for task in graph.rows.members}
        self.model = model
        self.graph = graph
        self.blocks = dict(blocks)
        self.scaled = {task: each.encode(blocks[task]) for task, each in encoders.items()}
        for task, scaled in self.scaled.items() if probabilities is None else ():
            if (jumps := model.tasks[task].smoother.jumps) and len(graph.steps(task)[0]):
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
        return self.model.tasks[task].kind.flattened(self.if_known[task], self.known_share(task))

    def known_share(self, task: TaskKey) -> Floats:
        """Return the chance that each of the task's rows is of a class that the model knows."""
        members = self.graph.rows.members[task]
        judged = ~np.isnan(remoteness := self.remoteness[members]) & (self.graph.labels[members] == UNLABELLED)
        return np.where(judged, known_share(remoteness), np.float32(1))

    @cached_property
    def if_known(self) -> dict[TaskKey, Floats]:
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
            model, predicted, members = self.model.tasks[task], self.if_known[task], self.graph.rows.members[task]
            best = model.kind.decide(predicted)
            confidence[members] = model.kind.chance(predicted, best) * self.known_share(task)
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
                parts.append(CLASS_SET.lists(CLASS_SET.decide(self.if_known[task]), model.classes))
        return pa.concat_arrays(parts).take(places[:count])
