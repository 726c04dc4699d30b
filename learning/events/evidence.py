"""What predictions say for events, and the runs of rows that share a best guess."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices, Keys, Mask, find
from ...schemas.identity import text_keys
from ...schemas.label_sets import members
from .runs import ABSENT, RUN, UNKNOWN, Runs, changes

EVIDENCE = pa.schema(
    {
        "odds": pa.float32(),
        "label_odds": pa.list_(pa.float32()),
        "jump": pa.float32(),
        "seconds": pa.float64(),
        "has_parent": pa.bool_(),
    }
)
"""The columns that events need beside those of a prediction.

`odds` are the log odds of the row's label against the next likeliest. In a multi-label task they are those against the
likeliest class that is absent, and `label_odds` has those of each class in `labels`. `jump` is the squared step of the
features from the row before, in medians. A window lasts `seconds`, and any other sample is an instant.
"""
_GIVEN_ODDS = 1_000
"""The log odds of a label that a person gave, which no change of class outweighs."""


def is_unknown(predictions: pa.RecordBatch) -> Mask:
    return np.asarray(predictions["unknown"].fill_null(False))


def class_names(predictions: pa.RecordBatch) -> pa.Array:
    """Return the classes that any row is predicted to have."""
    in_sets = [predictions["labels"].flatten()] if "labels" in predictions.column_names else []
    return pa.concat_arrays([column.unique() for column in (predictions["label"], *in_sets)]).drop_null()


def renamed(predictions: pa.RecordBatch, names: Mapping[tuple[str, str], str]) -> pa.RecordBatch:
    """Return the predictions with new `names` for some classes, which are given by task and old name."""
    if not names:
        return predictions
    old, new = pa.array(map("\0".join, names)), pa.array(names.values())

    def new_names(tasks: pa.Array, classes: pa.Array) -> pa.Array:
        return pc.coalesce(new.take(pc.index_in(pc.binary_join_element_wise(tasks, classes, "\0"), old)), classes)

    columns = {"label": new_names(predictions["task"], predictions["label"])}
    if "labels" in predictions.column_names:
        sets = predictions["labels"]
        values = new_names(predictions["task"].take(pc.list_parent_indices(sets)), sets.flatten())
        offsets = np.append(0, np.cumsum(pc.list_value_length(sets).fill_null(0))).astype(np.int32)
        columns["labels"] = pa.ListArray.from_arrays(offsets, values, mask=sets.is_null())
    return pa.record_batch(dict(zip(predictions.column_names, predictions.columns, strict=True)) | columns)


def with_labels(predictions: pa.RecordBatch, labels: pa.Array) -> pa.RecordBatch:
    """Return the predictions with certainty in each row's label, where a person gave one."""
    is_labelled = labels.is_valid()
    if not is_labelled.true_count:
        return predictions
    certain = {
        "label": pc.if_else(predictions["label"].is_valid(), labels, None),
        "confidence": pa.scalar(1, pa.float32()),
        "unknown": False,
        "odds": pa.scalar(_GIVEN_ODDS, pa.float32()),
    }
    if "labels" in predictions.column_names:
        coded = labels.dictionary_encode()
        sets = list(map(members, coded.dictionary.to_pylist()))
        by_label = {"labels": sets, "label_odds": [[_GIVEN_ODDS] * len(classes) for classes in sets]}
        places = pc.if_else(predictions["label"].is_null(), coded.indices, None)
        certain |= {name: pa.array(lists, predictions[name].type).take(places) for name, lists in by_label.items()}
    for name, column in certain.items():
        place = predictions.schema.get_field_index(name)
        predictions = predictions.set_column(place, name, pc.if_else(is_labelled, column, predictions[name]))
    return predictions


