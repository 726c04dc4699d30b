"""What a model version makes of a graph of rows.

Score makes `Scores` of each batch, and Decide of the pool. Predictions, events and picks are all read from them.
"""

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
    """A model's view of a graph. Most of it is computed when first read.

    What is by task has an entry for each of `graph.rows.members[task]`, and leaves out the tasks without a model.

    Attributes:
        blocks: By task, the rows' unscaled features and those of their neighbours.
        scaled: By task, the same after the encoder. `scaled[task]["own"]` is (rows, width).
        probabilities: By task, the classifier's (rows, classes) probabilities, before beliefs and calibration.
    """

    def __init__(
        self,
        model: Model,
        graph: Graph,
        blocks: Mapping[TaskKey, Blocks] | None = None,
        probabilities: dict[TaskKey, Floats] | None = None,
    ) -> None:
        """Score a graph. Pass its `blocks` if it already has all its edges, and the `probabilities` if at hand."""
        encoders = {
            task: model.tasks[task].encoder
            for task, features in graph.rows.features.items()
            if task in model.tasks and model.tasks[task].width == features.shape[1]
        }
        if blocks is None:
            graph = with_nearest(graph, model.neighbours, {task: encoder.own for task, encoder in encoders.items()})
            blocks = {task: blocks_of(graph, task) for task in graph.rows.members}
        self.model = model
        self.graph = graph
        self.blocks = dict(blocks)
        self.scaled = {task: encoder.encode(blocks[task]) for task, encoder in encoders.items()}
        if probabilities is None:
            self._mark_short_events()
        self.probabilities = probabilities or {
            task: model.tasks[task].probabilities(self.blocks[task], scaled) for task, scaled in self.scaled.items()
        }

    def _mark_short_events(self) -> None:
        """Add the block APART to each task of recordings: how far jumps cut each row off from its neighbours."""
        for task, scaled in self.scaled.items():
            jumps = self.model.tasks[task].smoother.jumps
            if jumps and len(self.graph.steps(task)[0]):
                apart = jumps.apart(self.graph, task, scaled[OWN])
                self.blocks[task] = with_block(self.blocks[task], APART, apart[:, None])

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
        """Return some labelled rows' marks: from the sets that came with them, or else from the model's labels."""
        model, rows = self.model.tasks[task], self.graph.rows.members[task][places]
        marks = np.full((len(rows), len(model.classes)), UNKNOWN, np.int8)
        if len(model.trained_on.human):
            was_learnt, learnt_rows = look_up([model.trained_on.human], self.graph.rows.keys[rows])
            marks[was_learnt] = model.trained_on.targets[learnt_rows[was_learnt]]
        has_set = np.isin(rows, list(self.graph.sets))
        if has_set.any():
            marks[has_set] = [self.graph.sets[row] for row in rows[has_set].tolist()]
        return marks

    @cached_property
    def variables(self) -> Variables:
        """The priors and edges as belief propagation takes them."""
        sets = [task for task in self.priors if self.model.tasks[task].multi_label]
        return Variables(self.priors, self.graph.relations, sets)

    @cached_property
    def inference(self) -> Inference:
        """The result of belief propagation, by variable. It uses no edges if they would take too much memory."""
        classes = max((priors.shape[1] for priors in self.priors.values()), default=0)
        entries = sum(len(start) for start, _ in self.variables.relations.values()) * 2
        affordable = max(len(self.graph.edges.kind) * classes, entries) <= _MOST_MESSAGE_ENTRIES
        relations = self.variables.relations if affordable else {}
        return propagate(self.variables.priors, relations, self.model.potentials, live=self.graph.live)

    @cached_property
    def beliefs(self) -> dict[TaskKey, Floats]:
        """By task, the (rows, classes) probabilities after propagation along links."""
        return self.variables.by_task(self.inference.beliefs)

    def margin(self, task: TaskKey) -> Floats:
        """Return how far each of the task's rows is from being predicted otherwise, from 0 to 1."""
        return self.model.tasks[task].kind.margin(self.probabilities[task])

    def entropy(self, task: TaskKey, *, of_beliefs: bool = False) -> Floats:
        """Return the entropy in bits of each of the task's rows, by the classifier or by the beliefs."""
        return self.model.tasks[task].kind.entropy((self.beliefs if of_beliefs else self.probabilities)[task])

    @cached_property
    def remoteness(self) -> Floats:
        """Each graph row's distance from the labelled rows: over 1 if it is unknown, and NaN if none can tell."""
        remoteness = np.full(len(self.graph), np.nan, np.float32)
        for task, scaled in self.scaled.items():
            if novelty := self.model.tasks[task].novelty:
                remoteness[self.graph.rows.members[task]] = novelty.remoteness(self.blocks[task][OWN], scaled[OWN])
        return remoteness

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
        """Return the (rows, classes) probabilities that users get: calibrated, and flattened for unknown rows."""
        return self.model.tasks[task].kind.flattened(self.if_known[task], self.known_share(task))

    def known_share(self, task: TaskKey) -> Floats:
        """Return the chance that each of the task's rows is of a class that the model knows."""
        members = self.graph.rows.members[task]
        remoteness = self.remoteness[members]
        judged = ~np.isnan(remoteness) & (self.graph.labels[members] == UNLABELLED)
        return np.where(judged, known_share(remoteness), np.float32(1))

    @cached_property
    def if_known(self) -> dict[TaskKey, Floats]:
        """By task, the calibrated probabilities if each row is of a known class. A person's label stays certain."""
        by_task = {}
        for task, priors in self.priors.items():
            beliefs = self.beliefs[task] if self.inference.edges else None
            by_task[task] = served = self.model.tasks[task].served(self.blocks[task], priors, beliefs)
            labelled = np.flatnonzero(self.graph.labels[self.graph.rows.members[task]] != UNLABELLED)
            served[labelled] = np.where(np.isin(priors[labelled], (0, 1)), priors[labelled], served[labelled])
        return by_task

    def table(self, stream: str, batch: str | pa.Array, samples: Samples, *, with_sets: bool = False) -> pa.RecordBatch:
        """Return rows of the predictions topic for `samples`, which come first in the graph.

        They have `labels` if the model has a multi-label task, or `with_sets`.
        """
        count = len(samples)
        batches = pa.repeat(batch, count) if isinstance(batch, str) else batch
        identity = [pa.repeat(stream, count), batches, samples["id"], samples["task"]]
        predicted = [*self.predictions(count), pa.repeat(self.model.version, count), *self.novelties(count)]
        table = pa.record_batch([*identity, *predicted, samples["source"], samples["time"]], PREDICTIONS)
        return table.append_column(LABELS, self.sets(count)) if with_sets or self.model.multi_label else table

    def predictions(self, count: int) -> tuple[pa.Array, pa.Array]:
        """Return the label and confidence of the first `count` rows, null where the task has no model.

        A set has no label.
        """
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
        """Return the `novelty` and `unknown` of the first `count` rows, null where the model cannot tell."""
        is_missing = np.isnan(self.novelty[:count])
        return pa.array(self.novelty[:count], mask=is_missing), pa.array(self.unknown[:count], mask=is_missing)

    def sets(self, count: int) -> pa.Array:
        """Return the classes predicted for the first `count` rows, null unless the task has a multi-label model."""
        parts, places = [pa.nulls(1, LABELS.type)], np.zeros(len(self.graph), np.int64)
        for task in self.probabilities:
            model = self.model.tasks[task]
            if model.multi_label:
                members = self.graph.rows.members[task]
                places[members] = sum(map(len, parts)) + np.arange(len(members))
                parts.append(CLASS_SET.lists(CLASS_SET.decide(self.if_known[task]), model.classes))
        return pa.concat_arrays(parts).take(places[:count])
