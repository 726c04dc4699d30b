"""What each shard starts with when a stream is divided anew. `sharding.reshard` stores it."""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.data.segments import without_repeated_keys
from ...learning.events.tracker import Tracker
from ...learning.graph.recent import without_repeated_rows
from ..database.tables import parts
from .parts import Parts


def divided_states(connection: Connection, stream: str, states: list[Any], count: int) -> Iterator[dict[str, Any]]:
    """Yield each of `count` new shards' states. The first takes over the old parts, and the others get copies."""
    joined = partial(_joined, connection, stream)
    recent = joined([state["recent"] for state in states], without_repeated_rows)
    followed = joined([state.get("followed_backlog", []) for state in states], without_repeated_keys)
    ids = {kind: _joined_ids(connection, stream, [state[kind] for state in states]) for kind in ("seen", "earlier")}
    trackers = _divided_trackers(connection, stream, [name for s in states for name in s.get("tracker", [])], count)
    next_silence = min(state.get("next_silence", math.inf) for state in states)
    widths = _divided_widths([state["widths"] for state in states], count)
    for number in range(count):
        copies = partial(_copies, connection, stream) if number else list
        state = states[0] | {"recent": copies(recent), "tracker": trackers[number], "next_silence": next_silence}
        state |= {"followed_backlog": copies(followed), "widths": widths}
        for kind, by_task in ids.items():
            state[kind] = {task: copies(names) for task, names in by_task.items()}
        yield state


def _joined(
    connection: Connection, stream: str, by_shard: list[list[str]], without_repeats: Callable[[list[Any]], list[Any]]
) -> list[str]:
    """Store the old shards' segments as one list, and return its parts' names.

    Shards that were divided from one all hold its segments. Kept, these would multiply with each division.
    """
    joined = Parts(stream, _in_turn(by_shard))
    joined.save(connection, without_repeats(joined.load(connection)))
    return joined.names


def _joined_ids(connection: Connection, stream: str, by_shard: list[dict[str, list[str]]]) -> dict[str, list[str]]:
    """Join the old shards' segments of ids, and return their parts' names by task."""
    return {
        task: _joined(connection, stream, [by_task.get(task, []) for by_task in by_shard], without_repeated_keys)
        for task in {task for by_task in by_shard for task in by_task}
    }


def _divided_widths(by_shard: list[dict[str, dict[str, int]]], count: int) -> dict[str, dict[str, int]]:
    """Return, by task and width, a new shard's share of all the samples. The commonest stands last, to win ties."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for by_task in by_shard:
        for task, counts in by_task.items():
            totals[task].update(counts)
    return {
        task: {width: math.ceil(total / count) for width, total in reversed(counts.most_common())}
        for task, counts in totals.items()
    }


def _divided_trackers(connection: Connection, stream: str, names: Sequence[str], count: int) -> list[list[str]]:
    """Return the names of each new shard's tracker. A source's open events go to the shard that gets its samples."""
    old = Parts(stream, names)
    whole = Tracker.joined(old.load(connection))
    old.save(connection, [])
    divided = [Parts(stream, []) for _ in range(count)]
    for number, of_shard in enumerate(divided):
        of_shard.save(connection, [whole.keeping(whole.series["source"] % count == number)])
    return [of_shard.names for of_shard in divided]


def _in_turn(names: Sequence[list[str]]) -> list[str]:
    """Interleave the shards' parts, oldest first. They line up at the newest end, so each one's newest last longest."""
    return [name for age in zip_longest(*(of_shard[::-1] for of_shard in names)) for name in age if name][::-1]


def _copies(connection: Connection, stream: str, names: Sequence[str]) -> list[str]:
    """Copy parts within the database, and return the copies' names."""
    copies = [uuid.uuid4().hex for _ in names]
    for name, copy in zip(names, copies, strict=True):
        original = sql.select(parts.c.stream, sql.literal(copy), parts.c.data)
        original = original.where(parts.c.stream == stream, parts.c.name == name)
        connection.execute(parts.insert().from_select(["stream", "name", "data"], original))
    return copies
