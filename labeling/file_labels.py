"""The labels of a file, read outside any job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import is_set, set_text
from ..schemas.settings import StreamSettings
from .classes import Classes, Naming
from .kinds import TaskKind, task_kind
from .names import not_classes
from .stats.classes import ClassTable


def blank_kinds(
    labels: Iterable[tuple[str, str | None]], settings: StreamSettings
) -> dict[str, tuple[TaskKind, Counter[str]]]:
    """Return, for each task of these (task, label) pairs, the kind that they give it and the counts of its labels."""
    by_task: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (task, label), count in Counter(labels).items():
        by_task[task].update({} if label is None else {label: count})
    kinds = {}
    for task, counts in by_task.items():
        classes = Classes(ClassTable(), settings.fixed_classes(task), settings.is_multi_label(task))
        classes.meet(counts)
        kinds[task] = task_kind(classes), counts
    return kinds


def check_labels(labels: Iterable[tuple[str, str | None]], settings: StreamSettings) -> None:
    """Refuse a file whose labels, given with their tasks, are no classes."""
    for kind, counts in blank_kinds(labels, settings).values():
        if kind.classes.fixed:
            continue
        if reason := not_classes(kind.name_counts(counts)):
            raise LabelsieveError(f"{reason}, or name another column with --label-column")
        if kind.classes.table.multi_label:
            continue
        for label in sorted(counts, key=len):
            if not is_set(label):
                kind.parse(label, Naming(match_case=True))


def with_sets(tasks: Sequence[str], labels: Sequence[str | None], settings: StreamSettings) -> list[str | None]:
    """Return a file's labels with those of its multi-label tasks as sets, however they were written."""
    kinds = blank_kinds(zip(tasks, labels, strict=True), settings)
    sets = {task: kind for task, (kind, _) in kinds.items() if kind.classes.table.multi_label}
    return [
        set_text(sets[task].names_in(label)) if label and label.strip() and task in sets else label
        for task, label in zip(tasks, labels, strict=True)
    ]
