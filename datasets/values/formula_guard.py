"""Puts an apostrophe before text that a spreadsheet would take for a formula, and takes it off on the way back."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
"""`-1.5`, which starts like a formula but is harmless."""
# Where the list separator is a semicolon, Excel ignores a comma file's quotes and starts cells inside them.
_START = r"""(?:^|(?<=[;\t\r\n])){0}(?=[\s"']{{0,{1}}}[-=+@＝＋－＠])|^{0}(?='*\s)"""
_FORMULA_START = re.compile(_START.format("", 64))
"""The place before the `=` in `=A1` or `a;=A1`, or before a leading space."""
_GUARD = re.compile(_START.format("'", 129))
"""The apostrophe in `'=A1`. The guards themselves can double the distance to a formula."""


def may_hold(texts: pa.Array, characters: str) -> bool:
    """Return False if no text has any of the characters.

    One look at all the bytes is far quicker than a search of each.
    """
    content = bytes(texts.buffers()[2] or b"")
    return any(character.encode() in content for character in characters)


def guarded(text: str) -> str:
    """Return the text with an apostrophe where a formula could start, and before a space that a reader would drop."""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)


def guarded_column(texts: pa.Array) -> pa.Array:
    """Apply `guarded` to a column.

    Most texts need no look: they start with a letter or digit, and hold nothing after which a cell could start.
    """
    odd = pc.invert(pc.utf8_is_alnum(pc.utf8_slice_codeunits(texts, 0, 1)))
    if may_hold(texts, ";\t\r\n"):
        odd = pc.or_(odd, pc.match_substring_regex(texts, r"[;\t\r\n]"))
    odd = odd.fill_null(False)
    if not pc.any(odd).as_py():
        return texts
    mended = pa.array(map(guarded, texts.filter(odd).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, odd, mended)


def unguarded(text: str) -> str:
    """Undo `guarded`."""
    return _GUARD.sub("", text)


def unguarded_column(texts: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring(texts, "'")).as_py():
        return texts
    return pa.array([text and unguarded(text) for text in texts.to_pylist()], pa.string())
