"""What `labelsieve status` shows, to people and to programs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..datasets.columns import listed
from ..labeling.audits import favour_rival
from ..labeling.worth import doubt_about_stopping, forecast_for
from ..monitoring import event_text, readings_text, status_text
from ..monitoring.overview import Overview, StreamOverview
from ..schemas.clock import rfc3339
from ..schemas.problems import Problem
from ..schemas.reading_counts import IN_WINDOWS, LATE, REPEATED, ReadingCounts
from ..schemas.wording import counted
from .console import out, printable
from .listing import print_table

if TYPE_CHECKING:
    from ..ledger.queries.sources import Source

_SOURCES_SHOWN = 20
_CLASSES_SHOWN = 8
_STYLES = {"asking": "green", "rate": "green", "model_sure": "green", "target_accuracy": "green"}


def as_json(job: Overview) -> dict[str, Any]:
    """Return what `status --json` prints."""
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
    """Print how the job stands, and then each stream."""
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
        _show_stream(job, stream)


def _show_stream(job: Overview, stream: StreamOverview) -> None:
    """Print a stream's name, the sentences on its state and troubles, and a table of its figures."""
    out.print()
    out.print(printable(stream.name), style="bold")
    notes = [(status_text.stream_state(job, stream), _STYLES.get(job.state(stream), "yellow"))]
    if worth := status_text.worth(job, stream):
        notes.append((worth, ""))
    notes += [(problem, "red") for problem in event_text.problems(stream.problems)]
    notes += [(trouble, "yellow") for trouble in readings_text.troubles(stream)]
    notes += [(trouble, "red") for trouble in status_text.learning_troubles(stream)]
    for note, style in notes:
        out.print(Padding(Text(printable(note), style), (0, 0, 0, 2), expand=False))
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    for name, value in _facts(job, stream).items():
        table.add_row(name, Text(printable(value)))
    out.print(Padding(table, (0, 0, 0, 2), expand=False))


def show_sources(by_stream: Mapping[str, Sequence["Source"]]) -> None:
    """Print a table of each stream's worst sources, for `status --by source`."""
    for stream, sources in by_stream.items():
        out.print(printable(stream), style="bold")
        if not sources:
            out.print("No sample with a `source` has been predicted yet.")
            continue
        shown, headings = sources[:_SOURCES_SHOWN], ["source", ">samples", ">unknown lately", ">guessed right"]
        has_readings = any(source.readings for source in shown)
        if has_readings:
            headings += [">rate", "readings"]
        print_table(headings, (_source_cells(source)[: len(headings)] for source in shown))
        if len(sources) > _SOURCES_SHOWN:
            out.print(f"The worst {_SOURCES_SHOWN} of {len(sources):,}. --json lists all.", style="dim")


def _source_cells(source: "Source") -> list[str]:
    guessed = status_text.guessed_right(source.right, source.answered)
    cells = [source.name, f"{source.samples:,}", f"{source.unknown_share:.0%}", guessed]
    if not (counts := source.readings):
        return [*cells, "–", "–"]
    problems = [
        f"{event_text.problem_name(problem.kind, problem.channel)} since {event_text.moment(problem.start)}"
        for problem in source.problems
    ]
    account = "; ".join([*problems, readings_text.account_of_source(counts)])
    return [*cells, readings_text.rate(counts.step or counts.lone_step), account]


def _facts(job: Overview, stream: StreamOverview) -> dict[str, str]:
    """Return the rows of a stream's table, in order."""
    stats, facts = stream.stats, _raw_facts(stream)
    facts["samples"] = _samples(stream)
    facts["labels bought"] = _bought(job, stream)
    facts["requests"] = ", ".join(f"{count:,} {status}" for status, count in stats.requests.statuses.items())
    if stats.periods.answers:
        facts["periods"] = status_text.periods(stream)
    facts["model"] = _model(stream)
    facts["accuracy"] = status_text.accuracy(stream)
    if stream.accuracy.overall:
        facts["recall"] = status_text.recall(stream)
    if stats.review.holdout_samples:
        facts["holdout"] = counted(stats.review.holdout_samples, "sample")
        if stats.review.holdout_accuracy is not None:
            facts["holdout"] += f", {stats.review.holdout_accuracy:.1%} right"
    return facts | _event_facts(stream)


