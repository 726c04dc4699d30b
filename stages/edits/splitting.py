"""Splits a large change into several edits, so that each fits in a message."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from pydantic_core import to_json

from ...schemas import limits

_Item = TypeVar("_Item")


def message_sized(items: Sequence[_Item], reserved_bytes: int = 0) -> Iterator[list[_Item]]:
    """Yield the items in lists whose JSON fits in a message beside the `reserved_bytes`. One item is never split."""
    parts = len(to_json(items)) // max(limits.PART_BYTES - reserved_bytes, 1) + 1
    if parts == 1 or len(items) == 1:
        if items:
            yield list(items)
        return
    size = -(-len(items) // parts)
    for start in range(0, len(items), size):
        yield from message_sized(items[start : start + size], reserved_bytes)
