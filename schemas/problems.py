"""What can be wrong with a sensor. Extract finds these problems, and they are events like any other."""

from typing import Literal, NamedTuple

ProblemKind = Literal["silent", "no_values", "rate"]


class Problem(NamedTuple):
    """A period in which a `channel` had a problem, or all channels if that is None.

    `start` and `end` are seconds on the source's own clock. `end` is None while it lasts.
    """

    kind: ProblemKind
    channel: str | None
    start: float
    end: float | None = None
