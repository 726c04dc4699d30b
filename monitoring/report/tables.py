"""The figures behind the report's tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...labeling.classes import classes_of
from ...labeling.kinds import task_kind
from ...labeling.stats.record import Histogram
from ...ledger.queries.totals import Outcome
from ...schemas.label_sets import NONE_OF_THESE, members
from ..overview import StreamOverview
from ..status_text import duration


@dataclass
class TaskClasses:
    """Bought labels by class, and the model's mistakes by (label, predicted), among all requests and among audits."""

    labels: Counter[str] = field(default_factory=Counter)
    mistakes: Counter[tuple[str, str]] = field(default_factory=Counter)
    audit_mistakes: Counter[tuple[str, str]] = field(default_factory=Counter)


def classes_by_task(outcomes: Sequence[Outcome], stream: StreamOverview) -> dict[str, TaskClasses]:
    """Return each task's counts of labels and mistakes, under the classes' present names."""
    tasks: dict[str, TaskClasses] = {}
    for outcome, label, guess in _with_names(outcomes, stream):
        if label is None:
            continue
        counts = tasks.setdefault(outcome.task, TaskClasses())
        labelled, predicted = members(label), members(guess)
        counts.labels.update(dict.fromkeys(labelled or [NONE_OF_THESE], outcome.requests))
        if guess is not None and labelled != predicted:
            # Of two sets, only what they do not share is the mistake.
            mistake = _only_in(labelled, predicted), _only_in(predicted, labelled)
            counts.mistakes[mistake] += outcome.requests
            counts.audit_mistakes[mistake] += outcome.audits
    return tasks


def _with_names(outcomes: Sequence[Outcome], stream: StreamOverview) -> list[tuple[Outcome, str | None, str | None]]:
    """Return each outcome with the present names of its label and its guess, in order of task and names."""
    tasks = {outcome.task for outcome in outcomes}
    name_of = {task: task_kind(classes_of(task, stream.stats, stream.settings)).current_text for task in tasks}
    named = [
        (outcome, name_of[outcome.task](outcome.label), name_of[outcome.task](outcome.predicted))
        for outcome in outcomes
    ]
    return sorted(named, key=lambda row: (row[0].task, row[1] or "", row[2] or ""))


def _only_in(classes: Sequence[str], others: Sequence[str]) -> str:
    return "; ".join(name for name in classes if name not in others) or "–"


def latency_bands(histogram: Histogram) -> list[tuple[str, int]]:
    """Return the answers in each band of waiting time, from the quickest band that has any to the slowest."""
    names = [*(f"within {duration(bound)}" for bound in histogram.bounds), "later"]
    used = [place for place, count in enumerate(histogram.counts) if count]
    return [(names[place], histogram.counts[place]) for place in range(used[0], used[-1] + 1)] if used else []
