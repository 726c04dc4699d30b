"""Removes samples, tasks and streams for good. What was spent, and on which ids, stays on record."""

import json
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sql

from ..labeling import votes
from ..labeling.labels import BOUGHT, Label
from ..learning.data import segments
from ..learning.data.rows import Rows
from ..learning.data.validation import extractor_salt
from ..learning.selection.select import AUDIT
from ..learning.train import TrainState
from ..schemas.arrays import Keys, Mask
from ..schemas.errors import LabelsieveError
from ..schemas.identity import text_key
from ..schemas.samples import to_mask
from ..schemas.tasks import TaskKey
from .database import tables
from .database.rows import in_groups
from .database.tables import dead_letters, features, labels, versions
from .intake import new_labels, take_shortlists
from .label_edits import note_removal
from .ledger import SAME_SAMPLE
from .remembered import recent_rows, remembered, were_seen
from .stores import sharding as shards
from .stores.parts import Parts
from .stores.streams import StreamTransaction


def erase(step: StreamTransaction, ids: Collection[str], sources: Collection[str]) -> set[str]:
    """Returns the ids of the samples that the ledger held. An unknown id or source is an error."""
    take_shortlists(step)
    wanted = {text_key(each): each for each in ids}
    for source in sources:
        if not (own := _of_source(step, source)):
            raise LabelsieveError(f"the stream {step.name!r} holds no sample of the source {source!r:.80}")
        wanted |= own
    keys = np.array(list(wanted), np.int64)
    found = step.labels.find(wanted)
    for samples in remembered(step, keys):
        found = {each.key: each for each in new_labels(samples, 0)} | found
    for key, seen in zip(keys.tolist(), were_seen(step, keys), strict=True):
        if key not in found and not seen:
            raise LabelsieveError(f"the stream {step.name!r} remembers no sample {wanted[key]!r:.80}")
        found.setdefault(key, Label(key, wanted[key], "", 0))

    trained = any(label.origin is not None for label in found.values())
    _blank(step, list(found.values()), erased=True)
    _drop_rows(step, lambda rows: np.isin(rows.keys, keys))
    [state] = step.stream.training.load(step.connection) or [TrainState()]
    sets = [
        {task: kept for task, own in each.items() if len(kept := own.take(np.flatnonzero(~np.isin(own.keys, keys))))}
        for each in (state.human, state.pseudo)
    ]
    _save_training(step, replace(state, human=sets[0], pseudo=sets[1]))
    _drop_letters(step, set(wanted.values()), sources)
    if trained:
        # A version's weights can hold rows that it was fitted on.
        step.stats.relearn = step.stats.prune_weights = True
    note_removal(step)
    return set(wanted.values())


def paid_labels(step: StreamTransaction, task: str | None) -> int:
    if task is not None and not (step.stats.has_task(task) or task in step.stats.classes):
        raise LabelsieveError(f"the stream {step.name!r} has no task {task!r}")
    paid = labels.c.label.is_not(None) & labels.c.origin.in_([BOUGHT, AUDIT])
    query = sql.select(sql.func.count()).where(labels.c.stream == step.name, paid, _of_task(labels, task))
    return step.connection.scalar(query) or 0


def remove(step: StreamTransaction, task: str | None) -> None:
    """One task, or the whole stream."""
    take_shortlists(step)
    stats = step.stats

    def goes(key: str) -> bool:
        return task is None or TaskKey(key).task == task

    def rows_that_go(rows: Rows) -> Mask:
        return np.isin(np.arange(len(rows)), [row for key, own in rows.members.items() if goes(key) for row in own])

    found = step.labels.where(_of_task(labels, task))
    held = [*recent_rows(step.connection, step.name), *([step.pool.all.rows] if len(step.pool) else [])]
    keys = [np.array([label.key for label in found], np.int64), *(rows.keys[rows_that_go(rows)] for rows in held)]
    _blank(step, found, erased=False)
    # Samples that cost nothing may come again under another task, as if for the first time.
    asked = sql.exists().where(SAME_SAMPLE)
    step.connection.execute(
        labels.delete().where(labels.c.stream == step.name, _of_task(labels, task), ~labels.c.erased, ~asked)
    )
    _drop_rows(step, rows_that_go)
    _forget_tasks(step, goes, np.concatenate(keys))
    stats.widths = {key: counts for key, counts in stats.widths.items() if not goes(key)}
    stats.final_widths = {key: width for key, width in stats.final_widths.items() if not goes(key)}
    stats.classes = {key: classes for key, classes in stats.classes.items() if not goes(key)}
    stats.audits = {key: audit for key, audit in stats.audits.items() if not goes(audit.task)}
    [state] = step.stream.training.load(step.connection) or [TrainState()]
    kept = {
        name: {key: value for key, value in getattr(state, name).items() if not goes(key)}
        for name in ("classes", "human", "pseudo", "widths")
    }
    _save_training(step, replace(state, **kept))
    note_removal(step)
    if task is None:
        step.connection.execute(versions.update().where(versions.c.stream == step.name).values(weights=None))
        stats.model_version = stats.human_labels = stats.pseudo_labels = stats.unfitted = 0
        stats.unfitted_since, stats.offered_at_start = None, 0
        step.columns |= {"removed": True, "pinned": None, "demand": 0}
        step.stream.pinned = None


