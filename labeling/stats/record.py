"""What the records of a stream's state are built from."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A frozen part of a stream's state. Each change has a method of its own, which returns a changed copy."""

    model_config = ConfigDict(frozen=True)

    def _but(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def _plus(self, **amounts: float) -> Self:
        return self._but(**{name: getattr(self, name) + amount for name, amount in amounts.items()})


def added(counts: Mapping[Any, int], more: Mapping[Any, int]) -> dict[Any, int]:
    """Return the sums of two sets of counts, by key."""
    total = Counter(counts)
    total.update(more)
    return dict(total)


class Histogram(Record):
    """Counts values by upper bound. `counts` has one more entry than `bounds`, for all that is larger."""

    bounds: list[float]
    counts: list[int] = []
    total: float = 0

    def observed(self, values: Iterable[float]) -> Self:
        if not (values := list(values)):
            return self
        counts = list(self.counts) or [0] * (len(self.bounds) + 1)
        for value in values:
            counts[bisect_left(self.bounds, value)] += 1
        return self._but(counts=counts, total=self.total + sum(values))
