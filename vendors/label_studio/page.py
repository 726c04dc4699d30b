"""The task for a request: the sample as an annotator sees it, and the model's guess."""

import mimetypes
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from ...schemas.label_sets import NONE_OF_THESE
from ...schemas.records import LabelRequest
from .annotations import CHOICE, GUESS, Task
from .interface import (
    CHOICE_STYLE,
    NO_KEY,
    SAMPLE,
    UNLISTED,
    ClassNow,
    former_choice,
    former_label,
    literal,
    unlisted_label,
)
from .regions import GUESS_ID, REGIONS, Region, axis_times, uncovered
from .series import Plot, plot_data, plot_of
from .spectra import spectra_html
from .strip import strip_data

PREDICTOR = "labelsieve"
"""A project shows the predictions of one model version, so all of ours go under this name."""

WEB = re.compile(r"https?://", re.IGNORECASE)
HIDDEN_COLUMNS = [
    f"tasks:data.{name}"
    for name in (
        "html",
        "guess",
        "voters",
        "excluded_users",
        "multi_label",
        "class_version",
        "request_id",
        "stream",
        "task",
        *("series", "spectra", "guessed_ranges", "window_seconds", "strip", "frame_times", "picked_frame"),
    )
]
"""A task's data that means nothing to someone who reads the list of tasks."""
UNUSED_COLUMNS = [
    f"tasks:{name}"
    for name in (
        *("inner_id", "annotations_results", "annotations_ids", "predictions_score", "predictions_model_versions"),
        *("predictions_results", "file_upload", "storage_filename", "created_at", "updated_at", "updated_by"),
        *("avg_lead_time", "draft_exists", "total_predictions"),
    )
]
"""Label Studio's own columns that a new tab would show unless it is told not to."""

_LINK_CHARACTERS = 70
_MEDIA_STYLE = "display:block;width:100%;height:45vh;object-fit:contain;object-position:left"


class Offer(NamedTuple):
    """What a project offers: the classes in its list, what each name means now, and the `edition` of those names."""

    listed: Collection[str]
    class_now: ClassNow
    edition: int = 0

    def names_now(self, names: Iterable[str], edition: int) -> list[str]:
        """Return today's distinct names for those of an `edition`, without classes that are gone."""
        now = (name if name == NONE_OF_THESE else self.class_now(name, edition) for name in names)
        return [name for name in dict.fromkeys(now) if name is not None]


def holds_picture(request: LabelRequest) -> bool:
    """Return whether the request's `uri` is an inline picture.

    Label Studio strips `data:` URIs from HTML, so these need its Image tag, which cannot be left empty.
    """
    return (request["uri"] or "").startswith("data:image/")


def task_for(
    request: LabelRequest, offer: Offer, users: Mapping[str, str], link_to: Callable[[str], str | None]
) -> dict[str, Any]:
    """Return the task to import for a request. It does not say why its sample was picked.

    `users` has each user's email address, by number, and `link_to` opens a `uri` that a browser cannot.
    """
    fields = ("request_id", "stream", "task", "sample_id", "uri", "text")
    data: dict[str, Any] = {name: value or "" for name, value in request.items() if name in fields}
    barred = set(request.get("answered_by") or ())
    excluded = [number for number, email in users.items() if barred & {number, email}]
    data |= {"voters": [], "excluded_users": excluded}
    # Label Studio offers a task to nobody who has skipped it.
    skips = [{"completed_by": int(number), "was_cancelled": True, "result": []} for number in excluded]
    task: dict[str, Any] = {"data": data, "annotations": skips}
    if request.get("multi_label"):
        data["multi_label"] = True
    if plot := plot_of(request):
        shown, result = _plot_page(request, plot, offer)
    else:
        shown, result = _sample_page(request, offer, link_to)
    data |= shown | {"class_version": max(request.get("class_version", 0), offer.edition)}
    if result:
        task["predictions"] = [{"model_version": PREDICTOR, "score": request["confidence"], "result": result}]
    return task


