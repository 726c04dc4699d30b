"""What a replay leaves in its folder: predictions, requests, figures and a page that needs no network."""

import io
import json
import math
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ...datasets.output.writer import write_tables
from ...datasets.storage.paths import write_file
from ...monitoring import event_text
from ...monitoring import report as job_report
from ...monitoring.report.charts import MUTED, data_uri, new_chart
from ...schemas.event_counts import EventCounts
from .replay import Comparison, Replay, Run, Serving

MEASURES = {"accuracy": "accuracy", "macro_f1": "macro F1", "mean_recall": "mean recall"}
_MISSED = 0.5
"""A class is named in the verdict if the whole interval of its recall is under this."""


def summarise(replay: Replay, comparison: Comparison, seed: int) -> dict[str, Any]:
    """The content of report.json. Scores are shares, and null without test labels."""
    dataset, best, rows = replay.dataset, comparison.best, len(replay.dataset.train)
    needed = [None if each == math.inf else each for each in comparison.labels_to_match]
    middle = needed[len(needed) // 2] if needed else None
    groups = [*([run] for run in comparison.runs), *comparison.random]
    groups += [[comparison.everything]] if comparison.everything else []
    return {
        "train_rows": rows,
        "test_rows": len(dataset.test),
        "held_out": dataset.held_out,
        "batches": replay.batches,
        "seed": seed,
        "vendor": vars(replay.flaws),
        "measure": comparison.measure,
        "best": best.name,
        "random_labels_to_match": needed,
        "labels_saved": middle and max(middle - best.labels, 0),
        "verdict": _verdict(comparison, rows),
        "runs": [_row(group, comparison.measure, rows) for group in groups],
    }


def _row(group: list[Run], measure: str, rows: int) -> dict[str, Any]:
    """Scores are means over a group of random runs, and the rest is its first run's."""
    run, scores = group[0], [each.score(measure) for each in group]
    return {
        "name": run.name,
        "labels": run.labels,
        "periods_drawn": run.periods_drawn,
        "share": run.labels / rows,
        **{name: run.quality and fmean(each.score(name) for each in group) for name in MEASURES},
        "live": _serving([each.live for each in group if each.live]),
        "whole_file": _serving([each.whole_file for each in group if each.whole_file]),
        "range": (min(scores), max(scores)) if len(group) > 1 else None,
        "recall": {name: each.estimate for name, each in run.quality.recall.items()} if run.quality else {},
        "recall_interval": {name: each[1:3] for name, each in run.quality.recall.items()} if run.quality else {},
        "labels_per_batch": run.labels_per_batch,
        "curve": [{"labels": labels} | {name: getattr(at, name) for name in MEASURES} for labels, at in run.curve],
    }


def _serving(group: list[Serving]) -> dict[str, Any] | None:
    if not group:
        return None
    events = [each.events for each in group if each.events]
    totals = [EventCounts.total(each.events_by_class.values()) for each in group if each.events_by_class]
    return {
        "accuracy": fmean(each.accuracy for each in group),
        "calibration_error": fmean(each.calibration_error for each in group),
        "event_recall": fmean(each.recall for each in events) if events else None,
        "false_events_an_hour": fmean(each.false_an_hour for each in events) if events else None,
        "event_f1": fmean(each.f1 for each in totals) if totals else None,
        "events": event_text.counts_as_json(group[0].events_by_class),
    }


def write(folder: Path, title: str, comparison: Comparison, summary: dict[str, Any]) -> None:
    """The first strategy's tables go in `folder`. With several, each also gets a folder of its own."""
    places = [(folder, comparison.runs[0])]
    if len(comparison.runs) > 1:
        places += [(folder / run.name.replace(":", "."), run) for run in comparison.runs]
    for place, run in places:
        write_tables(place / "predictions.parquet", [run.predictions])
        write_tables(place / "requests.parquet", [run.requests])
    write_file(folder / "report.json", json.dumps(summary, indent=2).encode())

    shown = [*dict.fromkeys([comparison.measure, "accuracy", "mean_recall"])] if comparison.everything else []
    titles = {measure: f"Test {MEASURES[measure]}" for measure in shown} | {"": "Labels in each batch"}
    together, charts = Figure((6, 3.2 * len(titles)), layout="constrained"), {}
    for number, (measure, heading) in enumerate(titles.items(), 1):
        across = "Labels bought" if measure else "Batch"
        figure, axes = new_chart(across, MEASURES.get(measure, "labels").capitalize())
        for each in (axes, together.add_subplot(len(titles), 1, number, title=heading, xlabel=across)):
            _draw(each, comparison, measure)
        charts[heading] = data_uri(figure)
    together.savefig(picture := io.BytesIO(), format="png", dpi=130)
    write_file(folder / "curves.png", picture.getvalue())
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    style = files(job_report).joinpath("report.css").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        title=title, charts=charts, style=style, measures=MEASURES, **summary
    )
    write_file(folder / "report.html", page.encode(errors="replace"))


