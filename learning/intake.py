"""Which samples of a batch a stream takes in: each id once, at its task's width, with a label that it can hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..schemas import limits
from ..schemas.arrays import Indices, Keys, Mask
from ..schemas.errors import BadRecord
from ..schemas.identity import content_keys
from ..schemas.sample_checks import sound_rows
from ..schemas.samples import Fault, Samples, keep, rows_by_task, widths
from ..schemas.settings import StreamSettings
from .classes import Classes
from .graph import UNLABELLED
from .memory import Memory
from .rows import Rows
from .runs import look_up


@dataclass(frozen=True, eq=False)
class Intake:
    """The new samples, with their content keys and published labels, and what became of the others."""

    samples: Samples
    rows: Rows
    contents: Keys
    labels: Indices
    repeats: int
    faults: list[Fault]


def take_in(samples: Samples, memory: Memory, settings: StreamSettings, classes_of: Callable[[str], Classes]) -> Intake:
    faults = _misfits(samples, memory, settings)
    fitting = sound_rows(len(samples), faults)
    numbers, samples = np.flatnonzero(fitting), keep(samples, fitting)
    rows = Rows.of(samples)
    contents = np.empty(len(rows), np.int64)
    for task, members in rows.members.items():
        contents[members] = content_keys(task, rows.features[task])

    repeated, reused = _met_before(rows.keys, contents, memory)
    detail = "this id was reused: the stream has already seen it with other features"
    faults += [Fault(row, "id_reused", detail) for row in numbers[reused].tolist()]
    new = ~(repeated | reused)
    labels = np.full(len(rows), UNLABELLED)
    for task, members in rows.members.items() if samples["label"].null_count < len(samples) else ():
        members = members[new[members]]
        given = samples["label"].take(members).dictionary_encode()
        codes = np.asarray(given.indices.fill_null(-1))
        meanings = np.full(len(given.dictionary) + 1, UNLABELLED)
        errors = {}
        for code, label in enumerate(given.dictionary.to_pylist()):
            try:
                meanings[code] = classes_of(task).number(label, match_case=True)
            except BadRecord as error:
                errors[code] = error
        labels[members] = meanings[codes]
        for place in np.flatnonzero(np.isin(codes, list(errors))):
            faults.append(Fault(int(numbers[members[place]]), errors[codes[place]].reason, errors[codes[place]].detail))
            new[members[place]] = False
    if not new.all():
        samples, rows = samples.filter(new), rows.take(np.flatnonzero(new))
    return Intake(samples, rows, contents[new], labels[new], int(repeated.sum()), faults)


def _misfits(samples: Samples, memory: Memory, settings: StreamSettings) -> list[Fault]:
    """A new task takes the commonest width among its rows, so that one odd first row cannot fix it."""
    faults = []
    width = widths(samples)
    tasks = set(memory.scalers)
    for task, members in rows_by_task(samples).items():
        if task not in tasks and len(tasks) >= limits.TASKS:
            detail = f"the task {task!r} would pass the limit of {limits.TASKS} tasks a stream"
            faults += [Fault(row, "too_many_tasks", detail) for row in members.tolist()]
            continue
        tasks.add(task)
        fixed = settings.tasks[task].width if task in settings.tasks else None
        wanted = memory.scalers[task].width if task in memory.scalers else fixed or _commonest(width[members])
        faults += [
            Fault(row, "wrong_width", f"the task {task!r} has {wanted} features, but this sample has {width[row]}")
            for row in members[width[members] != wanted].tolist()
        ]
    return faults


def _commonest(values: Indices) -> int:
    """Of equally common values, the one that came first."""
    return int(values[np.bincount(values)[values].argmax()])


def _met_before(keys: Keys, contents: Keys, memory: Memory) -> tuple[Mask, Mask]:
    """The rows that repeat an earlier sample, and those that reuse its id for other features."""
    seen, first_content = look_up(memory.seen, keys)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    first_content = np.where(seen, first_content, contents[first[group]])
    later = seen | (first[group] != np.arange(len(keys)))
    return later & (first_content == contents), later & (first_content != contents)