def _samples(stream: StreamOverview) -> str:
    intake = stream.stats.intake
    text = f"{intake.distinct_samples:,} in {counted(intake.whole_batches, 'batch')}"
    if intake.reextracted_samples:
        text += f", {intake.reextracted_samples:,} sent again under another extractor"
    if stream.unpredicted:
        text += f", {stream.unpredicted:,} to be predicted once there is a model"
    return text


def _bought(job: Overview, stream: StreamOverview) -> str:
    spent, samples, settings = stream.stats.purchases.spent, stream.stats.intake.distinct_samples, stream.settings
    text = f"{spent:,}"
    if settings.max_labels is not None:
        text += f" of at most {settings.max_labels:,}"
    if samples:
        text += f" ({spent / samples:.1%} of samples)"
    if stream.cost is not None:
        text += f", costing {status_text.money(stream.cost, job.currency)}"
    if settings.max_spend_per_month is not None:
        text += f"; this month {_of_budget(stream.spent_this_month, settings.max_spend_per_month, job)}"
    return text


def _model(stream: StreamOverview) -> str:
    if not stream.model_version:
        return "none yet"
    if stream.pinned:
        return f"version {stream.model_version}, pinned to the weights of version {stream.pinned}"
    training = stream.stats.training
    labels = f"{counted(training.human_labels, 'label')} and {counted(training.pseudo_labels, 'pseudo-label')}"
    return f"version {stream.model_version}, from {labels}"


def _event_facts(stream: StreamOverview) -> dict[str, str]:
    """Return the holdout set's events of the classes that do worst."""
    worst = sorted(stream.stats.review.holdout_events.items(), key=lambda each: each[1].f1)[:_CLASSES_SHOWN]
    return {f"  {printable(name):.20} events": event_text.counts_in_words(counts) for name, counts in worst}


def _raw_facts(stream: StreamOverview) -> dict[str, str]:
    """Return the rows on a stream's readings and frames, if it has any."""
    stats, facts = stream.stats, {}
    if stats.readings.received:
        facts["readings"] = readings_text.account(stats.readings)
    if stats.sensor.recipe:
        facts["channels"] = listed(stats.sensor.recipe.channels)
    if stats.sensor.text_fields:
        facts["text passed over"] = listed(stats.sensor.text_fields)
    if stats.intake.frames:
        facts["frames"] = f"{stats.intake.frames:,}"
    return facts


def source_as_json(source: "Source") -> dict[str, Any]:
    values = source._asdict() | {"problems": list(map(_problem_as_json, source.problems))}
    del values["readings"]
    readings = source.readings
    return values | (_readings_as_json(readings) | {"step": readings.step} if readings else {})


def _problem_as_json(problem: Problem) -> dict[str, Any]:
    return {"problem": problem.kind, "channel": problem.channel, "start": problem.start}


def _readings_as_json(counts: ReadingCounts) -> dict[str, Any]:
    return {
        "readings": counts.received,
        "readings_in_windows": counts.outcomes.get(IN_WINDOWS, 0),
        "open_readings": counts.open,
        "repeated_readings": counts.outcomes.get(REPEATED, 0),
        "readings_left_out": counts.left_out,
        "late_readings": counts.outcomes.get(LATE, 0),
        "windows_left_out": counts.windows_left_out,
        "other_channels": counts.other_channels,
        "missing_channels": counts.missing_channels,
    }