def _verdict(comparison: Comparison, rows: int) -> list[str]:
    best, measure = comparison.best, comparison.measure
    bought = f"{best.name} bought {best.labels:,} of {rows:,} labels"
    if best.periods_drawn:
        bought = f"{best.name} bought {best.labels:,} answers, in which {best.periods_drawn:,} periods were drawn,"
    if best.quality is None or comparison.everything is None:
        return [f"{bought.rstrip(',')}.", "No test row has a label, so accuracy was not measured."]
    lines = []
    if len(tied := [run.name for run in comparison.tied]) > 1:
        lines.append(f"{', '.join(tied[:-1])} and {tied[-1]} tie, within what chance does.")
        if any(run.labels > best.labels for run in comparison.tied):
            lines.append(f"{best.name} is the cheapest of them.")
    elif len(comparison.runs) > 1:
        lines.append(f"{best.name} did best.")
    lines.append(f"{bought} and reached {best.score(measure):.1%} {MEASURES[measure]}.")
    lines += _live_and_whole(best.live, best.whole_file) if best.live and best.whole_file else []
    if needed := comparison.labels_to_match:
        tried = comparison.random[-1][0].labels
        low, middle, high = (
            f"over {tried:,}" if each == math.inf else f"{round(each):,}"
            for each in (needed[0], needed[len(needed) // 2], needed[-1])
        )
        if needed[-1] <= best.labels:
            lines.append(f"That saved nothing: {len(needed)} runs of random picks all did as well with as many.")
        elif low == high:
            lines.append(f"Random picks need {low} to match it, in all {len(needed)} runs.")
        else:
            lines.append(f"Random picks need {middle} to match it (from {low} to {high} in {len(needed)} runs).")
        if best.labels < (typical := needed[len(needed) // 2]):
            least, needs = ("at least ", max(tried, best.labels)) if typical == math.inf else ("", round(typical))
            lines.append(f"That saves {least}{needs - best.labels:,} labels, or {1 - best.labels / needs:.0%}.")
    lines.append(f"All labels reach {comparison.everything.score(measure):.1%}.")
    if missed := sorted((each, name) for name, each in best.quality.recall.items() if each.high < _MISSED):
        (worst, name), others = missed[0], len(missed) - 1
        more = f", and under half of {others:,} more" if others else ""
        lines.append(
            f"{best.name} finds {worst.estimate:.0%} ({worst.low:.0%} to {worst.high:.0%}) of the class {name}{more}."
        )
    return lines


def _live_and_whole(live: Serving, whole: Serving) -> list[str]:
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


def _draw(axes: Axes, comparison: Comparison, measure: str) -> None:
    """A measure against the labels bought, or without one the labels in each batch."""
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    styles: list[tuple[Run, dict[str, Any]]] = [(run, {"label": run.name}) for run in comparison.runs]
    if measure and comparison.everything:
        for turn, run in enumerate(comparison.random[0] if comparison.random else ()):
            styles.append((run, {"label": None if turn else run.name, "color": MUTED, "lw": 1, "zorder": 1}))
        for run, style in styles:
            axes.plot([labels for labels, _ in run.curve], [getattr(at, measure) for _, at in run.curve], **style)
        axes.axhline(comparison.everything.score(measure), color="black", ls="--", lw=1, label="all labels")
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    else:
        for run, style in styles:
            axes.step(range(1, len(run.labels_per_batch) + 1), run.labels_per_batch, where="mid", **style)
        axes.set_ylim(0, 1.15 * max(max(run.labels_per_batch) for run in comparison.runs) + 1)
    axes.legend(frameon=False, fontsize=11)
