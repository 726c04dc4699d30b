"""A replay's result in a few sentences, which the command prints and the report begins with."""

import math

from ...monitoring import event_text
from ...schemas.event_counts import EventCounts
from .quality import Quality
from .replay import Comparison, Serving

MEASURES = {"accuracy": "accuracy", "macro_f1": "macro F1", "mean_recall": "mean recall"}
_MISSED = 0.5
"""A class is named if the whole interval of its recall is under this."""


def verdict(comparison: Comparison, train_rows: int) -> list[str]:
    """Return the sentences: which strategy won, what it bought and reached, and what that saved."""
    best, measure = comparison.best, comparison.measure
    bought = f"{best.name} bought {best.labels:,} of {train_rows:,} labels"
    if best.periods_drawn:
        bought = f"{best.name} bought {best.labels:,} answers, in which {best.periods_drawn:,} periods were drawn,"
    if best.quality is None or comparison.everything is None:
        return [f"{bought.rstrip(',')}.", "No test row has a label, so accuracy was not measured."]
    lines = [*_winner(comparison), f"{bought} and reached {best.score(measure):.1%} {MEASURES[measure]}."]
    if best.live and best.whole_file:
        lines += _live_and_whole(best.live, best.whole_file)
    if comparison.random:
        lines += _saving(comparison)
    lines.append(f"All labels reach {comparison.everything.score(measure):.1%}.")
    return lines + _missed_classes(best.name, best.quality)


def _winner(comparison: Comparison) -> list[str]:
    """Return which of several strategies did best, or which tie."""
    best, tied = comparison.best, [run.name for run in comparison.tied]
    if len(tied) > 1:
        lines = [f"{', '.join(tied[:-1])} and {tied[-1]} tie, within what chance does."]
        if any(run.labels > best.labels for run in comparison.tied):
            lines.append(f"{best.name} is the cheapest of them.")
        return lines
    return [f"{best.name} did best."] if len(comparison.runs) > 1 else []


def _live_and_whole(live: Serving, whole: Serving) -> list[str]:
    """Return how the model does on a whole file, how true its confidence is, and how it does on events."""
    lines = []
    if live != whole:
        lines.append(f"That is live; with the rows after each one too, as in a file, accuracy is {whole.accuracy:.1%}.")
    lines.append(f"Its confidence is off by {100 * live.calibration_error:.1f} points on average.")
    if live.events_by_class:
        total = EventCounts.total(live.events_by_class.values())
        lines.append(f"Events, live: {event_text.counts_in_words(total)}. The report gives them by class.")
    if events := live.events:
        lines.append(f"Where two rows of another class are spliced in, it predicts {events.recall:.0%} of such pairs.")
    return lines


def _saving(comparison: Comparison) -> list[str]:
    """Return how many labels random picks need to match the best strategy, and how many fewer that bought."""
    needed, bought, most_tried = comparison.labels_to_match, comparison.best.labels, comparison.random[-1][0].labels
    if needed[-1] <= bought:
        return [f"That saved nothing: {len(needed)} runs of random picks all did as well with as many."]

    def in_words(labels: float) -> str:
        return f"over {most_tried:,}" if labels == math.inf else f"{round(labels):,}"

    median, low, high = needed[len(needed) // 2], in_words(needed[0]), in_words(needed[-1])
    if low == high:
        lines = [f"Random picks need {low} to match it, in all {len(needed)} runs."]
    else:
        lines = [f"Random picks need {in_words(median)} to match it (from {low} to {high} in {len(needed)} runs)."]
    if bought < median:
        at_least, labels = ("at least ", max(most_tried, bought)) if median == math.inf else ("", round(median))
        lines.append(f"That saves {at_least}{labels - bought:,} labels, or {1 - bought / labels:.0%}.")
    return lines


def _missed_classes(strategy: str, quality: Quality) -> list[str]:
    """Return a sentence on the class that is missed most, if one is mostly missed beyond doubt."""
    missed = sorted((recall, name) for name, recall in quality.recall.items() if recall.high < _MISSED)
    if not missed:
        return []
    worst, name = missed[0]
    more = f", and under half of {len(missed) - 1:,} more" if len(missed) > 1 else ""
    return [f"{strategy} finds {worst.estimate:.0%} ({worst.low:.0%} to {worst.high:.0%}) of the class {name}{more}."]
