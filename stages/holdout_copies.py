"""Finds the samples that are held out in all but their ids. Buying or learning them would flatter the model."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..learning.data.rows import Rows
from ..schemas.arrays import Doubles, Indices, Keys, Mask
from ..schemas.extraction import FIRST_DATE
from ..schemas.identity import text_key
from .periods.covers import lengths_of, merged, recordings_of
from .ports import HeldOutSample
from .work import StreamWork

_ROUNDING = 1e-5
_MOST_COPIES = 4


def holdout_copies(work: StreamWork, rows: Rows, contents: Keys) -> Mask:
    """Return the rows that have the features of a held-out sample, or share time with one in the same recording."""
    if not (work.stats.review.holdout_samples and (held_out := work.labels.held_out_samples())):
        return np.zeros(len(rows), bool)
    return np.isin(contents, _telling_contents(held_out)) | _in_held_out_time(work, rows, held_out)


def _telling_contents(held_out: Sequence[HeldOutSample]) -> list[int]:
    """Return the contents that another sample would not have by chance.

    A vector that recurs often, as an idle machine's does, must be learnt. Where most recur, as in a table of a few
    categories, equal rows are all there is, unless they hold measurements: then the set was added more than once.
    """
    counts = Counter(sample.content for sample in held_out)
    are_distinct = 2 * list(counts.values()).count(1) >= len(counts)
    return [
        sample.content
        for sample in held_out
        if counts[sample.content] <= _MOST_COPIES and (are_distinct or sample.is_measured)
    ]


def _in_held_out_time(work: StreamWork, rows: Rows, held_out: Sequence[HeldOutSample]) -> Mask:
    """Return which rows overlap a held-out sample of the same source and recording."""
    overlaps, ends = np.zeros(len(rows), bool), rows.times + lengths_of(rows)
    ranges: defaultdict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
    recordings = recordings_of(work.chunks, [(sample.sample_id, sample.end_time) for sample in held_out])
    for each, recording in zip(held_out, recordings, strict=True):
        # Two files whose clocks both start at zero may give a source the same name, and be different recordings.
        if each.source is not None and each.time is not None and (recording or each.time >= FIRST_DATE):
            ranges[text_key(each.source), recording].append((each.time, each.end_time or each.time + 3 * _ROUNDING))
    for (source, recording), held_out_times in ranges.items():
        places = np.flatnonzero(rows.sources == source)
        starts, stops = np.array(merged(held_out_times)).T
        before = np.searchsorted(starts, ends[places] - _ROUNDING) - 1
        places = places[(before >= 0) & (stops[before] > rows.times[places] + _ROUNDING)]
        overlaps[_of_recording(work, rows.ids, ends, places, recording) if recording else places] = True
    return overlaps


def _of_recording(work: StreamWork, ids: pa.Array, ends: Doubles, places: Indices, recording: str) -> Indices:
    """Return those of the rows at `places` that are windows of this recording."""
    windows = list(zip(ids.take(places).to_pylist(), ends[places].tolist(), strict=True))
    return places.compress([name == recording for name in recordings_of(work.chunks, windows)])
