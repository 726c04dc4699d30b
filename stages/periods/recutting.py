"""Cuts the labelled readings anew once a stream's recipe has changed, so that its labels outlive the change."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...features.sensor.cutter import Cutter
from ...features.sensor.merging import columns_of
from ...features.sensor.recording import Recording
from ...features.sensor.recording_tags import first_in_recipe, recording_tags
from ...features.sensor.samples import Describer
from ...learning.data.rows import Rows
from ...schemas.extract_settings import Recipe
from ...schemas.extraction import window_seconds
from ...schemas.reading_counts import ReadingCounts
from ...schemas.sample_input import to_samples
from ...schemas.samples import Samples
from ..label_update import label_covered
from ..unscored import unscored_candidates
from ..work import StreamWork
from .chunks import KeptReadings, ReadingsPart
from .covers import free_time
from .kept import count_without_readings, readings_margin, series_in, with_context

_log = logging.getLogger(__name__)
_BYTES_AT_ONCE = 2**26


def cut_anew(work: StreamWork, recipe: Recipe) -> None:
    """Give the labelled periods windows of this recipe, and have them fitted at once."""
    # A log may come before the first window, and then there was no earlier recipe.
    if not (work.stats.periods.covers_time and any(window_seconds(task.extractor) for task in work.widths)):
        return
    describer, with_readings, with_channels = Describer(recipe), set[str](), set[str]()
    for source, parts in _labelled_readings(work):
        with_readings.add(source)
        if any(columns_of(recipe.channels, names) for names in {part.series.channels for part in parts}):
            with_channels.add(source)
        for table in describer.samples(Cutter(recipe).cut(_recordings(work, source, parts, recipe))):
            samples = work.journal.rules().without_erased(to_samples(table)[0])
            if len(samples):
                _label(work, source, samples)
    work.stats.periods = work.stats.periods.lacking_channels(sorted(with_readings - with_channels))
    missing = count_without_readings(work)
    work.fit_soon()
    if missing:
        # The readings may be on their way, as after a restore.
        message = "%r: %d labelled periods have no readings yet; if `status` still counts them, publish those again"
        _log.warning(message, work.name, missing)


def _labelled_readings(work: StreamWork) -> Iterator[tuple[str, list[ReadingsPart]]]:
    """Yield each source with its labelled readings, in several turns if they are many."""
    parts: list[ReadingsPart] = []
    size = 0
    for source, chunk in work.chunks.all_labelled(KeptReadings):
        if parts and (source != parts[0].series.source or size > _BYTES_AT_ONCE):
            yield parts[0].series.source, parts
            parts, size = [], 0
        parts += chunk.parts()
        size += chunk.nbytes
    if parts:
        yield parts[0].series.source, parts


def _recordings(work: StreamWork, source: str, parts: list[ReadingsPart], recipe: Recipe) -> list[Recording]:
    """Return the readings as ended recordings, whose windows get the ids that Extract would give them."""
    recordings: dict[tuple[float, ...] | None, Recording] = {}
    is_named = bool(work.settings.sensor and work.settings.sensor.channels)
    for (_, first, channels), times, values in parts:
        if first not in recordings:
            in_ids = first if is_named or first is None else first_in_recipe(first, channels, recipe)
            recordings[first] = Recording(source, in_ids, ReadingCounts(), has_ended=True)
            if first:
                work.chunks.note_recordings(recording_tags(first, channels, recipe, work.stats.sensor.grids))
        recordings[first].add(channels, times, values)
    return list(recordings.values())


def _label(work: StreamWork, source: str, samples: Samples) -> None:
    """Store those of a source's new windows that touch labelled time, with the labels of the periods over them."""
    rows = Rows.of(samples)
    [(task, features)] = rows.features.items()
    work.count_widths({task: {features.shape[1]: len(rows)}})
    fields = {"source": samples["source"], "uri": samples["uri"], "text": pa.nulls(len(rows), pa.string())}
    made = unscored_candidates(rows, fields, _seen_at(work, source, rows))
    for series in series_in(work, [made]):
        touches = free_time(work.labels, work.chunks, series.rows, series.fields["source"]).touches
        if touches.any():
            label_covered(work, with_context(work, series).take(np.flatnonzero(touches)))


def _seen_at(work: StreamWork, source: str, rows: Rows) -> np.ndarray:
    """Return each window's age: that of the next labelled sample. It tells what a drift has made stale."""
    margin = readings_margin(work)
    near = work.labels.between(source, float(rows.times.min()) - margin, float(rows.times.max()) + margin)
    if not near:
        return np.full(len(rows), work.stats.intake.samples)
    times, seen_at = np.array(sorted((sample.time, sample.seen_at) for sample in near)).T
    return np.asarray(seen_at[np.searchsorted(times, rows.times).clip(max=len(times) - 1)], np.int64)