def runs_of(predictions: pa.RecordBatch, rows: Indices, series: Keys, after_gap: Mask, earlier: Runs) -> Runs:
    """Return the runs of some rows, which are in order by series and time. `earlier` are the runs that came before."""
    unknown, odds = is_unknown(predictions)[rows], _numbers(predictions, "odds")[rows]
    is_set = np.asarray(predictions["label"].is_null())[rows]
    places = np.flatnonzero(~is_set)
    labels = np.where(unknown, UNKNOWN, _keys_of(predictions["label"])[rows])
    # An entry is a row's place, track, label and odds. A row of a multi-label task has one for each class.
    entries = places, np.full(len(places), ABSENT), labels[places], odds[places]
    if len(sets := np.flatnonzero(is_set)):
        set_predictions = predictions.select(["labels", "label_odds"]).take(rows[sets])
        among_sets, *by_class = _by_class(set_predictions, unknown[sets], odds[sets], series[sets], earlier)
        entries = tuple(map(np.append, entries, (sets[among_sets], *by_class)))  # type: ignore[assignment]
    places, tracks, labels, odds = entries
    if not len(places):
        return np.empty(0, RUN)

    is_first = changes(series[places], tracks, labels) | after_gap[places]
    starts, runs = np.flatnonzero(is_first), np.zeros(is_first.sum(), RUN)
    firsts, lasts = rows[places[is_first]], rows[places[np.roll(is_first, -1)]]
    times = _numbers(predictions, "time")
    runs["series"] = series[places[is_first]]
    runs["track"] = tracks[is_first]
    runs["label"] = labels[is_first]
    runs["first"] = text_keys(predictions["id"].take(firsts))
    runs["after_gap"] = after_gap[places[is_first]]
    runs["start"] = times[firsts]
    runs["end"] = _ends(times[lasts], _numbers(predictions, "seconds")[lasts])
    runs["samples"] = np.diff(starts, append=len(places))
    runs["jump"] = _numbers(predictions, "jump")[firsts]
    runs["confidence_sum"] = np.add.reduceat(_numbers(predictions, "confidence")[rows[places]], starts)
    runs["odds"] = np.add.reduceat(odds, starts)
    return runs


def _by_class(
    sets: pa.RecordBatch, unknown: Mask, odds: Doubles, series: Keys, earlier: Runs
) -> tuple[Indices, Keys, Keys, Doubles]:
    """Return each row, with its track, label and odds, once for each class that its series has now or in a run."""
    rows = np.asarray(pc.list_parent_indices(sets["labels"]))
    is_known = ~unknown[rows]
    classes = np.append(_keys_of(sets["labels"].flatten())[is_known], np.full(unknown.sum(), UNKNOWN))
    class_odds = np.append(np.asarray(sets["label_odds"].flatten())[is_known], odds[unknown])
    rows = np.append(rows[is_known], np.flatnonzero(unknown))

    # Each pair of a series and a class is a track, which gets an entry for every row of that series.
    earlier = earlier[(earlier["track"] != ABSENT) & np.isin(earlier["series"], series)]
    pairs = np.unique([np.append(series[rows], earlier["series"]), np.append(classes, earlier["track"])], axis=1)
    starts = np.flatnonzero(changes(series))
    series_of_pair = find(series[starts], pairs[0])
    sizes = np.diff(starts, append=len(series))[series_of_pair]
    places = np.arange(sizes.sum()) + np.repeat(starts[series_of_pair] - (np.cumsum(sizes) - sizes), sizes)
    tracks = np.repeat(pairs[1], sizes)
    # A key is a hash, so adding twice the row to it still tells the pair.
    named = find(classes + 2 * rows, tracks + 2 * places)
    is_there = named >= 0
    return (
        places,
        tracks,
        np.where(is_there, tracks, ABSENT),
        np.where(is_there, np.append(class_odds, 0)[named], odds[places]),
    )


def _ends(starts: Doubles, seconds: Doubles) -> Doubles:
    """Return when each sample ends: a window after its `seconds`, and any other when it starts."""
    return np.where(seconds > 0, (starts + seconds).round(6), starts)


def _keys_of(names: pa.Array) -> Keys:
    coded = names.dictionary_encode(null_encoding="encode")
    return np.take(text_keys(coded.dictionary), np.asarray(coded.indices, np.int64))


def _numbers(predictions: pa.RecordBatch, name: str) -> Doubles:
    return np.asarray(predictions[name].to_numpy(zero_copy_only=False), np.float64)
