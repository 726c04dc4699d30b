"""A refit: from the labels held to the next model version."""

from dataclasses import dataclass, replace

import numpy as np

from ..schemas.arrays import Floats, find
from ..schemas.errors import LabelsieveError
from ..schemas.learning_settings import LearningSettings
from . import teacher
from .context import OWN, block_or_default, blocks_of
from .cooccurrence import count_pairs, potential
from .ensemble import Ensemble, scalers_for
from .examples import BELIEF, PRIOR, Examples, Origin
from .graph import Graph, Relation, edges_of
from .memory import Memory
from .model import LabelSet, Model, Scores, TaskModel
from .propagation import propagate
from .rows import Rows

LEARNERS = ("ensemble", "softmax")


@dataclass(frozen=True)
class Refit:
    """A new model, and the buffers as they stand after it."""

    model: Model
    fitted: dict[str, Examples]
    pseudo: dict[str, Examples]


def check_learner(settings: LearningSettings) -> None:
    if settings.learner not in LEARNERS:
        raise LabelsieveError(f"learner: choose one of {', '.join(LEARNERS)} (got {settings.learner!r})")


def refit(previous: Model, memory: Memory, settings: LearningSettings, samples_seen: int) -> Refit:
    """Fit every task that has two classes. `memory` is left as it is, so a failure loses nothing."""
    graph = _recent_graph(memory)
    taught = Scores(previous, graph) if graph and settings.teacher else None
    tasks, fitted, pseudo = {}, {}, {}
    for task in memory.scalers:
        if not memory.examples(task):
            continue
        human = _with_current_context(Examples.concat(memory.examples(task)).current(), graph, task)
        fitted[task] = human = human.bounded(settings.training_rows)
        if len(np.unique(human.labels)) < 2:
            continue
        before = _tried_on_new_labels(previous.tasks.get(task), memory.unfitted.get(task, []))
        if settings.teacher and before and before.teacher_gain > 0:
            runs = [memory.pseudo[task]] if task in memory.pseudo else []
            if taught and task in taught.probabilities:
                runs.append(_teach(taught, task, settings, samples_seen))
            if runs:
                held = Examples.concat(runs).current()
                wanted = (find(human.keys, held.keys) < 0) & np.isin(held.labels, human.labels)
                pseudo[task] = held.take(np.flatnonzero(wanted)).bounded(settings.training_rows // 2)
        examples = Examples.concat([human, pseudo[task]]) if task in pseudo else human
        tasks[task] = _fit_task(task, examples, before, memory, settings)
    model = Model(previous.version + 1, tasks, {})
    return Refit(replace(model, pair_counts=_recount(model, graph)) if graph else model, fitted, pseudo)


def _recent_graph(memory: Memory) -> Graph | None:
    if not memory.recent:
        return None
    edges = edges_of(Rows.concat([replace(run, features={}) for run in memory.recent]))
    if not len(edges.kind):
        return None
    rows = Rows.concat(memory.recent)
    return Graph(rows, edges, memory.human_labels(rows))


def _with_current_context(examples: Examples, graph: Graph | None, task: str) -> Examples:
    """Neighbours that came after a row was asked count too, while the row is still remembered."""
    blocks = {name: block for name, block in examples.blocks.items() if name not in (PRIOR, BELIEF)}
    if graph and task in graph.rows.members:
        places = find(graph.rows.keys[graph.rows.members[task]], examples.keys)
        for name, block in blocks_of(graph, task).items():
            if name != OWN:
                blocks[name] = block_or_default(blocks, name, block.shape[1]).copy()
                blocks[name][places >= 0] = block[places[places >= 0]]
    return replace(examples, blocks=blocks)


def _tried_on_new_labels(model: TaskModel | None, unfitted: list[Examples]) -> TaskModel | None:
    """The old model with its evidence brought up to date, before it learns from these labels."""
    new = Examples.concat(unfitted).current() if unfitted else None
    if model is None or not new:
        return model
    model = replace(
        model, classifier=replace(model.classifier, losses=model.classifier.losses_after(new.blocks, new.labels))
    )
    if BELIEF not in new.blocks:
        return model
    scored = ~np.isnan(new.blocks[BELIEF][:, 0])
    evidence = new.blocks[PRIOR][scored], new.blocks[BELIEF][scored], new.labels[scored]
    return replace(
        model,
        context_gain=teacher.context_gain(model.context_gain, *evidence),
        teacher_gain=teacher.teacher_gain(model.teacher_gain, *evidence),
    )


def _teach(scores: Scores, task: str, settings: LearningSettings, samples_seen: int) -> Examples:
    places, labels = teacher.pseudo_labels(scores, task, settings.teacher_confidence)
    rows = scores.graph.rows.members[task][places]
    return Examples(
        scores.graph.rows.ids.take(rows),
        scores.graph.rows.keys[rows],
        labels,
        np.full(len(rows), Origin.PSEUDO),
        samples_seen - len(scores.graph) + rows,
        {name: block[places] for name, block in scores.blocks[task].items()},
    )


def _fit_task(
    task: str, examples: Examples, before: TaskModel | None, memory: Memory, settings: LearningSettings
) -> TaskModel:
    classes = list(memory.classes[task])
    weights = np.where(examples.origins == Origin.PSEUDO, teacher.PSEUDO_WEIGHT, 1).astype(np.float32)
    single = settings.learner == "softmax"
    classifier = Ensemble.fit(
        examples.blocks,
        examples.labels,
        weights,
        scalers_for(task, {OWN: examples.own} if single else examples.blocks, memory.scalers),
        len(classes),
        before.classifier if before else None,
        before.classifier.losses if before else None,
        single=single,
    )
    membership = (examples.labels == np.arange(len(classes))[:, None]) * weights
    class_means = (
        membership @ memory.scalers[task].apply(examples.own) / np.maximum(membership.sum(axis=1), 1e-9)[:, None]
    )
    return TaskModel(
        classes=classes,
        width=examples.own.shape[1],
        classifier=classifier,
        class_means=class_means,
        context_gain=before.context_gain if before else 0.0,
        teacher_gain=before.teacher_gain if before else 0.0,
        trained_on=LabelSet(examples.ids, examples.labels, examples.origins),
    )


def _recount(model: Model, graph: Graph) -> dict[Relation, Floats]:
    """Count pairs by the new classifiers, then again by the beliefs that those first counts lead to."""
    priors = Scores(model, graph).priors
    potentials = {relation: potential(counts) for relation, counts in count_pairs(graph, priors).items()}
    return count_pairs(graph, propagate(priors, graph.relations, potentials, iterations=5, damping=0).beliefs)
