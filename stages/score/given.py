"""What people and their own models say of the rows that are being scored."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...labeling.classes import LATEST, Classes, Naming
from ...labeling.kinds import TaskKind, task_kind
from ...labeling.stats.classes import ClassTable
from ...labeling.targets import Target
from ...learning.graph.graph import Graph
from ...learning.models.model import Model
from ...schemas import limits
from ...schemas.arrays import Mask
from ...schemas.samples import Samples, probability_entries, rows_by_task
from ..targets import as_arrays

_FEWEST_NAMING = 3
_LEAST_SHARE_NAMING = 0.01
"""Of a batch's rows, for a name in `probabilities` to be taken for a class."""


def with_labels(
    graph: Graph,
    samples: Samples,
    model: Model,
    kinds: Callable[[str], TaskKind] | None = None,
    standing: Mapping[int, Target | None] | None = None,
    edition: int = LATEST,
) -> Graph:
    """Return the graph with labels for `samples`, which are its first rows.

    A row gets the label that is `standing` for its key, or else the one that it came with, in the names of `edition`.
    Without `kinds`, the classes are the model's.
    """
    if not standing and samples["label"].null_count == len(samples):
        return graph
    labels, sets = graph.labels.copy(), dict(graph.sets)
    for task, rows in graph.rows.members.items():
        if task in model.tasks:
            names, rows = model.tasks[task].classes, rows[rows < len(samples)]
            kind = kinds(task.task) if kinds else _kind_with(names, multi_label=model.tasks[task].multi_label)
            targets = _published(samples.select(["label", "unknown_classes"]).take(rows), kind, edition)
            if standing:
                targets = list(map(standing.get, graph.rows.keys[rows].tolist(), targets))
            ids = [kind.classes.exactly(name, model.edition) for name in names]
            labels[rows], marks = as_arrays(targets, kind, ids, multi_label=model.tasks[task].multi_label)
            if marks is not None:
                sets |= zip(rows[labels[rows] >= 0].tolist(), marks[labels[rows] >= 0], strict=True)
    return replace(graph, labels=labels, sets=sets)


def foreign_probabilities(samples: Samples, tables: Mapping[str, ClassTable], named: Counter[tuple[str, str]]) -> Mask:
    """Return the rows whose `probabilities` mostly name classes that neither their task nor other rows know.

    `named` counts the rows that have named each unknown class so far.
    """
    foreign = np.zeros(len(samples), bool)
    if samples["probabilities"].null_count == len(samples):
        return foreign
    for task, members in rows_by_task(samples).items():
        rows, texts, _ = probability_entries(samples.select(["probabilities"]).take(members))
        coded, table = texts.dictionary_encode(), tables.get(task.task, ClassTable())
        known = {*table.outside, *(name for entry in table.entries for _, name in entry.names)}
        names, codes = coded.dictionary.to_pylist(), np.asarray(coded.indices)
        named.update(
            {(task, name): n for name, n in zip(names, np.bincount(codes).tolist(), strict=True) if name not in known}
        )
        # A task's first rows have no others to agree with.
        fewest = _FEWEST_NAMING if known else min(_FEWEST_NAMING, len(members))
        needed = max(fewest, _LEAST_SHARE_NAMING * len(np.unique(rows)))
        strange = np.array([name not in known and named[task, name] < needed for name in names], bool)[codes]
        foreign[members] = 2 * np.bincount(rows, strange, len(members)) > np.bincount(rows, minlength=len(members))
    if len(named) > 10 * limits.CLASSES:
        named.clear()
    return foreign


def without_probabilities(samples: Samples, rows: Mask) -> Samples:
    """Return the samples with no `probabilities` in these rows."""
    place = samples.schema.get_field_index("probabilities")
    return samples.set_column(
        place, "probabilities", pc.take(samples[place], pa.array(np.arange(len(rows)), mask=rows))
    )


def _published(samples: Samples, kind: TaskKind, edition: int) -> Sequence[Target | None]:
    """Return the label that each row came with, as far as its classes are known."""
    naming, known = Naming(edition, edition, match_case=True), kind.classes.known_by(np.inf)
    coded = samples["label"].dictionary_encode()
    parsed = [kind.find(label, naming) for label in coded.dictionary.to_pylist()]
    distinct = [*(None if target is None else kind.ruling_out(target, known) for target in parsed), None]
    targets = [distinct[code] for code in coded.indices.fill_null(-1).to_pylist()]
    for row in np.flatnonzero(pc.list_value_length(samples["unknown_classes"]).fill_null(0)).tolist():
        if (target := targets[row]) is not None:
            targets[row] = kind.ruling_out(target, known, samples["unknown_classes"][row].as_py())
    return targets


def _kind_with(names: Sequence[str], *, multi_label: bool) -> TaskKind:
    return task_kind(Classes(ClassTable(), names, multi_label))
