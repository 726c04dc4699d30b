"""What `labelsieve status` shows, to people and to programs."""

from collections import Counter
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..connectors.ledger.overview import Overview, StreamOverview
from ..pipelines import wording
from ..pipelines.wording import counted
from ..schemas.clock import rfc3339
from .console import out, printable

_STYLES = {"asking": "green", "rate": "green", "model_sure": "green"}


def as_json(job: Overview) -> dict[str, Any]:
    return {
        "job": {
            "running": job.running,
            "last_read_at": _timestamp(job.last_read_at),
            "lag": sum(job.lag.values()),
            "bought_today": job.spent_today,
            "max_per_day": job.max_per_day,
            "currency": job.currency,
            "dead_letters": dict(_dead_letters(job)),
        },
        "streams": {stream.name: _stream_as_json(job, stream) for stream in job.streams},
    }


def show(job: Overview) -> None:
    out.print(wording.job_state(job), style=None if job.running else "yellow")
    out.print(f"Today (UTC) it has bought {job.spent_today:,} of at most {job.max_per_day:,} labels.")
    if letters := _dead_letters(job):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in letters.most_common())
        out.print(
            f"{counted(letters.total(), 'dead letter')} ({reasons}): see `labelsieve dead-letters list`.",
            style="yellow",
        )
    if not job.streams:
        out.print("\nNo samples have arrived yet. `labelsieve publish` sends some.")
    for stream in job.streams:
        out.print()
        out.print(printable(stream.name), style="bold")
        notes = [(wording.stream_state(job, stream), _STYLES.get(job.state(stream), "yellow"))]
        notes += [(trouble, "red") for trouble in wording.learning_troubles(stream)]
        for note, style in notes:
            out.print(Padding(Text(printable(note), style), (0, 0, 0, 2), expand=False))
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        for name, value in _facts(job, stream).items():
            table.add_row(name, Text(printable(value)))
        out.print(Padding(table, (0, 0, 0, 2), expand=False))


def _facts(job: Overview, stream: StreamOverview) -> dict[str, str]:
    tally = stream.tally
    bought = f"{tally.spent:,}"
    if stream.settings.max_labels is not None:
        bought += f" of at most {stream.settings.max_labels:,}"
    if tally.samples:
        bought += f" ({tally.spent / tally.samples:.1%} of samples)"
    if stream.cost is not None:
        bought += f", costing {wording.money(stream.cost, job.currency)}"
    model = f"version {stream.model_version}" if stream.model_version else "none yet"
    if stream.pinned:
        model += f", pinned (the newest is {tally.model_version})"
    elif stream.model_version:
        model += f", from {counted(tally.human_labels, 'label')} and {counted(tally.pseudo_labels, 'pseudo-label')}"
    accuracy = "no audit answers yet"
    if interval := wording.audit_interval(tally):
        accuracy = (
            f"{tally.audit_accuracy:.0%} on the last {counted(len(tally.audit), 'audit answer')}"
            f" (95% interval {interval[0]:.0%} to {interval[1]:.0%})"
        )
    return {
        "samples": f"{tally.samples:,} in {counted(tally.batches, 'batch', 'batches')}",
        "labels bought": bought,
        "requests": ", ".join(f"{count:,} {status}" for status, count in tally.statuses.items()),
        "model": model,
        "accuracy": accuracy,
    }


def _stream_as_json(job: Overview, stream: StreamOverview) -> dict[str, Any]:
    tally = stream.tally
    return {
        "samples": tally.samples,
        "requested": tally.requested,
        **{str(status): count for status, count in tally.statuses.items()},
        "model_version": stream.model_version,
        "blocked_by": stream.blocked_by or ("rate" if tally.held_by == "rate" else None),
        "state": job.state(stream),
        "why": wording.stream_state(job, stream),
        "paused": stream.paused,
        "pinned": stream.pinned,
        "newest_version": tally.model_version,
        "fit_error": tally.fit_error,
        "drifting": tally.drifting,
        "batches": tally.batches,
        "repeated_samples": tally.repeated_samples,
        "requests_by_reason": tally.reasons,
        "open_limit": stream.open_limit,
        "labels_bought": tally.spent,
        "labels_left": stream.labels_left,
        "cost": stream.cost,
        "human_labels": tally.human_labels,
        "pseudo_labels": tally.pseudo_labels,
        "audit_accuracy": tally.audit_accuracy,
        "audit_interval": wording.audit_interval(tally),
        "audit_answers": len(tally.audit),
        "dead_letters": tally.dead_letters,
        "last_batch_at": _timestamp(tally.last_batch_at),
        "last_answer_at": _timestamp(tally.pace.last_answer_at),
    }


def _dead_letters(job: Overview) -> Counter[str]:
    return sum(map(Counter, job.dead_letters.values()), Counter[str]())


def _timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else rfc3339(seconds)
