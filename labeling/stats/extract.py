"""The record that Extract owns."""

from collections.abc import Iterable
from typing import Self

from ...schemas.extract_settings import Recipe
from ...schemas.reading_counts import ReadingCounts
from .record import Record


class SensorState(Record):
    """Says how a stream's readings become samples. Extract owns it."""

    recipe: Recipe | None = None
    is_final: bool = False
    """Whether only the settings can change the recipe's channels."""
    windows_by_channel: dict[str, int] = {}
    """Until then, how many windows have held each channel."""
    side_by_side: tuple[str, ...] = ()
    """Those among them that are spelt alike, as `P` and `p` are, and have shown that they are not the same."""
    counts_before: ReadingCounts = ReadingCounts()
    """The stream's counts when its recipe last changed, or it was removed. Advice is about the readings since."""
    grids: tuple[tuple[float, float], ...] = ()
    """Each window and hop that its recipes have had."""
    first_step: float | None = None
    """The seconds between readings in the stream's first windows."""
    text_fields: tuple[str, ...] = ()
    """The fields of a gateway's messages that were passed over, because they hold text."""

    def channels_counted(self, windows_by_channel: dict[str, int], side_by_side: Iterable[str]) -> Self:
        return self._but(windows_by_channel=windows_by_channel, side_by_side=tuple(sorted(side_by_side)))

    def recipe_settled(self, recipe: Recipe, counts: ReadingCounts, *, is_final: bool) -> Self:
        """Take a recipe, when the stream's readings stand at these `counts`. A final one ends the count of channels."""
        state = self.channels_counted({}, ()) if is_final else self
        if self.recipe and self.recipe != recipe:
            state = state._but(counts_before=counts)
        grids = tuple(dict.fromkeys([*self.grids, (recipe.window, recipe.hop)]))
        return state._but(recipe=recipe, is_final=is_final, grids=grids)

    def step_measured(self, step: float | None) -> Self:
        """Keep the seconds between readings, if they are the first that the stream has shown."""
        return self._but(first_step=step) if self.first_step is None else self

    def text_fields_met(self, new: Iterable[str]) -> Self:
        return self._but(text_fields=(*self.text_fields, *new))
