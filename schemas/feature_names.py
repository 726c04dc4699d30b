"""Features by name. A sample's `feature_names` name its numbers, and its `categories` hold its text by column."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
_FEWEST_TO_JUDGE = 20
_LONGEST_CATEGORY = 40
"""In characters. Values that are longer on average are sentences."""
_MOST_CATEGORIES = 1_000


def found_in(wanted: Sequence[str], given: Sequence[str]) -> list[str | None]:
    """The given name for each wanted one: itself, or else the only other spelling, or the only path that ends in it."""
    present = set(given)
    found = [name if name in present else None for name in wanted]
    for key in (name_key, lambda name: name_key(name.rpartition(".")[2])) if None in found else ():
        open_places, free = defaultdict[str, list[int]](list), defaultdict[str, list[str]](list)
        for name in present - set(found):
            free[key(name)].append(name)
        for place, name in enumerate(wanted):
            open_places[key(name)] += [place] * (found[place] is None)
        for each, places in open_places.items():
            if len(places) == len(free[each]) == 1 and _may_be_same(wanted[places[0]], free[each][0]):
                found[places[0]] = free[each][0]
    return found


def _may_be_same(one: str, other: str) -> bool:
    """`left.x` is `x`, but not `right.x`."""
    return name_key(one) == name_key(other) != "" or ("." in one) != ("." in other)


def names_text(names: Sequence[str]) -> str:
    """How `feature_names` are held: as one text that all rows with these names share."""
    return to_json(names).decode()


@lru_cache(maxsize=64)
def names_in(text: str) -> tuple[str, ...] | None:
    """None unless it is a list of distinct names."""
    try:
        names = from_json(text)
    except ValueError:
        return None
    is_names = type(names) is list and set(map(type, names)) <= {str} and len(set(names)) == len(names)
    return tuple(names) if is_names else None


def named_features(names: Sequence[str], numbers: Any, categories: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """The samples' columns for (rows, names) numbers, with NaN where one is missing, and columns of text."""
    count = len(numbers)
    with np.errstate(over="ignore"):
        columns = {"features": feature_column(numbers)}
    columns["feature_names"] = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [names_text(names)])
    if categories:
        by_row = np.arange(count * len(categories)).reshape(len(categories), count).T.ravel()
        keys = pa.array(list(categories), pa.string()).take(by_row // max(count, 1))
        values = pa.concat_arrays([each.cast(pa.string()) for each in categories.values()]).take(by_row)
        offsets = np.arange(count + 1, dtype=np.int32) * len(categories)
        columns["categories"] = pa.MapArray.from_arrays(offsets, keys, values, SCHEMA.field("categories").type)
    return columns


def plain_categories(cells: pa.Array) -> pa.Array:
    """In lower case, with true and false as yes and no, and null where a cell says that it is missing."""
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
