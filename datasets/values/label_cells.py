"""Cells that encode a label, or hold an error in its place. None may pass for the name of a class."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ...schemas.label_sets import printed_list
from ...schemas.spelling import name_key

_ERROR = re.compile(r"#(N/?[ADV]|[¡¿]?[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я/0]+[!?])|#{3,}|Err:\d{3}")
"""A spreadsheet's error in any language: `#N/A`, `#DIV/0!`, `#WERT!`, `####`, `Err:502`."""
_OBJECT = re.compile(r"\[?\s*\{.*[:=].*\}\s*\]?", re.DOTALL)
"""A record, such as `{"choices": ["cat"]}` or `[{label=cat}]`."""
_QUOTED_LIST = re.compile(r"\[\s*['\"].*\]", re.DOTALL)
"""`["cat", "dog"]` or `['cat']`."""
_NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?|true|false"
"""An item of a vector: `0.25`, `1e-3`, `true`."""
_VECTOR = re.compile(
    rf"(?:array\(|tensor\()?[\[(]\s*(?:(?:{_NUMBER})(?:[,;\s]+|(?=[\])])))+[\])]\)?|[01](?:[,;| ] ?[01]){{2,}}"
)
"""`[0, 1, 0]`, `tensor([0.1, 0.9])` or `0 1 0`."""
_WHOLE = re.compile(r"\s*-?\d+(\.0)?\s*")
"""A class number: `3` or `3.0`."""
_KINDS = "name|names|text|str"
"""The endings of the columns that hold class names, as `label_name` does."""


def is_error(cell: str) -> bool:
    """Return whether a cell is what a spreadsheet shows for a formula that failed."""
    return bool(_ERROR.fullmatch(cell.strip()))


def decoded(cell: Any) -> Any:
    """Return the class name, or the list of them, that a cell holds. An annotation tool's `choices` are unwrapped.

    Raises ValueError for any other record, and for a spreadsheet's error.
    """
    if isinstance(cell, list):
        return [name for item in map(decoded, cell) for name in (item if isinstance(item, list) else [item])]
    if isinstance(cell, dict):
        return _decoded_record(cell)
    if isinstance(cell, str):
        return _decoded_text(cell)
    return cell


def _decoded_text(cell: str) -> Any:
    """Return the label in a cell that holds a JSON object or a printed list, or else its text. Raises ValueError."""
    if _OBJECT.fullmatch(cell.strip()):
        record = None
        with suppress(ValueError):
            record = from_json(cell)
        if not isinstance(record, dict):
            raise _not_a_class(cell)
        return _decoded_record(record)
    if is_error(cell):
        raise ValueError(f"holds the error {cell.strip()}")
    if _QUOTED_LIST.fullmatch(cell.strip()):
        try:
            return decoded(from_json(cell))
        except ValueError:
            return decoded(printed_list(cell))
    return cell


def _decoded_record(record: dict[Any, Any]) -> Any:
    if list(record) not in (["choices"], ["text"]):
        raise _not_a_class(record)
    inner = decoded(*record.values())
    return inner[0] if isinstance(inner, list) and len(inner) == 1 else inner


def _not_a_class(record: object) -> ValueError:
    return ValueError(f"{str(record)!r:.60} is a record, not a class; put the class's name in a column of its own")


def why_vectors(labels: Iterable[Any]) -> str | None:
    """Return the reason to refuse these labels if they are one-hot rows or scores, or else None."""
    vectors = {vector for vector in map(_vector, labels) if len(vector) > 1}
    scores = [vector for vector in vectors if any(0 < value < 1 for value in vector)]
    refused = scores or _one_hot_rows(vectors)
    if not refused:
        return None
    example = ", ".join(f"{value:g}" for value in min(refused))
    return f"labels such as [{example:.60}] are one-hot rows or scores; give each row its class's name or number"


def _one_hot_rows(vectors: set[tuple[float, ...]]) -> list[tuple[float, ...]]:
    """Return the vectors of zeros and ones. A lone one that names no class twice, as [0, 1], is a set of classes."""
    binary = [vector for vector in vectors if set(vector) <= {0, 1}]
    if len(binary) > 1:
        return binary
    return [vector for vector in binary if len(set(vector)) < len(vector)]


def beside_label(label: str, names: Sequence[str], kinds: str = f"{_KINDS}|id|idx|index|code|") -> list[str]:
    """Return the columns that give the `label` column in another form, as `label_name` does.

    `kinds` is a pattern of their endings.
    """
    stem = re.sub(rf"(?<=.)({_KINDS}|id)$", "", name_key(label))
    pattern = rf"(label|{stem})({kinds})|.*(class|label)(name|text)"
    return [name for name in names if name != label and re.fullmatch(pattern, name_key(name))]


def why_numbered(label: str, labels: Iterable[Any], beside: dict[str, Any]) -> str | None:
    """Return the reason to refuse labels that are class numbers whose names stand in another column, or else None.

    `label` is the column of the `labels`, and `beside` has a cell of each column.
    """
    named = [
        name
        for name in beside_label(label, list(beside), _KINDS)
        if isinstance(beside[name], str) and beside[name].strip() and not _WHOLE.fullmatch(beside[name])
    ]
    if named and all(_WHOLE.fullmatch(str(cell)) for cell in labels if cell not in (None, "")):
        return (
            f"{label!r} holds class numbers, and {named[0]!r} their names; "
            f"give --label-column {named[0]!r} for the names, or --label-column {label!r} for the numbers"
        )
    return None


def _vector(label: Any) -> tuple[float, ...]:
    """Return the numbers of a label such as `[0, 1, 0]`, or none if it is no vector."""
    text = (f"[{' '.join(map(str, label))}]" if isinstance(label, list) else str(label)).strip().lower()
    numbers = re.findall(_NUMBER, text) if _VECTOR.fullmatch(text) else ()
    return tuple(float({"true": 1, "false": 0}.get(number, number)) for number in numbers)
