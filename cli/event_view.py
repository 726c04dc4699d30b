"""Events as a table for people."""

from typing import Any

import pyarrow as pa

from ..monitoring.event_text import event_name, length, moment
from .console import say
from .listing import print_table

_MOST_SHOWN = 200


def show_events(events: pa.Table) -> None:
    """Print the latest events, oldest first. Their task is shown only if there are several."""
    if not len(events):
        say("There are no such events.")
        return
    fields = ["source", "task"] if len(events["task"].unique()) > 1 else ["source"]
    latest = events.sort_by("start")[-_MOST_SHOWN:].to_pylist()
    rows = ([*(event[field] for field in fields), *_cells(event)] for event in latest)
    print_table([*fields, "event", "start (UTC)", ">length", ">confidence"], rows)
    if len(events) > _MOST_SHOWN:
        say(f"These are the latest {_MOST_SHOWN} of {len(events):,}. --out or a pipe gives all.")


def _cells(event: dict[str, Any]) -> list[str]:
    lasted = "going on" if event["end"] is None else length(event["end"] - event["start"])
    confidence = "" if event["problem"] else f"{event['confidence']:.0%}"
    return [event_name(event), moment(event["start"]), lasted, confidence]
