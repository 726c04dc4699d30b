"""Relates window ids to their recordings, so that labelled periods outlive a change of recipe.

Where times are no dates, a tag in a window's id names its recording, but differently under each recipe.
"""

from collections.abc import Iterable

from ...schemas.extract_settings import Recipe
from .grid import id_tag, recording_name
from .merging import columns_of


def first_in_recipe(first: tuple[float, ...], channels: Iterable[str], recipe: Recipe) -> tuple[float, ...]:
    """Return a first reading of these channels without the values that the recipe lacks, so that they change no id."""
    names = tuple(sorted(channels, key=str.casefold))
    time, *values = first
    if len(values) != len(names):
        return first
    return (time, *(values[column] for column in columns_of(recipe.channels, names)))


def recording_tags(
    first: tuple[float, ...], channels: Iterable[str], recipe: Recipe, grids: Iterable[tuple[float, float]]
) -> dict[str, str]:
    """Return the recording's name, by each tag that its windows have under these windows and hops."""
    in_ids = first, first_in_recipe(first, channels, recipe)
    return {id_tag(window, hop, reading): recording_name(first) for window, hop in grids for reading in in_ids}
