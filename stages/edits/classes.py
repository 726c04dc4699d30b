"""Renaming, merging and dropping classes. Only the class table changes, and never a vote or a version."""

from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from ...labeling.names import Spellings
from ...labeling.stats.audits import Audit
from ...labeling.targets import ClassId
from ...schemas.edits import ClassChange, Edit
from ...schemas.errors import LabelsieveError
from ...schemas.label_sets import is_set
from ...schemas.records import Name
from ..label_update import LabelUpdate, count_labels
from ..work import StreamWork

Proposed = tuple[list[ClassChange], int]
"""The change, and the number of labels that have the old classes."""


def rename(work: StreamWork, task: str | None, old: str, new: str) -> Proposed:
    """Propose a new name for a class. Without a `task`, it is the only one that has the class."""
    task, [class_id] = _find(work, task, [old])
    classes, new = work.classes(task), _checked(new)
    if classes.names([class_id]) == [new]:
        raise LabelsieveError(f"the class is already called {new!r}")
    if new in classes.names(classes.table.counts):
        raise LabelsieveError(f"there is already a class {new!r}; `classes merge` joins the two")
    return _proposed(work, task, [class_id], new)


def merge(work: StreamWork, task: str | None, old: Sequence[str], into: str) -> Proposed:
    """Propose that some classes become one, under a name that is new or is another class's."""
    if not old:
        raise LabelsieveError("name the classes to merge")
    return _proposed(work, *_find(work, task, old), _checked(into))


def drop(work: StreamWork, task: str | None, old: str) -> Proposed:
    """Propose to drop a class. Its samples lose their labels, and are not bought again. A set only loses the class."""
    return _proposed(work, *_find(work, task, [old]), None)


def apply(work: StreamWork, edit: Edit, change: ClassChange) -> None:
    """Change the class table, and bring the counts, the audits and the tied requests into line with it."""
    classes = work.classes(change.task)
    live = dict(zip(classes.names(classes.live), classes.live, strict=True))
    # After a restore, the labels that brought a class may not have been read again yet.
    ids = [live[name] if name in live else classes.add(name, edit.at) for name in change.old]
    if change.new is None:
        classes.drop(ids, edit.number, edit.at)
    else:
        classes.join(ids, change.new, edit.number)
    count_labels(work, change.task, ((target, count) for target, _, count in work.labels.counts(change.task)))
    work.stats.audits = {
        key: _current(work, audit) if audit.task == change.task else audit for key, audit in work.stats.audits.items()
    }
    update = LabelUpdate(work, work.requests.tied())
    for key in update.requests:
        update.change(key)
    update.save()
    work.note_removal(must_serve=True)


def _proposed(work: StreamWork, task: str, ids: list[ClassId], new: str | None) -> Proposed:
    """Return the change that gives these classes the `new` name, and merges them with any class that has it."""
    classes, kind = work.classes(task), work.kind(task)
    staying = [class_id for class_id in classes.live if classes.names([class_id]) == [new]]
    moving = set(ids) - set(staying)
    moved = sum(count for target, _, count in work.labels.counts(task) if moving & set(kind.current_ids(target) or ()))
    return [ClassChange(task=task, old=classes.names(sorted({*ids, *staying})), new=new)], moved


def _current(work: StreamWork, audit: Audit) -> Audit:
    """Return an audit in today's classes."""
    kind = work.kind(audit.task)
    predicted, rival, label = (
        None if ids is None else kind.current_ids(kind.of_ids(ids))
        for ids in (audit.predicted, audit.rival, audit.label)
    )
    return audit._replace(predicted=predicted, rival=rival, label=label)


def _checked(name: str) -> str:
    """Return a name without its outer spaces, or raise if no class may have it."""
    if is_set(name.strip()):
        raise LabelsieveError(f"{name!r:.80} cannot name a class: it would be read as a list of classes")
    try:
        return TypeAdapter(Name).validate_python(name.strip())
    except ValidationError:
        raise LabelsieveError(f"{name!r:.80} cannot name a class: it must have 1 to 256 bytes, and no NUL") from None


def _find(work: StreamWork, task: str | None, wanted: Sequence[str]) -> tuple[str, list[ClassId]]:
    """Return the one task that has all these classes, and their ids."""
    if task is not None and task not in work.stats.classes:
        raise LabelsieveError(f"the stream {work.name!r} has no task {task!r} with classes")
    tasks = [task] if task else list(work.stats.classes)
    ids_by_task = {name: [_class(work, name, class_name) for class_name in wanted] for name in tasks}
    matching = [name for name, ids in ids_by_task.items() if None not in ids]
    if len(matching) > 1:
        raise LabelsieveError(f"the tasks {', '.join(map(repr, matching))} all have that class; name one with --task")
    if not matching:
        unknown = _first_unknown(wanted, list(ids_by_task.values()))
        raise LabelsieveError(f"the stream {work.name!r} has no class {unknown!r:.80}; `classes list` shows them")
    return matching[0], [class_id for class_id in ids_by_task[matching[0]] if class_id is not None]


def _first_unknown(names: Sequence[str], ids_by_task: list[list[ClassId | None]]) -> str:
    """Return the first name that no task knows, or the first of all if each is known to some task."""
    return next((name for n, name in enumerate(names) if all(ids[n] is None for ids in ids_by_task)), names[0])


def _class(work: StreamWork, task: str, name: str) -> ClassId | None:
    """Return the class that has this name today. An old name still takes answers, but is no longer a class."""
    classes, spellings = work.classes(task), Spellings()
    for class_id, spelling in zip(classes.live, classes.names(classes.live), strict=True):
        spellings.add(spelling, class_id)
    return spellings.find(name)
