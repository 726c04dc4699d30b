"""What `labelsieve status` shows, to people and to programs."""

from collections import Counter
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..labeling.accuracy import latest_gain
from ..monitoring import status_text
from ..monitoring.overview import Overview, StreamOverview
from ..monitoring.status_text import counted
from ..schemas.clock import rfc3339
from .console import out, printable

_STYLES = {"asking": "green", "rate": "green", "model_sure": "green", "target_accuracy": "green"}


def as_json(job: Overview) -> dict[str, Any]:
    return {
        "job": {
            "running": job.running,
            "last_read_at": _timestamp(job.last_read_at),
            "lag": sum(job.lag.values()),
            "bought_today": job.spent_today,
            "max_per_day": job.max_per_day,
            "spent_this_month": job.spent_this_month,
            "max_spend_per_month": job.max_spend_per_month,
            "currency": job.currency,
            "dead_letters": dict(_dead_letters(job)),
        },
        "streams": {stream.name: _stream_as_json(job, stream) for stream in job.streams},
    }


def show(job: Overview) -> None:
    out.print(status_text.job_state(job), style=None if job.running else "yellow")
    out.print(f"Today (UTC) it has bought {job.spent_today:,} of at most {job.max_per_day:,} labels.")
    if job.max_spend_per_month is not None:
        out.print(f"This month it has spent {_of_budget(job.spent_this_month, job.max_spend_per_month, job)}.")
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
        notes = [(status_text.stream_state(job, stream), _STYLES.get(job.state(stream), "yellow"))]
        notes += [(worth, "")] if (worth := status_text.worth(job, stream)) else []
        notes += [(trouble, "red") for trouble in status_text.learning_troubles(stream)]
        for note, style in notes:
            out.print(Padding(Text(printable(note), style), (0, 0, 0, 2), expand=False))
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        for name, value in _facts(job, stream).items():
            table.add_row(name, Text(printable(value)))
        out.print(Padding(table, (0, 0, 0, 2), expand=False))


def _facts(job: Overview, stream: StreamOverview) -> dict[str, str]:
    stats = stream.stats
    bought = f"{stats.spent:,}"
    if stream.settings.max_labels is not None:
        bought += f" of at most {stream.settings.max_labels:,}"
    if stats.distinct_samples:
        bought += f" ({stats.spent / stats.distinct_samples:.1%} of samples)"
    if stream.cost is not None:
        bought += f", costing {status_text.money(stream.cost, job.currency)}"
    if (budget := stream.settings.max_spend_per_month) is not None:
        bought += f"; this month {_of_budget(stream.spent_this_month, budget, job)}"
    samples = f"{stats.distinct_samples:,} in {counted(stats.whole_batches, 'batch', 'batches')}"
    if stats.reextracted_samples:
        samples += f", {stats.reextracted_samples:,} sent again under another extractor"
    if stream.unpredicted:
        samples += f", {stream.unpredicted:,} to be predicted once there is a model"
    model = f"version {stream.model_version}" if stream.model_version else "none yet"
    if stream.pinned:
        model += f", pinned (the newest is {stats.model_version})"
    elif stream.model_version:
        model += f", from {counted(stats.human_labels, 'label')} and {counted(stats.pseudo_labels, 'pseudo-label')}"
    recall = {"recall": status_text.recall(stream)} if stream.accuracy.overall else {}
    return {
        "samples": samples,
        "labels bought": bought,
        "requests": ", ".join(f"{count:,} {status}" for status, count in stats.statuses.items()),
        "model": model,
        "accuracy": status_text.accuracy(stream),
        **recall,
    }


def _stream_as_json(job: Overview, stream: StreamOverview) -> dict[str, Any]:
    stats, accuracy, gain = stream.stats, stream.accuracy.as_dict(), latest_gain(stream.stats)
    return {
        "samples": stats.distinct_samples,
        "requested": stats.requested,
        **{str(status): count for status, count in stats.statuses.items()},
        "disputed": stats.disputed,
        "model_version": stream.model_version,
        "blocked_by": stream.blocked_by or ("rate" if stats.held_by == "rate" else None),
        "state": job.state(stream),
        "why": status_text.stream_state(job, stream),
        "paused": stream.paused,
        "pinned": stream.pinned,
        "newest_version": stats.model_version,
        "fit_error": stats.fit_error,
        "drifting": stats.drifting,
        "batches": stats.whole_batches,
        "repeated_samples": stats.repeated_samples,
        "requests_by_reason": stats.reasons,
        "open_limit": stream.open_limit,
        "labels_bought": stats.spent,
        "labels_left": stream.labels_left,
        "cost": stream.cost,
        "spent_this_month": stream.spent_this_month,
        "max_spend_per_month": stream.settings.max_spend_per_month,
        "max_per_day": stream.settings.max_per_day,
        "candidates": stats.candidates,
        "awaiting_model": stream.unpredicted,
        "never_predicted": stats.unpredicted_samples,
        "labels": stats.labels,
        "labels_without_features": stream.without_features,
        "human_labels": stats.human_labels,
        "pseudo_labels": stats.pseudo_labels,
        "audit_accuracy": accuracy["estimate"],
        "audit_interval": (accuracy["low"], accuracy["high"]) if accuracy["answers"] else None,
        "audit_answers": accuracy["answers"],
        "audit_corrected": accuracy["corrected"],
        "recall": accuracy["recall"],
        "recall_interval": accuracy["recall_interval"],
        "gain": gain._asdict() if gain else None,
        "worth": status_text.worth(job, stream),
        "dead_letters": stats.dead_letters,
        "last_batch_at": _timestamp(stats.last_batch_at),
        "last_answer_at": _timestamp(stats.pace.last_answer_at),
    }


def _of_budget(spent: float, budget: float, job: Overview) -> str:
    return f"{status_text.money(spent, job.currency)} of at most {status_text.money(budget, job.currency)}"


def _dead_letters(job: Overview) -> Counter[str]:
    return sum(map(Counter, job.dead_letters.values()), Counter[str]())


def _timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else rfc3339(seconds)
