"""Features by name. A sample's `feature_names` name its numbers, and its `categories` hold its text by column."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json, to_json

from .samples import SCHEMA, feature_column
from .spelling import name_key

YES, NO = "yes", "no"
SPELLINGS = {"true": YES, "false": NO} | dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n"))
"""Other ways to write yes, no and a missing cell."""
_FREE_TEXT = re.compile(r"(notes?|comments?|remarks?|description|message|email|emailaddress)$")
"""The end of the key of a name such as `Operator notes` or `email`."""
_FEWEST_TO_JUDGE = 20
_LONGEST_CATEGORY = 40
"""In characters. Values that are longer on average are sentences."""
_MOST_CATEGORIES = 1_000


def found_in(wanted: Sequence[str], available: Sequence[str]) -> list[str | None]:
    """Return, for each wanted name, the available name that stands for it, or None.

    That is the name itself, or else its only other spelling, or else the only dotted path that ends in it.
    """
    present = set(available)
    matches = [name if name in present else None for name in wanted]
    for key in (name_key, _last_step_key):
        if None in matches:
            _match_by_key(key, wanted, present - set(matches), matches)
    return matches


def _last_step_key(name: str) -> str:
    return name_key(name.rpartition(".")[2])


def _match_by_key(key: Callable[[str], str], wanted: Sequence[str], free: set[str], matches: list[str | None]) -> None:
    """Fill in `matches` wherever just one unmatched wanted name and one `free` name share a key."""
    free_names, open_places = defaultdict[str, list[str]](list), defaultdict[str, list[int]](list)
    for name in free:
        free_names[key(name)].append(name)
    for place, name in enumerate(wanted):
        if matches[place] is None:
            open_places[key(name)].append(place)
    for shared_key, places in open_places.items():
        names = free_names[shared_key]
        if len(places) == len(names) == 1 and _may_be_same(wanted[places[0]], names[0]):
            matches[places[0]] = names[0]


def _may_be_same(one: str, other: str) -> bool:
    """Return whether two names that end alike may be one column: `left.x` is `x`, but not `right.x`."""
    return name_key(one) == name_key(other) != "" or ("." in one) != ("." in other)


def names_text(names: Sequence[str]) -> str:
    """Return names as `feature_names` holds them: as one JSON text that all rows with these names share."""
    return to_json(names).decode()


@lru_cache(maxsize=64)
def names_in(text: str) -> tuple[str, ...] | None:
    """Undo `names_text`. Returns None unless the text is a list of distinct names."""
    try:
        names = from_json(text)
    except ValueError:
        return None
    is_names = type(names) is list and set(map(type, names)) <= {str} and len(set(names)) == len(names)
    return tuple(names) if is_names else None


def named_features(names: Sequence[str], numbers: Any, categories: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the samples' columns `features`, `feature_names` and, if there are any, `categories`.

    `numbers` is (rows, names), with NaN where one is missing. `categories` has a column of text by name.
    """
    count = len(numbers)
    with np.errstate(over="ignore"):
        columns = {"features": feature_column(numbers)}
    columns["feature_names"] = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [names_text(names)])
    if categories:
        by_row = np.arange(count * len(categories)).reshape(len(categories), count).T.ravel()
        keys = pa.array(list(categories), pa.string()).take(by_row // max(count, 1))
        values = pa.concat_arrays([column.cast(pa.string()) for column in categories.values()]).take(by_row)
        offsets = np.arange(count + 1, dtype=np.int32) * len(categories)
        columns["categories"] = pa.MapArray.from_arrays(offsets, keys, values, SCHEMA.field("categories").type)
    return columns


def plain_categories(cells: pa.Array) -> pa.Array:
    """Return the cells in lower case, with true and false as yes and no, and null where one says that it is missing."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
    places = pc.index_in(cells, pa.array(list(SPELLINGS)))
    return pc.if_else(places.is_valid(), pa.array(list(SPELLINGS.values())).take(places), cells)


def is_free_text(name: str, cells: pa.Array) -> bool:
    """Whether a column holds notes or ids. A few rows show little, so they pass for categories."""
    values = plain_categories(cells).drop_null()
    distinct = values.unique()
    if _FREE_TEXT.search(name_key(name)) or (pc.mean(pc.utf8_length(distinct)).as_py() or 0) > _LONGEST_CATEGORY:
        return True
    return len(distinct) > _MOST_CATEGORIES or (len(values) >= _FEWEST_TO_JUDGE and 3 * len(distinct) > 2 * len(values))
