"""What a request carries of its stretch, so that a vendor can draw it with no other server."""

from contextlib import suppress

import numpy as np

from ...features.previews.addresses import PLOT
from ...features.previews.outlines import frame_strip, sensor_outline, thinned
from ...features.sensor.grid import recording_name
from ...features.sensor.sketch import Sketch
from ...labeling.history import Sample
from ...labeling.requests import Request
from ...schemas.extract_settings import Recipe
from ...schemas.records import Stretch
from ..work import StreamWork
from .covers import recordings_of
from .kept import kept_readings, kept_samples


def shown_stretch(work: StreamWork, request: Request, sample: Sample) -> Stretch | None:
    """Return what is kept of the request's stretch, or None if it has none or there is nothing to see."""
    start, end = request.shown_from, request.shown_to
    if start is None or end is None or sample.source is None or sample.time is None:
        return None
    window = sample.time, sample.time + sample.seconds
    if sample.seconds and (recipe := work.stats.sensor.recipe):
        outline = _outline_of_readings(work, recipe, sample.source, sample, (start, end), window)
        if outline is not None:
            return outline
    pictures = _pictures(work, sample.source, sample, start, end)
    if sample.seconds:
        return _outline_of_sketches(pictures, (start, end), window)
    return frame_strip(pictures, sample.time)


def _outline_of_readings(
    work: StreamWork,
    recipe: Recipe,
    source: str,
    sample: Sample,
    shown: tuple[float, float],
    window: tuple[float, float],
) -> Stretch | None:
    """Return the outline of the readings in the `shown` time, or None if none are kept up to the window's end."""
    [recording] = recordings_of(work.chunks, [(sample.sample_id, sample.end_time)])
    # A value that is logged only when it changes may have been read long before.
    earliest = shown[0] - recipe.hold
    chunks = kept_readings(work, source, earliest, shown[1])
    parts = (part for chunk in chunks for part in chunk.parts() if recording_name(part.series.first) == recording)
    every = ((part.series.channels, part.times, part.values) for part in parts)
    readings = list(every) if recipe.hold else [thinned(each, shown, window) for each in every]
    if any((times >= earliest).any() and times.min() < window[1] for _, times, _ in readings):
        return sensor_outline(recipe.channels, readings, shown, window, is_held=bool(recipe.hold))
    return None


def _pictures(work: StreamWork, source: str, sample: Sample, start: float, end: float) -> dict[float, str]:
    """Return the `uri` of each sample in the stretch, by time."""
    pictures = {sample.time: sample.uri}
    for series in kept_samples(work, source, start, end):
        if sample.key in series.rows.keys:
            pictures |= zip(series.rows.times.tolist(), series.fields["uri"].to_pylist(), strict=True)
    return {
        time: uri
        for time, uri in pictures.items()
        if uri and time is not None and time + sample.seconds <= end + 1e-6 and time < end
    }


def _outline_of_sketches(
    plots: dict[float, str], shown: tuple[float, float], window: tuple[float, float]
) -> Stretch | None:
    """Stand in for readings that are no longer kept, or never were, with the outlines in the windows' addresses."""
    readings = []
    for time, uri in plots.items():
        if match := PLOT.search(uri):
            with suppress(ValueError):
                sketch = Sketch.decode(match[1])
                times = time + np.linspace(0, sketch.seconds, sketch.signal.shape[1], endpoint=False)
                readings.append((tuple(sketch.channels), times, sketch.signal.T))
    return sensor_outline(readings[0][0], readings, shown, window, with_spectra=False) if readings else None
