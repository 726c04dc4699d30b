"""Cells that encode a label, or hold an error in its place. None may pass for the name of a class."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ...schemas.label_sets import printed_list
from ...schemas.spelling import name_key

_ERROR = re.compile(r"#(N/?[ADV]|[¡¿]?[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я/0]+[!?])|#{3,}|Err:\d{3}")
_OBJECT = re.compile(r"\[?\s*\{.*[:=].*\}\s*\]?", re.DOTALL)
_QUOTED_LIST = re.compile(r"\[\s*['\"].*\]", re.DOTALL)
_NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?|true|false"
_VECTOR = re.compile(
    rf"(?:array\(|tensor\()?[\[(]\s*(?:(?:{_NUMBER})(?:[,;\s]+|(?=[\])])))+[\])]\)?|[01](?:[,;| ] ?[01]){{2,}}"
)
_WHOLE = re.compile(r"\s*-?\d+(\.0)?\s*")
_KINDS = "name|names|text|str"


def is_error(cell: str) -> bool:
    """As a spreadsheet shows a formula that failed."""
    return bool(_ERROR.fullmatch(cell.strip()))


def decoded(cell: Any) -> Any:
    """A label's text or list. An annotation tool's `choices` are unwrapped. Raises ValueError."""
    if isinstance(cell, list):
        return [name for each in map(decoded, cell) for name in (each if isinstance(each, list) else [each])]
    if isinstance(cell, str) and _OBJECT.fullmatch(cell.strip()):
        with suppress(ValueError):
            cell = content if isinstance(content := from_json(cell), dict) else cell
    if isinstance(cell, dict) and len(cell) == 1 and cell.keys() <= {"choices", "text"}:
        inner = decoded(*cell.values())
        return inner[0] if isinstance(inner, list) and len(inner) == 1 else inner
    if isinstance(cell, dict) or (isinstance(cell, str) and _OBJECT.fullmatch(cell.strip())):
        raise ValueError(f"{str(cell)!r:.60} is a record, not a class; put the class's name in a column of its own")
    if isinstance(cell, str) and is_error(cell):
        raise ValueError(f"holds the error {cell.strip()}")
    if isinstance(cell, str) and _QUOTED_LIST.fullmatch(cell.strip()):
        try:
            return decoded(from_json(cell))
        except ValueError:
            return decoded(printed_list(cell))
    return cell


def why_vectors(labels: Iterable[Any]) -> str | None:
    """If these labels are one-hot rows or scores. A set of class numbers names no class twice."""
    vectors = {each for each in map(_vector, labels) if len(each) > 1}
    one_hot = [each for each in vectors if set(each) <= {0, 1}]
    scores = [each for each in vectors if any(0 < value < 1 for value in each)]
    if odd := scores or (one_hot if len(one_hot) > 1 else [each for each in one_hot if len(set(each)) < len(each)]):
        example = ", ".join(f"{value:g}" for value in min(odd))
        return f"labels such as [{example:.60}] are one-hot rows or scores; give each row its class's name or number"
    return None


def beside_label(label: str, names: Sequence[str], kinds: str = f"{_KINDS}|id|idx|index|code|") -> list[str]:
    """The columns that give the label in another form, as `label_name` does."""
    stem = re.sub(rf"(?<=.)({_KINDS}|id)$", "", name_key(label))
    pattern = rf"(label|{stem})({kinds})|.*(class|label)(name|text)"
    return [name for name in names if name != label and re.fullmatch(pattern, name_key(name))]


def why_numbered(label: str, labels: Iterable[Any], beside: dict[str, Any]) -> str | None:
    """If the labels are class numbers whose names stand in another column. `beside` has a cell of each column."""
    named = [
        name
        for name in beside_label(label, list(beside), _KINDS)
        if isinstance(beside[name], str) and beside[name].strip() and not _WHOLE.fullmatch(beside[name])
    ]
    if named and all(_WHOLE.fullmatch(str(each)) for each in labels if each not in (None, "")):
        return (
            f"{label!r} holds class numbers, and {named[0]!r} their names; "
            f"give --label-column {named[0]!r} for the names, or --label-column {label!r} for the numbers"
        )
    return None


def _vector(label: Any) -> tuple[float, ...]:
    text = (f"[{' '.join(map(str, label))}]" if isinstance(label, list) else str(label)).strip().lower()
    numbers = re.findall(_NUMBER, text) if _VECTOR.fullmatch(text) else ()
    return tuple(float({"true": 1, "false": 0}.get(each, each)) for each in numbers)
