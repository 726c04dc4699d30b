"""What makes a sample unusable, whatever stream it joins."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from . import limits
from .arrays import Mask
from .feature_names import names_in, plain_categories
from .label_sets import is_set
from .samples import DEFAULT_TASK, Fault, Samples, map_entries, probability_entries, to_mask, widths

_TEXT_LIMITS = {
    "id": limits.ID_BYTES,
    "parent": limits.ID_BYTES,
    "source": limits.ID_BYTES,
    "task": limits.NAME_BYTES,
    "label": limits.NAME_BYTES,
    "extractor": limits.NAME_BYTES,
    "text": limits.TEXT_BYTES,
    "uri": limits.URI_BYTES,
}
_DEFAULT_TASK = pa.scalar(DEFAULT_TASK)
_Rules = Iterator[tuple[Mask, str, str]]
"""For each rule, the rows that break it, and the reason and detail of their fault. Earlier rules go first."""


def check(samples: Samples, known: Sequence[Fault] = ()) -> tuple[Samples, list[Fault]]:
    """Return the samples with their defaults filled in, and the first fault of each bad row.

    Bad rows stay in place. The `known` faults, from decoding, come before any that are found here.
    """
    samples = _with_defaults(samples)
    faults = {fault.row: fault for fault in reversed(known)}
    for bad, reason, detail in _rules(samples):
        for row in np.flatnonzero(bad).tolist():
            faults.setdefault(row, Fault(row, reason, detail))
    return samples, [faults[row] for row in sorted(faults)]


def sound_rows(count: int, faults: Sequence[Fault]) -> Mask:
    """Return which of `count` rows have no fault."""
    sound = np.ones(count, bool)
    sound[[fault.row for fault in faults]] = False
    return sound


def _with_defaults(samples: Samples) -> Samples:
    """Return the samples with null for blank names and for times that are not finite, and with the default task."""
    columns = dict(zip(samples.schema.names, samples.columns, strict=True))
    for name in ("task", "parent", "source", "label", "extractor"):
        if columns[name].null_count < len(samples):
            blank = pc.equal(pc.utf8_trim_whitespace(columns[name]), "")
            columns[name] = pc.if_else(blank, None, columns[name])
    if columns["task"].null_count:
        columns["task"] = columns["task"].fill_null(_DEFAULT_TASK)
    if columns["time"].null_count < len(samples):
        columns["time"] = pc.if_else(pc.is_finite(columns["time"]), columns["time"], None)
    return pa.record_batch(list(columns.values()), samples.schema)


def _sizes(texts: pa.Array) -> NDArray[Any]:
    """Return each text's bytes, or NaN for a null.

    Comparing in Arrow would convert the limit each time, which is slow.
    """
    return np.asarray(pc.binary_length(texts))


def _rules(samples: Samples) -> _Rules:
    count = len(samples)
    yield ~(_sizes(samples["id"]) > 0), "bad_field", "id is missing"
    for name, limit in _TEXT_LIMITS.items():
        column = samples[name]
        if column.null_count < count:
            yield from _text_rules(name, column, limit)
    if samples["probabilities"].null_count < count:
        yield from _probability_rules(samples)
    yield from _feature_rules(samples)


def _text_rules(name: str, column: pa.Array, limit: int) -> _Rules:
    too_long = _sizes(column) > limit
    if name == "label" and too_long.any():
        # A set of classes has a limit of its own.
        too_long = too_long & ~np.array([is_set(label) for label in column.to_pylist()])
        huge = (_sizes(column) > limits.SET_BYTES) & ~too_long
        yield huge, "too_large", f"label is a list of more than the limit of {limits.SET_BYTES:,} bytes"
    yield too_long, "too_large", f"{name} is longer than the limit of {limit:,} bytes"
    highest, fault = (31, "a control character") if name == "uri" else (0, "a NUL character")
    # One look at all the bytes spares most messages a search row by row.
    if np.frombuffer(column.buffers()[2] or b"", np.uint8).min(initial=255) <= highest:
        has_control = pc.match_substring_regex(column, f"[\\x00-\\x{highest:02x}]")
        yield to_mask(has_control), "bad_field", f"{name} holds {fault}"


def _probability_rules(samples: Samples) -> _Rules:
    rows, names, probabilities = probability_entries(samples)
    sizes = np.asarray(pc.binary_length(names))
    unusable = (sizes == 0) | (sizes > limits.NAME_BYTES) | to_mask(pc.match_substring(names, "\0"))
    for bad_entries, detail in (
        (unusable, f"probabilities name a class that is empty, holds a NUL or is over {limits.NAME_BYTES} bytes"),
        ((probabilities < 0) | (probabilities > 1 + 1e-4), "probabilities must lie between 0 and 1"),
    ):
        yield np.bincount(rows[bad_entries], minlength=len(samples)) > 0, "bad_field", detail
    many = np.bincount(rows, minlength=len(samples)) > limits.CLASSES
    yield many, "too_large", f"probabilities name more classes than the limit of {limits.CLASSES:,}"


def _feature_rules(samples: Samples) -> _Rules:
    """Yield each rule for features, their names and categories: the rows that break it, a reason and a sentence."""
    count, width = len(samples), widths(samples)
    named, has_category = np.zeros(count, bool), np.zeros(count, bool)
    names = samples["feature_names"]
    if names.null_count < count:
        # A row without names takes the last text.
        texts, codes = [*names.dictionary.fill_null("").to_pylist(), "[]"], np.asarray(names.indices.fill_null(-1))
        huge = np.array([len(text) > limits.FEATURE_NAMES_BYTES for text in texts])
        yield huge[codes], "too_large", f"feature_names pass the limit of {limits.FEATURE_NAMES_BYTES:,} bytes"
        lists = [None if too_long else names_in(text) for text, too_long in zip(texts, huge, strict=True)]
        lengths = np.array([-1 if listed is None else len(listed) for listed in lists])[codes]
        named = lengths != 0
        yield named & (lengths != width), "bad_field", "feature_names must give each feature a name of its own"
    if samples["categories"].null_count < count:
        rows, keys, values = map_entries(samples["categories"])
        has_category[rows[np.asarray(plain_categories(values).is_valid())]] = True
        many = np.bincount(rows, minlength=count) > limits.CATEGORY_COLUMNS
        yield many, "too_large", f"categories have more columns than the limit of {limits.CATEGORY_COLUMNS:,}"
        long = np.bincount(rows[(_sizes(keys) > limits.ID_BYTES) | (_sizes(values) > limits.TEXT_BYTES)], None, count)
        yield long > 0, "too_large", f"a category is longer than the limit of {limits.TEXT_BYTES:,} bytes"
        with_nul = np.bincount(rows[to_mask(pc.match_substring(keys, "\0"))], minlength=count)
        yield with_nul > 0, "bad_field", "the name of a category's column holds a NUL character"

    yield (width == 0) & ~has_category, "bad_features", "features are missing"
    yield width > limits.FEATURE_WIDTH, "too_large", f"features are wider than the limit of {limits.FEATURE_WIDTH:,}"
    values = np.asarray(samples["features"].flatten())
    if len(values) and not -limits.FEATURE_SIZE <= values.min() <= values.max() <= limits.FEATURE_SIZE:
        gaps, huge_values = (
            np.bincount(np.searchsorted(width.cumsum(), np.flatnonzero(marked), side="right"), minlength=count)
            for marked in (np.isnan(values), np.abs(values) > limits.FEATURE_SIZE)
        )
        yield (gaps > 0) & ~named, "bad_features", "features hold NaN or null"
        yield (gaps == width) & ~has_category, "bad_features", "every feature is missing"
        yield huge_values > 0, "bad_features", f"features hold infinity or a size over {limits.FEATURE_SIZE:g}"
