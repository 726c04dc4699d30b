"""Ranges of time as Audacity and Label Studio save them, turned into the rows of a log."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from ..datasets.storage.text import read_lines

_AUDACITY_LABEL = re.compile(r"(-?\d+[.,]\d+)\t(-?\d+[.,]\d+)(?:\t([^\t]*))?")
"""A line of a label track: `0.50`, `2.25` and perhaps `hum`, with tabs between them."""
_CLASS_FIELDS = ("timeserieslabels", "labels")
_OUR_IDS = {"request_id", "sample_id"}
_TOOLS_OWN = {"id", "annotation_id"}
"""Label Studio numbers its tasks and annotations. Those are no samples' ids."""


def audacity_rows(path: Path) -> list[tuple[str, dict[str, Any]]] | None:
    """Return the place and cells of each label of a label track, or None if the file is anything else."""
    rows = []
    for number, line in enumerate(read_lines(path), 1):
        if match := _AUDACITY_LABEL.fullmatch(line.strip()):
            start, end = (number_text.replace(",", ".") for number_text in match.group(1, 2))
            rows.append((f"line {number}", {"start": start, "end": end, "label": match[3]}))
        # A line that begins with a backslash has the frequencies of the label before it.
        elif line.strip() and not line.startswith("\\"):
            return None
    return rows or None


def studio_rows(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each range of a task, from a full or a flat export of a project that is not the bridge's."""
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        about, ranges = record["data"], _annotated_ranges(record["annotations"])
    else:
        by_column = {name: _ranges_in(cell) for name, cell in record.items()}
        about = {name: cell for name, cell in record.items() if not by_column[name]}
        ranges = chain.from_iterable(by_column.values())
    if _OUR_IDS & about.keys():
        return []
    return [{name: cell for name, cell in about.items() if name not in _TOOLS_OWN} | period for period in ranges]


def _annotated_ranges(annotations: list[Any]) -> Iterator[dict[str, Any]]:
    for annotation in annotations:
        if isinstance(annotation, dict) and not annotation.get("was_cancelled"):
            results = annotation["result"] if isinstance(annotation.get("result"), list) else []
            user = annotation.get("completed_by")
            annotator = user.get("email") or user.get("id") if isinstance(user, dict) else user
            for period in _ranges_in([result.get("value") for result in results if isinstance(result, dict)]):
                yield period | {"annotator": annotator}


def _ranges_in(cell: Any) -> list[dict[str, Any]]:
    """Return the ranges in a list of regions, or in its JSON. Regions with a `text` are spans of letters."""
    if isinstance(cell, str) and cell.startswith("[{"):
        with suppress(ValueError):
            cell = from_json(cell)
    if not isinstance(cell, list):
        return []
    return [
        {"start": region["start"], "end": region.get("end"), "label": region[field]}
        for region in cell
        if isinstance(region, dict) and "start" in region and "text" not in region
        for field in _CLASS_FIELDS
        if region.get(field)
    ]