def _stream_as_json(job: Overview, stream: StreamOverview) -> dict[str, Any]:
    """Return one stream's entry in `status --json`."""
    stats, accuracy, gain = stream.stats, stream.accuracy.as_dict(), stream.stats.review.gain
    return {
        "samples": stats.intake.distinct_samples,
        "requested": stats.requests.requested,
        **{str(status): count for status, count in stats.requests.statuses.items()},
        "disputed": stats.requests.disputed,
        "open_tie_breaks": stats.requests.open_tie_breaks,
        "model_version": stream.model_version,
        "blocked_by": stream.blocked_by or ("rate" if stats.picking.held_by == "rate" else None),
        "state": job.state(stream),
        "why": status_text.stream_state(job, stream),
        "paused": stats.controls.paused,
        "pinned": stream.pinned,
        "newest_version": stats.training.model_version,
        "fit_error": stats.training.fit_error,
        "drifting": stats.training.drifting,
        **_readings_as_json(stats.readings),
        "recipe": stats.sensor.recipe and stats.sensor.recipe.model_dump(),
        "text_fields": stats.sensor.text_fields,
        "reading_advice": readings_text.troubles(stream),
        "problems": [{"source": source, **_problem_as_json(problem)} for source, problem in stream.problems],
        "frames": stats.intake.frames,
        "batches": stats.intake.whole_batches,
        "repeated_samples": stats.intake.repeated_samples,
        "requests_by_reason": stats.purchases.reasons,
        "open_limit": stream.open_limit,
        "labels_bought": stats.purchases.spent,
        "labels_left": stream.labels_left,
        "cost": stream.cost,
        "spent_this_month": stream.spent_this_month,
        "max_spend_per_month": stream.settings.max_spend_per_month,
        "max_per_day": stream.settings.max_per_day,
        "candidates": stats.picking.candidates,
        "awaiting_model": stream.unpredicted,
        "never_predicted": stats.intake.unpredicted_samples,
        "unknown_share": stats.intake.unknown_share,
        "labels": stats.labels,
        "labels_without_features": stream.without_features,
        "answers_with_periods": stats.periods.answers,
        "periods_drawn": stats.periods.drawn,
        "labels_from_periods": stats.periods.windows,
        "periods_without_readings": stats.periods.without_readings,
        "human_labels": stats.training.human_labels,
        "pseudo_labels": stats.training.pseudo_labels,
        "audit_accuracy": accuracy["estimate"],
        "audit_interval": (accuracy["low"], accuracy["high"]) if accuracy["answers"] else None,
        "audit_answers": accuracy["answers"],
        "audit_corrected": accuracy["corrected"],
        "recall": accuracy["recall"],
        "recall_interval": accuracy["recall_interval"],
        "gain": {"labels": gain.after - gain.before, "estimate": gain.estimate, "low": gain.low, "high": gain.high}
        if gain
        else None,
        "forecast": forecast._asdict() if (forecast := forecast_for(stats)) else None,
        "doubt_about_stopping": doubt_about_stopping(stats),
        "finished": stream.is_finished,
        **stats.review.model_dump(include={"holdout_samples", "holdout_accuracy", "kept_back"}),
        "holdout_events": event_text.counts_as_json(stats.review.holdout_events),
        "audits_favour_kept_back": favour_rival(stats) is not None,
        "suspect_annotator": stats.review.suspect and stats.review.suspect.annotator,
        "worth": status_text.worth(job, stream),
        "dead_letters": stats.dead_letters,
        "last_batch_at": _timestamp(stats.intake.last_batch_at),
        "last_answer_at": _timestamp(stats.pace.last_answer_at),
    }


def _of_budget(spent: float, budget: float, job: Overview) -> str:
    return f"{status_text.money(spent, job.currency)} of at most {status_text.money(budget, job.currency)}"


def _dead_letters(job: Overview) -> Counter[str]:
    return sum(map(Counter, job.dead_letters.values()), Counter[str]())


def _timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else rfc3339(seconds)
