"""A table's categories in an ONNX graph: from strings to their slots. It restates `columns.categories`."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.feature_names import NO, SPELLINGS, YES
from ..columns.categories import OFF, ON, CategoryColumn
from .tensors import Tensor

_SPACES = r"[\s\p{Z}]*"


def category_slots(cells: Tensor, column: CategoryColumn, flagged: Collection[int]) -> Tensor:
    """Return the (rows, slots) that a column's (rows, 1) strings take in a vector.

    Of the values without a slot of their own, only those whose places are `flagged` matter to the model.
    """
    spellings = {
        text: place for text, place in _spellings(column).items() if place < column.own_slots or place in flagged
    }
    numbers = _numbers_of(cells, spellings)
    places = np.arange(column.slots, dtype=np.float32)
    slots = numbers.op("Equal", places).op("And", places < column.own_slots).where(float(ON), float(OFF))
    if not column.has_number_slot:
        return slots
    is_late = (numbers > column.own_slots - 0.5).op("And", places == column.slots - 1)
    return is_late.where(numbers, slots)


def _numbers_of(cells: Tensor, spellings: dict[str, int]) -> Tensor:
    """Return each cell's place among the column's values, or -1.

    ONNX cannot trim a string, and lowers its case only with the machine's locale. Patterns can do both, so one
    pattern finds each binary digit of the place.
    """
    numbers = cells.op("Equal", np.array([""], object)).cast() * 0.0 - 1.0
    for digit in range((max(spellings.values(), default=-1) + 1).bit_length()):
        texts = [text for text, place in spellings.items() if (place + 1) >> digit & 1]
        if not texts:
            continue
        pattern = f"{_SPACES}(?:{'|'.join(map(_literal, texts))}){_SPACES}"
        numbers = numbers + cells.op("RegexFullMatch", pattern=pattern).cast() * float(2**digit)
    return numbers


def _spellings(column: CategoryColumn) -> dict[str, int]:
    """Return the place of each value, also under the other spellings of yes and no."""
    places = {value: place for place, value in enumerate(column.values)}
    others = SPELLINGS | {"1": YES, "0": NO}
    return places | {spelling: places[value] for spelling, value in others.items() if value in places}


def _literal(text: str) -> str:
    """Return a pattern that matches just the strings whose lower case is this text."""
    return "".join(
        "[" + "".join(f"\\x{{{code:x}}}" for code in (ord(letter), *_upper_cases().get(letter, ()))) + "]"
        for letter in text
    )


@cache
def _upper_cases() -> dict[str, list[int]]:
    """Return the code points that Arrow lowers to each letter. A pattern's own folding differs, as for İ and ς."""
    letters = [chr(code) for code in range(0x20000) if chr(code).isprintable()]
    by_lower_case = defaultdict(list)
    for letter, lowered in zip(letters, pc.utf8_lower(pa.array(letters)).to_pylist(), strict=True):
        if lowered != letter:
            by_lower_case[lowered].append(ord(letter))
    return dict(by_lower_case)
