"""What became of a source's readings, or of a whole stream's. Extract keeps these counts, and `status` shows them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

IN_WINDOWS, REPEATED = "in_windows", "repeated"
LATE, GAP, ALONE, EDGE, BETWEEN = "late", "gap", "alone", "edge", "between_windows"
NO_VALUE, TOO_LARGE, TWO_SPLITS, ERASED = "no_value", "too_large", "two_splits", "erased"
LEFT_OUT = {
    LATE: "that came too late",
    GAP: "in windows with a gap",
    ALONE: "that were alone in their window",
    EDGE: "at the start or end of a recording",
    BETWEEN: "between windows",
    NO_VALUE: "without a time or a value of any channel",
    TOO_LARGE: "in windows that are too large",
    TWO_SPLITS: "in windows that span two splits",
    ERASED: "that were erased",
}
"""The reasons for which a reading is in no sample, each with words that can follow "readings"."""
MOST_NAMES = 50
"""How many channels each of the counts by channel can name."""


@dataclass
class ReadingCounts:
    """Each reading that was `received` has one of the `outcomes`, or is still open.

    `other_channels` counts the values of channels that are not in the recipe, and `missing_channels` the windows
    that had no value of one that is. `step` is the seconds between readings in the latest window, and `lone_step`
    the seconds that followed the latest reading that was alone in its window.
    """

    received: int = 0
    outcomes: dict[str, int] = field(default_factory=dict)
    windows: int = 0
    windows_left_out: int = 0
    other_channels: dict[str, int] = field(default_factory=dict)
    missing_channels: dict[str, int] = field(default_factory=dict)
    step: float | None = None
    lone_step: float | None = None

    @property
    def open(self) -> int:
        """The readings whose windows have not closed."""
        return self.received - sum(self.outcomes.values())

    @property
    def left_out(self) -> dict[str, int]:
        """The readings that are in no sample, by reason."""
        return {reason: count for reason in LEFT_OUT if (count := self.outcomes.get(reason))}

    def left_out_in_words(self) -> Counter[str]:
        """Return `left_out`, with a phrase for each reason."""
        return Counter({f"readings {LEFT_OUT[reason]}": count for reason, count in self.left_out.items()})

    def note(self, outcome: str, readings: int) -> None:
        """Count readings that have come to an outcome."""
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + readings

    def add(self, other: Self, sign: int = 1) -> None:
        """Add another's counts to these, or with a `sign` of -1 take them away."""
        self.received += sign * other.received
        self.windows += sign * other.windows
        self.windows_left_out += sign * other.windows_left_out
        add_by_name(self.outcomes, other.outcomes, sign)
        add_by_name(self.other_channels, other.other_channels, sign)
        add_by_name(self.missing_channels, other.missing_channels, sign)
        if sign > 0:
            self.step = other.step or self.step
            self.lone_step = other.lone_step or self.lone_step


def add_by_name(counts: dict[str, int], more: Mapping[str, int], sign: int = 1) -> None:
    """Add to counts by name. A new name is passed over once there are too many."""
    for name, count in more.items():
        if name in counts or (sign > 0 and len(counts) < MOST_NAMES):
            counts[name] = counts.get(name, 0) + sign * count