def renewed_guess(task: Task, result: Sequence[Any], offer: Offer) -> tuple[list[Any], list[Any]] | None:
    """Return a task's `guess` and its prediction's result in today's classes, or None if they already are.

    Old lines stay as former classes, because an annotation or an open page may have them ticked.
    """
    if "series" in task.data:
        return _renewed_regions(task, result, offer)
    names = [name for control in result for name in control["value"].get("choices", ())]
    if (now := offer.names_now(names, task.data.get("class_version", 0))) == names:
        return None
    renewed, result = _guess(now, offer, multi_label=task.multi_label)
    lines = task.data.get("guess") or ()
    former = [former_choice(line["alias"], offer.class_now) for line in lines if line["alias"] not in now]
    return renewed + former, result


def _sample_page(
    request: LabelRequest, offer: Offer, link_to: Callable[[str], str | None]
) -> tuple[dict[str, Any], list[Any]]:
    """Return the task's data and its prediction's result, for a sample that takes ticks."""
    if multi_label := bool(request.get("multi_label")):
        labels = request.get("suggested_labels")
        names = [NONE_OF_THESE] if labels == [] else labels or []
    else:
        names = [] if request["suggested"] is None else [request["suggested"]]
    lines, result = _guess(offer.names_now(names, request.get("class_version", 0)), offer, multi_label=multi_label)
    html = _html(request, link_to(request["uri"] or ""))
    strip = strip_data(request, lambda uri: uri if WEB.match(uri) else link_to(uri))
    return {"html": html, "guess": lines} | strip, result


def _plot_page(request: LabelRequest, plot: Plot, offer: Offer) -> tuple[dict[str, Any], list[Any]]:
    """Return the task's data and its prediction's result, for a sensor's stretch, which takes regions."""
    drawn = []
    for number, region in enumerate(_guessed_regions(request, Region(plot.start, plot.end, [NONE_OF_THESE]))):
        first, last = axis_times(np.array([region.start, region.end]), dated=plot.dated)
        value = {"start": first, "end": last, "instant": False, "timeserieslabels": region.names}
        drawn.append(
            {
                "id": f"{GUESS_ID}{number}",
                "from_name": REGIONS,
                "to_name": SAMPLE,
                "type": "timeserieslabels",
                "value": value,
            }
        )
    result = _regions_now(drawn, offer, request.get("class_version", 0))
    data = plot_data(plot) | {
        "html": _plot_caption(request, plot, has_guess=bool(result)),
        "spectra": spectra_html(plot.stretch),
        "guess": [unlisted_label(name) for name in _names_on(result) if name != NONE_OF_THESE],
        "guessed_ranges": [[guessed["value"]["start"], guessed["value"]["end"]] for guessed in result],
        "window_seconds": round(plot.stretch["window_end"] - plot.time, 6),
    }
    return data, result


def _guessed_regions(request: LabelRequest, nothing: Region) -> list[Region]:
    """Return the model's regions.

    In a multi-label task, the time in which the model sees no class is part of its guess.
    """
    if (periods := request.get("suggested_periods")) is None:
        return []
    regions = [Region(period["start"], period["end"], [period["label"]]) for period in periods]
    return regions + uncovered(nothing, regions) if request.get("multi_label") else regions


def _regions_now(result: Sequence[Any], offer: Offer, edition: int) -> list[Any]:
    """Return the regions under today's names, without those of classes that are gone."""
    return [
        region | {"value": region["value"] | {"timeserieslabels": names}}
        for region in result
        if (names := offer.names_now(region["value"].get("timeserieslabels", ()), edition))
    ]


def _renewed_regions(task: Task, result: Sequence[Any], offer: Offer) -> tuple[list[Any], list[Any]] | None:
    if (renewed := _regions_now(result, offer, task.data.get("class_version", 0))) == result:
        return None
    names = [name for name in _names_on(renewed) if name != NONE_OF_THESE]
    gone = [line["alias"] for line in task.data.get("guess") or () if line["alias"] not in names]
    return [*map(unlisted_label, names), *(former_label(name, offer.class_now) for name in gone)], renewed


