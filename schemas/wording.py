"""Wording that messages of every layer share."""


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, as in `1 label` or `2,000 batches`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith(('ch', 'x')) else 's'}"
