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
    kinds = {
        task: task_kind(classes_of(task, stream.stats, stream.settings)) for task in {each.task for each in outcomes}
    }
    named = [(each, (text := kinds[each.task].current_text)(each.label), text(each.predicted)) for each in outcomes]
    tasks: dict[str, TaskClasses] = {}
    for outcome, label, guess in sorted(named, key=lambda each: (each[0].task, each[1] or "", each[2] or "")):
        if label is None:
            continue
        task = tasks.setdefault(outcome.task, TaskClasses())
        given, predicted = members(label), members(guess)
        task.labels.update(dict.fromkeys(given or [NONE_OF_THESE], outcome.requests))
        if guess is not None and given != predicted:
            # Of two sets, only what they do not share is the mistake.
            missed, added = (
                "; ".join(name for name in one if name not in other) or "–"
                for one, other in ((given, predicted), (predicted, given))
            )
            task.mistakes[missed, added] += outcome.requests
            task.audit_mistakes[missed, added] += outcome.audits
    return tasks


def latency_bands(histogram: Histogram) -> list[tuple[str, int]]:
    """The bands from the quickest that has an answer to the slowest."""
    names = [*(f"within {duration(bound)}" for bound in histogram.bounds), "later"]
    used = [place for place, count in enumerate(histogram.counts) if count]
    return [(names[place], histogram.counts[place]) for place in range(used[0], used[-1] + 1)] if used else []
