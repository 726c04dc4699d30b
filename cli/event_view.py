"""Events as a table for people."""

import pyarrow as pa

from ..monitoring.event_text import event_name, length, moment
from .console import say
from .listing import print_table

_MOST_SHOWN = 200


def show_events(found: pa.Table) -> None:
    """Print the latest events, oldest first."""
    if not len(found):
        say("There are no such events.")
        return
    has_tasks = len(found["task"].unique()) > 1
    rows = (
        [
            each["source"],
            *[each["task"]] * has_tasks,
            event_name(each),
            moment(each["start"]),
            "going on" if each["end"] is None else length(each["end"] - each["start"]),
            "" if each["problem"] else f"{each['confidence']:.0%}",
        ]
        for each in found.sort_by("start")[-_MOST_SHOWN:].to_pylist()
    )
    print_table(["source", *["task"] * has_tasks, "event", "start (UTC)", ">length", ">confidence"], rows)
    if len(found) > _MOST_SHOWN:
        say(f"These are the latest {_MOST_SHOWN} of {len(found):,}. --out or a pipe gives all.")