def _names_on(regions: Sequence[Any]) -> list[str]:
    return sorted({name for region in regions for name in region["value"]["timeserieslabels"]})


def _plot_caption(request: LabelRequest, plot: Plot, *, has_guess: bool) -> str:
    """Return the HTML above a plot. The axis names only the finest unit that changes, so the dates are in full here."""
    ends = axis_times(np.array([plot.start, plot.end]), dated=plot.dated)
    if plot.dated:
        start, end = (str(time).removesuffix("+00:00").removesuffix(".000") for time in ends)
        when = f"{start} to {end.removeprefix(start[:11])} UTC"
    else:
        when = f"{ends[0]} to {ends[1]} seconds"
    notes = "The picked window is grey." + " The regions began as the model's guess." * has_guess
    if silent := [channel["name"] for channel in plot.stretch["channels"] if not channel["values"]]:
        notes += f" No readings here, so drawn as zero: {escape(', '.join(silent))}."
    text = f'<p style="white-space:pre-wrap">{escape(request["text"])}</p>' if request["text"] else ""
    about = escape(" · ".join(filter(None, (request["source"], when))))
    return f'{text}<p style="margin:0"><b>{about}</b> <span style="opacity:0.6">{notes}</span></p>'


def _guess(names: Sequence[str], offer: Offer, *, multi_label: bool) -> tuple[list[Any], list[Any]]:
    """Return the lines above the list of classes, and the prediction's result.

    Of several classes, each is ticked in the list itself, so that its key can untick it.
    """
    in_list = [name for name in names if multi_label and name in offer.listed]
    on_lines = [name for name in names if name not in in_list]
    note = "the model's guess" + ("" if multi_label else ". Submit accepts it, unless you choose another class.")
    lines = [
        {"value": f"{literal(name)}: {note}", "alias": name, "hotkey": f"shift+{place}" if place < 10 else NO_KEY}
        for place, name in enumerate(on_lines, 1)
    ]
    lines += [{"value": literal(name) + UNLISTED, "alias": name, "hotkey": NO_KEY} for name in in_list]
    result = [
        {"from_name": control, "to_name": SAMPLE, "type": "choices", "value": {"choices": ticked}}
        for control, ticked in ((CHOICE, in_list), (GUESS, on_lines))
        if ticked
    ]
    return [line | {"style": CHOICE_STYLE} for line in lines], result


def _html(request: LabelRequest, link: str | None) -> str:
    """Return the sample as escaped HTML. A plain `img` shows pictures from any host, where the Image tag needs CORS."""
    parts = [_media(request["uri"], link)] if request["uri"] and not holds_picture(request) else []
    if request["text"]:
        parts.append(f'<p style="white-space:pre-wrap;font-size:18px">{escape(request["text"])}</p>')
    time = None if request["time"] is None else f"time {request['time']}"
    about = " · ".join(filter(None, (request["sample_id"], request["source"], time)))
    return "".join([*parts, f'<p style="opacity:0.6">{escape(about)}</p>'])


def _media(uri: str, link: str | None) -> str:
    address = escape(link or uri)
    if not (link or WEB.match(uri)):
        return f"<p>{escape(uri[:2_000])}</p>"
    kind = (mimetypes.guess_type(uri.partition("?")[0])[0] or "image/").partition("/")[0]
    shown = {
        "image": f'<img src="{address}" style="{_MEDIA_STYLE}">',
        "video": f'<video src="{address}" style="{_MEDIA_STYLE}" controls></video>',
        "audio": f'<audio src="{address}" controls></audio>',
    }
    short = escape(uri if len(uri) <= _LINK_CHARACTERS else uri[:_LINK_CHARACTERS] + "…")
    return shown.get(kind, "") + f'<p><a href="{address}" target="_blank" rel="noreferrer">{short}</a></p>'
