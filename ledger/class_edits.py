"""Renaming, merging and dropping classes. Stored versions stay as they are."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import sqlalchemy as sql
from pydantic import TypeAdapter, ValidationError

from ..labeling import votes
from ..schemas.errors import BadRecord, LabelsieveError
from ..schemas.label_sets import is_set, members, renamed_label
from ..schemas.records import Name
from .database.tables import answers, labels, requests
from .intake import take_shortlists
from .label_edits import note_removal
from .stores.streams import StreamTransaction

_TEXTS_A_STATEMENT = 500


def rename_class(step: StreamTransaction, task: str | None, old: str, new: str) -> int:
    """Returns how many labels follow."""
    task, [name] = _find(step, task, [old])
    if (new := _checked(new)) == name:
        raise LabelsieveError(f"the class is already called {new!r}")
    if step.classes(task).state.counts.get(new):
        raise LabelsieveError(f"there is already a class {new!r}; `classes merge` joins the two")
    return _replace(step, task, [name], new)


def merge_classes(step: StreamTransaction, task: str | None, old: Sequence[str], into: str) -> int:
    if not old:
        raise LabelsieveError("name the classes to merge")
    task, names = _find(step, task, old)
    return _replace(step, task, names, _checked(into))


def drop_class(step: StreamTransaction, task: str | None, old: str) -> int:
    """Its samples lose their labels, and are not bought again. A set only loses the class."""
    return _replace(step, *_find(step, task, [old]), None)


def _checked(name: str) -> str:
    if is_set(name.strip()):
        raise LabelsieveError(f"{name!r:.80} cannot name a class: it would be read as a list of classes")
    try:
        return TypeAdapter(Name).validate_python(name.strip())
    except ValidationError:
        raise LabelsieveError(f"{name!r:.80} cannot name a class: it must have 1 to 256 bytes, and no NUL") from None


def _find(step: StreamTransaction, task: str | None, wanted: Sequence[str]) -> tuple[str, list[str]]:
    """The one task that has all these classes, and their names as it spells them."""
    take_shortlists(step)
    if task is not None and task not in step.stats.classes:
        raise LabelsieveError(f"the stream {step.name!r} has no task {task!r} with classes")
    found = {}
    for each in [task] if task else list(step.stats.classes):
        classes = step.classes(each)
        try:
            names = [name if name in classes.state.counts else classes.find(name) for name in wanted]
        except BadRecord:
            continue
        # An old name still takes answers, but is no longer a class.
        if all(names) and not any(name in classes.state.renamed for name in wanted):
            found[each] = list(dict.fromkeys(filter(None, names)))
    if len(found) > 1:
        raise LabelsieveError(f"the tasks {', '.join(map(repr, found))} all have that class; name one with --task")
    if not found:
        known = {name for each in step.stats.classes.values() for name in each.counts}
        missing = next((name for name in wanted if name not in known), wanted[0])
        raise LabelsieveError(f"the stream {step.name!r} has no class {missing!r:.80}; `classes list` shows them")
    return next(iter(found.items()))


def _replace(step: StreamTransaction, task: str, old: list[str], new: str | None) -> int:
    state, execute = step.classes(task).state, step.connection.execute
    old = [name for name in old if name != new]
    rename = cache(partial(renamed_label, names=dict.fromkeys(old, new), as_set=state.multi_label))
    in_labels = (labels.c.stream == step.name) & (labels.c.task == task)
    in_task = (requests.c.stream == step.name) & (requests.c.task == task)

    # The new name takes the place of the first old one, so that no other class moves.
    order = [kept for name in state.counts if (kept := new if name in old else name) is not None]
    if new is not None and state.multi_label:
        state.arrivals[new] = min(state.arrivals.get(name, 0) for name in (*old, new) if name in state.counts)
    moved = 0
    for label, count in execute(sql.select(labels.c.label, sql.func.count()).where(in_labels).group_by(labels.c.label)):
        moved += count * any(name in old for name in members(label))
        state.count(label, -count)
        state.count(rename(label), count)
    state.counts = {name: state.counts.get(name, 0) for name in order}
    state.renamed = {name: new if means in old else means for name, means in state.renamed.items() if name != new}
    state.renamed |= dict.fromkeys(old, new)
    state.outside = {name: kept for name, means in state.outside.items() if (kept := new if means in old else means)}
    step.classes.cache_clear()
    for key, audit in step.stats.audits.items():
        names = {"label": audit.label, "predicted": audit.predicted, "first_predicted": audit.first_predicted}
        if audit.task == task:
            renamed: dict[str, Any] = {field: rename(label) for field, label in names.items()}
            step.stats.audits[key] = audit._replace(**renamed)

    _rewrite(step, labels.c.label, in_labels, rename, revision=step.revision)
    _rewrite(step, labels.c.published, in_labels, rename)
    _rewrite(step, requests.c.predicted, in_task, rename)
    if state.multi_label:
        # Every set says something of the class, if only that it is absent.
        execute(labels.update().where(in_labels).values(revision=step.revision))

    # A merge can also end a tie.
    touched = answers.c.label.is_not(None) if state.multi_label else answers.c.label.in_([*old, new])
    voted = [each for each in step.requests.answered_with(touched) if each.task == task]
    for request in voted:
        changes = {
            who: vote._replace(label=label) if label else vote._replace(retracted=True)
            for who, vote in request.votes.items()
            if (label := rename(vote.label)) != vote.label
        }
        votes.replace_votes(request, changes, step.stats, step.now)
    step.follow(voted)
    if new is not None or state.multi_label:
        numbers = requests.select().with_only_columns(requests.c.number).where(in_task)
        _rewrite(step, answers.c.label, (answers.c.stream == step.name) & answers.c.request.in_(numbers), rename)
    note_removal(step)
    return moved


def _rewrite(
    step: StreamTransaction, column: Any, rows: Any, rename: Callable[[str | None], str | None], **others: int
) -> None:
    held = step.connection.scalars(sql.select(column).where(rows).distinct())
    changes = [(label, rename(label)) for label in held if rename(label) != label]
    for start in range(0, len(changes), _TEXTS_A_STATEMENT):
        some = dict(changes[start : start + _TEXTS_A_STATEMENT])
        values = {column.name: sql.case(some, value=column), **others}
        step.connection.execute(column.table.update().where(rows, column.in_(some)).values(values))
