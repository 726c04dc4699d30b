"""Text that a spreadsheet must not take for a formula."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
# Where the list separator is a semicolon, Excel ignores a comma file's quotes and starts cells inside them.
_START = r"""(?:^|(?<=[;\t\r\n])){0}(?=[\s"']{{0,{1}}}[-=+@＝＋－＠])|^{0}(?='*\s)"""
# The guards themselves can double the distance to a formula.
_FORMULA_START, _GUARD = re.compile(_START.format("", 64)), re.compile(_START.format("'", 129))


def may_hold(texts: pa.Array, characters: str) -> bool:
    """False if none has any of them. One look at all the bytes is far quicker than a search of each text."""
    content = bytes(texts.buffers()[2] or b"")
    return any(each.encode() in content for each in characters)


def guarded(text: str) -> str:
    """With an apostrophe where a formula could start, and before a space that a reader would drop."""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)


def guarded_column(texts: pa.Array) -> pa.Array:
    """Most texts start with a letter or digit and hold nothing after which a cell could start, so they are safe."""
    odd = pc.invert(pc.utf8_is_alnum(pc.utf8_slice_codeunits(texts, 0, 1)))
    if may_hold(texts, ";\t\r\n"):
        odd = pc.or_(odd, pc.match_substring_regex(texts, r"[;\t\r\n]"))
    if not pc.any(odd := odd.fill_null(False)).as_py():
        return texts
    mended = pa.array(map(guarded, texts.filter(odd).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, odd, mended)


def unguarded(text: str) -> str:
    return _GUARD.sub("", text)


def unguarded_column(texts: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring(texts, "'")).as_py():
        return texts
    return pa.array([text and unguarded(text) for text in texts.to_pylist()], pa.string())
