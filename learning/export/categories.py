"""A table's categories in an ONNX graph: from strings to their slots. It restates `columns.categories`."""

import numpy as np

from ...schemas.feature_names import NO, SPELLINGS, YES
from ..columns.categories import OFF, ON, CategoryColumn
from .tensors import Tensor

_SPACES = r"[\s\p{Z}]*"


def category_slots(cells: Tensor, column: CategoryColumn) -> Tensor:
    """Return the (rows, slots) that a column's (rows, 1) strings take in a vector."""
    numbers = _numbers_of(cells, column)
    places = np.arange(column.slots, dtype=np.float32)
    slots = numbers.op("Equal", places).op("And", places < column.own_slots).where(float(ON), float(OFF))
    if not column.has_number_slot:
        return slots
    is_late = (numbers > column.own_slots - 0.5).op("And", places == column.slots - 1)
    return is_late.where(numbers, slots)


def _numbers_of(cells: Tensor, column: CategoryColumn) -> Tensor:
    """Return each cell's place among the column's values, or -1.

    ONNX cannot trim a string, and lowers its case only with the machine's locale. Patterns can do both, so one
    pattern finds each binary digit of the place.
    """
    spellings = _spellings(column)
    numbers = cells.op("Equal", np.array([""], object)).cast() * 0.0 - 1.0
    for digit in range(len(column.values).bit_length()):
        texts = [text for text, place in spellings.items() if (place + 1) >> digit & 1]
        pattern = f"(?i){_SPACES}(?:{'|'.join(map(_literal, texts))}){_SPACES}"
        numbers = numbers + cells.op("RegexFullMatch", pattern=pattern).cast() * float(2**digit)
    return numbers


def _spellings(column: CategoryColumn) -> dict[str, int]:
    """Return the place of each value, also under the other spellings of yes and no."""
    places = {value: place for place, value in enumerate(column.values)}
    others = SPELLINGS | {"1": YES, "0": NO}
    return places | {spelling: places[value] for spelling, value in others.items() if value in places}


def _literal(text: str) -> str:
    """Return a pattern that matches just this text."""
    return "".join(each if each.isascii() and each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)