def _of_task(table: sql.Table, task: str | None) -> Any:
    return sql.true() if task is None else table.c.task == task


def _of_source(step: StreamTransaction, source: str) -> dict[int, str]:
    found = {label.key: label.sample_id for label in step.labels.where(labels.c.source == source)}
    held = [(rows, rows.sources == text_key(source)) for rows in recent_rows(step.connection, step.name)]
    if len(step.pool):
        held.append((step.pool.all.rows, to_mask(pc.equal(step.pool.all.fields["source"], source))))
    for rows, wanted in held:
        found |= zip(rows.keys[wanted].tolist(), rows.ids.filter(pa.array(wanted)).to_pylist(), strict=True)
    return found


def _blank(step: StreamTransaction, found: list[Label], *, erased: bool) -> None:
    """Leave the ids, so that they are not bought again, and close their requests and retract their votes."""
    for label in found if step.revision else ():
        label.assign(None, label.origin or BOUGHT, step.stats, step.now)
        label.source = label.time = label.uri = label.text = label.published = None
        label.erased, label.revision = label.erased or erased, step.revision
    step.labels.put(found)
    step.stats.awaits_features = True
    for keys in in_groups([label.key for label in found]):
        step.connection.execute(features.delete().where(features.c.stream == step.name, features.c.key.in_(keys)))
        asked = step.requests.find(keys).values()
        for request in asked:
            if retracted := {who: vote._replace(retracted=True) for who, vote in request.standing.items()}:
                votes.replace_votes(request, retracted, step.stats, step.now)
            votes.cancel(request, step.stats, step.now)
        step.requests.put(asked)


def _drop_rows(step: StreamTransaction, unwanted: Callable[[Rows], Mask]) -> None:
    """From the candidates, and from each shard's recent rows."""
    if len(step.pool):
        step.pool.keep(~unwanted(step.pool.all.rows))
    for row in shards.lock_shards(step.connection, step.name):
        state = json.loads(row.state)
        recent = Parts(step.name, state["recent"])
        kept = [
            rows.take(np.flatnonzero(~gone)) if gone.any() else rows
            for rows in recent.load(step.connection)
            if not (gone := unwanted(rows)).all()
        ]
        state["recent"] = recent.save(step.connection, kept)
        _save_shard(step, row, state, row.spans)


def _forget_tasks(step: StreamTransaction, goes: Callable[[str], bool], keys: Keys) -> None:
    """In each shard. Seen ids are not kept by task, so only `keys` go, or all if most were of these tasks."""
    for row in shards.lock_shards(step.connection, step.name):
        state = json.loads(row.state)
        sizes = {task: sum(counts.values()) for task, counts in state["widths"].items()}
        gone = list(filter(goes, sizes))
        seen = Parts(step.name, state["seen"])
        kept = seen.load(step.connection) if 2 * sum(sizes[task] for task in gone) < sum(sizes.values()) else []
        for task in gone:
            kept = segments.forget(kept, keys ^ extractor_salt(TaskKey(task).extractor))
        state["seen"] = seen.save(step.connection, kept)
        state["widths"] = {task: counts for task, counts in state["widths"].items() if not goes(task)}
        spans = [span for span in shards.read_spans(row.spans) if not goes(span.task)]
        _save_shard(step, row, state, json.dumps(spans))


def _save_shard(step: StreamTransaction, row: Any, state: dict[str, Any], spans: str) -> None:
    ours = (tables.shards.c.stream == step.name) & (tables.shards.c.number == row.number)
    values = {"state": json.dumps(state), "spans": spans, "sequence": row.sequence + 1}
    step.connection.execute(tables.shards.update().where(ours).values(values))


def _save_training(step: StreamTransaction, state: TrainState) -> None:
    [step.columns["training"]] = step.stream.training.save(step.connection, [state])


def _drop_letters(step: StreamTransaction, ids: set[str], sources: Collection[str]) -> None:
    query = sql.select(dead_letters.c.number, dead_letters.c.letter).where(dead_letters.c.stream == step.name)
    spelt = [f'"source":{json.dumps(source, ensure_ascii=False)}' for source in sources]
    letters = {number: json.loads(text) for number, text in step.connection.execute(query)}
    gone = [n for n, each in letters.items() if each["id"] in ids or any(s in each.get("payload", "") for s in spelt)]
    for numbers in in_groups(gone):
        step.connection.execute(dead_letters.delete().where(dead_letters.c.number.in_(numbers)))
