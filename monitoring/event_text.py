"""Events and sensors' problems in words, which `status`, `events` and the report share."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..schemas.event_counts import EventCounts
from ..schemas.problems import Problem
from ..vendors.readable_times import readable_time
from .status_text import duration

COUNT_HEADINGS = "found", "missed", "false an hour", "border error"
_PROBLEMS_NAMED = 5


def moment(seconds: float) -> str:
    """Return a date and time in UTC, or plain seconds if the clock is no date."""
    return readable_time(round(seconds, 3)).removesuffix("+00:00")


def length(seconds: float) -> str:
    """Return an event's length, in seconds up to two minutes."""
    return f"{seconds:.3g} s" if seconds < 120 else duration(seconds)


def problem_name(kind: str, channel: str | None) -> str:
    if kind == "no_values":
        return "no values" if channel is None else f"no values of {channel!r}"
    return "silent" if kind == "silent" else "another rate"


def event_name(event: Mapping[str, Any]) -> str:
    """Return an event's class, or in brackets what it is if it has none."""
    if event["problem"]:
        return f"({problem_name(event['problem'], event['channel'])})"
    return "(unknown)" if event["label"] is None else str(event["label"])


def count_cells(counts: EventCounts) -> list[str]:
    """Return the figures that stand under COUNT_HEADINGS."""
    border = "–" if counts.border_error is None else length(counts.border_error)
    return [f"{counts.found:,}", f"{counts.missed:,}", f"{counts.false_an_hour:,.1f}", border]


def counts_in_words(counts: EventCounts) -> str:
    """Return the figures of COUNT_HEADINGS as a phrase."""
    found, _, false, border = count_cells(counts)
    borders = f", borders off by {border}" if counts.found else ""
    return f"{found} of {counts.found + counts.missed:,} found, {false} false an hour{borders}"


def counts_as_json(by_class: Mapping[str, EventCounts]) -> dict[str, dict[str, float | None]]:
    return {name: counts.as_dict() for name, counts in by_class.items()}


def problems(open_problems: Sequence[tuple[str, Problem]]) -> list[str]:
    """Return a sentence for each of the first few sources' problems."""
    sentences = [
        f"The source {source!r} has {'been' if problem.kind == 'silent' else 'had'}"
        f" {problem_name(problem.kind, problem.channel)} since {moment(problem.start)}."
        for source, problem in open_problems[:_PROBLEMS_NAMED]
    ]
    if (more := len(open_problems) - _PROBLEMS_NAMED) > 0:
        sentences.append(f"`labelsieve status --by source` lists the other {more:,} sensor problems.")
    return sentences
