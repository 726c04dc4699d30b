"""What a replay leaves in its folder: predictions, requests, figures and a page that needs no network."""

import io
import json
import math
from collections.abc import Callable
from functools import partial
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
from .verdict import MEASURES, verdict


def summarise(replay: Replay, comparison: Comparison, seed: int) -> dict[str, Any]:
    """Return the content of report.json. Scores are shares, and null without test labels."""
    dataset, best, rows = replay.dataset, comparison.best, len(replay.dataset.train)
    needed = [None if labels == math.inf else labels for labels in comparison.labels_to_match]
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
        "verdict": verdict(comparison, rows),
        "runs": [_row(group, comparison.measure, rows) for group in groups],
    }


def _row(group: list[Run], measure: str, rows: int) -> dict[str, Any]:
    """Return one line of the report's table. Scores are means over the group, and the rest is its first run's."""
    run, scores = group[0], [repeat.score(measure) for repeat in group]
    recall = run.quality.recall if run.quality else {}
    return {
        "name": run.name,
        "labels": run.labels,
        "periods_drawn": run.periods_drawn,
        "share": run.labels / rows,
        **{name: run.quality and fmean(repeat.score(name) for repeat in group) for name in MEASURES},
        "live": _serving([repeat.live for repeat in group if repeat.live]),
        "whole_file": _serving([repeat.whole_file for repeat in group if repeat.whole_file]),
        "range": (min(scores), max(scores)) if len(group) > 1 else None,
        "recall": {name: share.estimate for name, share in recall.items()},
        "recall_interval": {name: (share.low, share.high) for name, share in recall.items()},
        "labels_per_batch": run.labels_per_batch,
        "curve": [{"labels": labels} | {name: getattr(at, name) for name in MEASURES} for labels, at in run.curve],
    }


def _serving(group: list[Serving]) -> dict[str, Any] | None:
    """Return the means of a group's figures for one way of predicting, and its first run's events."""
    if not group:
        return None
    events = [serving.events for serving in group if serving.events]
    totals = [EventCounts.total(serving.events_by_class.values()) for serving in group if serving.events_by_class]
    return {
        "accuracy": fmean(serving.accuracy for serving in group),
        "calibration_error": fmean(serving.calibration_error for serving in group),
        "event_recall": fmean(quality.recall for quality in events) if events else None,
        "false_events_an_hour": fmean(quality.false_an_hour for quality in events) if events else None,
        "event_f1": fmean(counts.f1 for counts in totals) if totals else None,
        "events": event_text.counts_as_json(group[0].events_by_class),
    }


def write(folder: Path, title: str, comparison: Comparison, summary: dict[str, Any]) -> None:
    """Write a replay's tables, figures, charts and page into a folder."""
    _write_tables(folder, comparison.runs)
    write_file(folder / "report.json", json.dumps(summary, indent=2).encode())
    charts = _write_charts(folder, comparison)
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    style = files(job_report).joinpath("report.css").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        title=title, charts=charts, style=style, measures=MEASURES, **summary
    )
    write_file(folder / "report.html", page.encode(errors="replace"))


def _write_tables(folder: Path, runs: list[Run]) -> None:
    """Write the first strategy's predictions and requests. With several, each also gets a folder of its own."""
    places = [(folder, runs[0])]
    if len(runs) > 1:
        places += [(folder / run.name.replace(":", "."), run) for run in runs]
    for place, run in places:
        write_tables(place / "predictions.parquet", [run.predictions])
        write_tables(place / "requests.parquet", [run.requests])


def _write_charts(folder: Path, comparison: Comparison) -> dict[str, str]:
    """Write all charts as one picture, and return each by its heading as a data URI for the page."""
    measures = dict.fromkeys([comparison.measure, "accuracy", "mean_recall"] if comparison.everything else [])
    charts: list[tuple[str, str, str, Callable[[Axes, Comparison], None]]] = [
        (f"Test {MEASURES[measure]}", "Labels bought", MEASURES[measure], partial(_draw_curves, measure=measure))
        for measure in measures
    ]
    charts.append(("Labels in each batch", "Batch", "labels", _draw_labels_per_batch))
    together, data_uris = Figure((6, 3.2 * len(charts)), layout="constrained"), {}
    for number, (heading, across, up, draw) in enumerate(charts, 1):
        figure, page_axes = new_chart(across, up.capitalize())
        for axes in (page_axes, together.add_subplot(len(charts), 1, number, title=heading, xlabel=across)):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            draw(axes, comparison)
            axes.legend(frameon=False, fontsize=11)
        data_uris[heading] = data_uri(figure)
    picture = io.BytesIO()
    together.savefig(picture, format="png", dpi=130)
    write_file(folder / "curves.png", picture.getvalue())
    return data_uris


def _draw_curves(axes: Axes, comparison: Comparison, measure: str) -> None:
    """Draw a measure against the labels bought, for each strategy, for random picks and for all labels."""

    def draw(run: Run, **style: Any) -> None:
        scores = [getattr(point.quality, measure) for point in run.curve]
        axes.plot([point.labels for point in run.curve], scores, **style)

    for run in comparison.runs:
        draw(run, label=run.name)
    if comparison.random:
        for turn, run in enumerate(comparison.random[0]):
            draw(run, label=None if turn else run.name, color=MUTED, lw=1, zorder=1)
    if comparison.everything:
        axes.axhline(comparison.everything.score(measure), color="black", ls="--", lw=1, label="all labels")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))


def _draw_labels_per_batch(axes: Axes, comparison: Comparison) -> None:
    for run in comparison.runs:
        axes.step(range(1, len(run.labels_per_batch) + 1), run.labels_per_batch, where="mid", label=run.name)
    axes.set_ylim(0, 1.15 * max(max(run.labels_per_batch) for run in comparison.runs) + 1)
