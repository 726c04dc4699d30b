"""Compares the plant's events, on the topic and in the record, with what its sources did."""

import json
from collections import defaultdict
from itertools import pairwise
from typing import Any

from tools.benchmarks.faults import plant
from tools.benchmarks.faults.feeds import START
from tools.benchmarks.faults.verifier import Topics, Verdict

Event = dict[str, Any]
Period = tuple[float, float | None]
_PROBLEMS_IN_RECORD = 20


def check_plant(verdict: Verdict, topics: Topics, record: list[Event]) -> None:
    """`record` is what `labelsieve events` wrote."""
    seconds = defaultdict(set)
    for message in (each for each in map(json.loads, topics["readings"]) if each["stream"] == plant.STREAM):
        seconds[message["source"]].add(message["start"] - START)
    records = [each for each in map(json.loads, topics["events"]) if each["stream"] == plant.STREAM]
    feed = list({each["event_id"]: each for each in sorted(records, key=lambda e: e["end"] is not None)}.values())
    rattles, problems = plant.repeated(plant.RATTLES, len(seconds["press"])), _true_problems(seconds)

    _check_windows(verdict, [*feed, *record])
    _compare(verdict, "rattle on the topic", _joined(verdict, feed), rattles)
    _compare(verdict, "rattle in the record", _periods(record, "press", label="rattle"), rattles)
    for source, (kind, channel) in _kinds(feed, record, problems):
        true, own = problems.get((source, (kind, channel)), []), {"problem": kind, "channel": channel}
        _compare(verdict, f"{kind} of {source} on the topic", _periods(feed, source, **own), true)
        _compare(
            verdict, f"{kind} of {source} in the record", _periods(record, source, **own), true[-_PROBLEMS_IN_RECORD:]
        )
    verdict.counts |= {
        "rattles": len(rattles),
        "rattles of one window": sum(end - start == 1 for start, end in rattles),
        "rattles before there was a model, at least": len(plant.repeated(plant.RATTLES, plant.BACKLOG_SECONDS)),
        "problems of sensors": sum(map(len, problems.values())),
    }


def _true_problems(seconds: dict[str, set[int]]) -> dict[tuple[str, Any], list[Period]]:
    """Return the periods by source, and by kind and channel. A silence begins at the last reading before it."""
    found = {each: plant.repeated((plant.BROKEN,), len(seconds[each[0]])) for each in plant.PROBLEMS.items()}
    gaps = [(a + 1 - 1 / plant.HERTZ, b) for a, b in pairwise(sorted(seconds["quiet"])) if b > a + 1]
    return found | {("quiet", ("silent", None)): gaps}


def _kinds(feed: list[Event], record: list[Event], problems: dict[tuple[str, Any], Any]) -> set[tuple[str, Any]]:
    """Return the problems that were true or were reported, so that false ones are compared too."""
    return {*problems} | {(e["source"], (e["problem"], e.get("channel"))) for e in (*feed, *record) if e.get("problem")}


def _check_windows(verdict: Verdict, events: list[Event]) -> None:
    ended = [each for each in events if each["end"] is not None and not each.get("problem")]
    verdict.check("event that ends inside a window", [each["event_id"] for each in ended if each["end"] % 1])
    uneven = [e["event_id"] for e in ended if e["source"] == "press" and e["end"] - e["start"] != e["samples"]]
    verdict.check("event whose length is not its windows'", uneven)


def _joined(verdict: Verdict, feed: list[Event]) -> list[Period]:
    """Return the press's rattles. An event may be in two parts only where the backlog meets what came after it."""
    events = sorted((each for each in feed if each["source"] == "press"), key=lambda each: each["start"])
    splits = [b["start"] - START for a, b in pairwise(events) if a["label"] == b["label"]]
    verdict.check("event in several parts", splits if len(splits) > 1 else [])
    holes = [(str(a["end"]), b["start"]) for a, b in pairwise(events) if a["end"] != b["start"]]
    verdict.check("event that does not end where the next begins", holes)
    joined: list[Period] = []
    for start, end in _periods(feed, "press", label="rattle"):
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return joined


def _periods(events: list[Event], source: str, **fields: str | None) -> list[Period]:
    own = (e for e in events if e["source"] == source and all(e.get(name) == value for name, value in fields.items()))
    return [
        (round(each["start"] - START, 2), each["end"] and round(each["end"] - START, 2))
        for each in sorted(own, key=lambda each: each["start"])
    ]


def _compare(verdict: Verdict, what: str, found: list[Period], true: list[Any]) -> None:
    true = [(round(start, 2), end) for start, end in true]
    verdict.check(f"{what} is missing", [each for each in true if each not in found])
    verdict.check(f"{what} is false or repeated", [str(e) for e in found if found.count(e) > true.count(e)])
