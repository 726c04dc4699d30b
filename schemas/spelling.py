"""Names as people spell them."""

import re
import unicodedata


def name_key(name: str) -> str:
    """What `request_id`, `Request ID` and `requestId` have in common."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()
