"""Where windows lie in time, and what they are called. Ledgers store these ids: never change them.

Where times are dates, window n starts n hops after 1970. Otherwise it starts n hops after the recording's first
reading, whose time and values are then part of the id.
"""

from functools import lru_cache

import numpy as np
from xxhash import xxh3_64_hexdigest

from ...datasets.readings.clocks import First
from ...schemas.arrays import Doubles
from ...schemas.extract_settings import Recipe

DATE_DIGITS, FINEST_DIGITS = 6, 9


class Grid:
    """A recipe's `window`, `hop` and `hold` in units of 10⁻ᵈⁱᵍⁱᵗˢ seconds, of which there are `per_second`.

    A time in these units from the start of window 0 is a stamp. Whole units keep a reading on its side of an edge.
    """

    def __init__(self, recipe: Recipe, digits: int) -> None:
        self.digits = digits
        self.per_second = 10.0**digits
        self.window = round(recipe.window * self.per_second, 6)
        self.hop = round(recipe.hop * self.per_second, 6)
        self.hold = round(recipe.hold * self.per_second, 6)

    def stamps(self, seconds: Doubles) -> Doubles:
        """Return the stamps of these seconds from the start of window 0."""
        whole = np.floor(seconds)
        return np.asarray(whole * self.per_second + np.rint((seconds - whole) * self.per_second))

    def edges(self, numbers: Doubles) -> tuple[Doubles, Doubles]:
        """Return the stamps at which these windows start and end. A window holds its start, and not its end."""
        starts = numbers * self.hop
        return np.rint(starts), np.rint(starts + self.window)

    def first_ending_after(self, stamps: Doubles) -> Doubles:
        """Return the number of the first window that ends after each stamp."""
        return np.asarray(np.floor((stamps + 0.5 - self.window) / self.hop) + 1)

    def last_starting_by(self, stamps: Doubles) -> Doubles:
        """Return the number of the last window that starts at or before each stamp."""
        return np.asarray(np.floor((stamps + 0.5) / self.hop))


def digits_for(first: First) -> int:
    """Return how many decimals of a recording's seconds count. Large times are exact only to a microsecond."""
    return DATE_DIGITS if first is None or abs(first[0]) > 1e6 else FINEST_DIGITS


@lru_cache(maxsize=1_024)
def id_tag(window: float, hop: float, first: First) -> str:
    """Return the part of a window's id that stands between its source and its number."""
    identity = [window, hop] if first is None else [round(first[0], 3), window, hop, *np.nan_to_num(first[1:])]
    return xxh3_64_hexdigest(np.array(identity, np.float64).tobytes())[:8]


def recording_name(first: First) -> str:
    """Return what a recording is called under every recipe, which is "" where times are dates."""
    return "" if first is None else id_tag(0, 0, first)
