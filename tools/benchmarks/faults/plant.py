"""Live sources whose faults and problems are known, so that their events can be checked against the truth.

Times are seconds after START. A window is one second, and each source does the same in every CYCLE.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.benchmarks.faults.feeds import START

STREAM = "plant"
SETTINGS = {STREAM: {"sensor": {"window": 1, "features": "statistics"}, "rate": 0, "event_gap": 5}}
CYCLE, HERTZ = 30, 20
BACKLOG_SECONDS = 4 * CYCLE
"""What each source has sent before the job starts, and before there is a model."""
RATTLES = ((3, 4), (8, 12), (15, 16), (20, 27))
PROBLEMS = {"dead": ("no_values", "y"), "empty": ("no_values", None), "slow": ("rate", None)}
"""By source, the kind and channel of the problem that it has during BROKEN."""
BROKEN = (10, 20)
SOURCES = ("press", "quiet", *PROBLEMS)
_NOISE = np.random.default_rng(0).normal(size=(CYCLE, 2, HERTZ))


def message(source: str, second: int) -> dict[str, Any]:
    """Return one second of a source's readings."""
    phase = second % CYCLE
    loudness = 6 if any(start <= phase < end for start, end in RATTLES) else 1
    step = 2 if source == "slow" and BROKEN[0] <= phase < BROKEN[1] else 1
    channels = dict(zip("xy", (loudness * _NOISE[phase, :, ::step]).round(3).tolist(), strict=True))
    if BROKEN[0] <= phase < BROKEN[1]:
        channels |= {name: [None] * HERTZ for name in {"dead": "y", "empty": "xy"}.get(source, "")}
    return {"stream": STREAM, "source": source, "start": START + second, "rate": HERTZ // step, "channels": channels}


def repeated(periods: tuple[tuple[int, int], ...], seconds: int) -> list[tuple[int, int]]:
    """Return the periods of each cycle in so many seconds."""
    return [(at + start, at + end) for at in range(0, seconds, CYCLE) for start, end in periods]


def lesson() -> Iterator[str]:
    """Yield the lines of a log of what the source `lesson` did. It sends only a backlog."""
    yield "source,start,end,label"
    yield f"lesson,{START},{START + BACKLOG_SECONDS},run"
    yield from (f"lesson,{START + start},{START + end},rattle" for start, end in repeated(RATTLES, BACKLOG_SECONDS))
