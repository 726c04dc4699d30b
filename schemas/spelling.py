"""Names as people spell them."""

import re
import unicodedata

_SEPARATOR = r"(?:[\s_.,:;/\\()\[\]{}°]|(?<=[^\W_])-(?=[^\W_])|(?<=\s)-(?=\s))"
"""What may stand between the parts of a name. A hyphen that joins no two parts is a minus sign."""
_BETWEEN_DIGITS = re.compile(rf"(?<=\d){_SEPARATOR}+(?=\d)")
_SYMBOL = re.compile(r"[^\W\d_xyzXYZ]")
"""A single letter that names no axis."""


def name_key(name: str) -> str:
    """Return a name's key: what `request_id`, `Request ID` and `requestId` have in common."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def channel_key(name: str) -> str:
    """Return what the spellings of one channel have in common, as `acc_x`, `Acc X` and `acc.x` do.

    A plant's tags may differ in little, so these stay apart: `T+` and `T-`, `I1.10` and `I11.0`, `P` and `p`.
    """
    text = unicodedata.normalize("NFKC", name)
    key = "_".join(re.sub(_SEPARATOR, "", part) for part in _BETWEEN_DIGITS.split(text))
    if not key:
        return name
    return key if _SYMBOL.fullmatch(key) else key.casefold()
