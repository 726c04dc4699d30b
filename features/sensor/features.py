"""The public `SensorFeatures`: from sensor readings to samples in Python, as they arrive."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...datasets.readings.clocks import ClockRun, LiveClock
from ...schemas.arrays import Doubles, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.extract_settings import checked_sensor_settings
from ...schemas.extraction import FIRST_DATE, FULL, HOLD_SECONDS, PREVIEW_URL
from ...schemas.reading_counts import NO_VALUE, TOO_LARGE, ReadingCounts
from ...schemas.samples import DEFAULT_TASK
from .cutter import Cutter
from .open_windows import MOST_VALUES
from .recording import Recording
from .samples import WINDOWS, Describer
from .windows import NO_CODE

_NO_SAMPLES = WINDOWS.empty_table()


class SensorFeatures:
    """Cuts sensor readings into windows as they arrive, and makes a sample of each.

    Give readings to `add`, and call `finish` when they end. The samples do not depend on the order of `channels`, or on
    how the readings are divided among calls. Files and the job give the same ids and features.

    Args:
        channels: The name of each column of the values that `add` takes.
        window: A window's length, in seconds.
        hop: Seconds from one window's start to the next. By default `window`, so that they lie end to end.
        features: "full", or the smaller set "statistics".
        lateness: Seconds that a window which lacks readings waits for them, by its source's own time.
        on_change: Whether a channel holds its value until its next reading.
        hold: With `on_change`, the most seconds that it does.
        use: The channels to describe, if not all. The samples' ids stay the same.
        extractor: A name for the features, in place of the one that the recipe gives. "" leaves them unnamed.
        task: The samples' task.
        preview_url: Where `labelsieve preview` runs, so that each `uri` shows its window's plot. None gives no `uri`.

    Attributes:
        window, hop: In seconds.
        extractor: The name that the samples carry for their features.
        counts: What has become of the readings of all sources.
    """

    def __init__(
        self,
        channels: Sequence[str],
        window: float,
        hop: float | None = None,
        *,
        features: str = FULL,
        lateness: float = 0,
        on_change: bool = False,
        hold: float = HOLD_SECONDS,
        use: Sequence[str] | None = None,
        extractor: str | None = None,
        task: str = DEFAULT_TASK,
        preview_url: str | None = PREVIEW_URL,
    ) -> None:
        _check_channels(channels, use)
        settings = checked_sensor_settings(
            window=window, hop=hop, features=features, lateness=lateness, on_change=on_change, hold=hold
        )
        recipe = settings.recipe([name for name in channels if use is None or name in use])
        self.window, self.hop, self._lateness = recipe.window, recipe.hop, settings.lateness
        self._cutter = Cutter(recipe)
        self._describer = Describer(recipe, extractor=extractor, task=task, preview_url=preview_url)
        self.extractor = self._describer.extractor
        self.counts = ReadingCounts()
        self._columns = [list(channels).index(name) for name in recipe.channels]
        self._channels = tuple(channels)
        self._clocks: dict[str, LiveClock] = {}
        self._recordings: dict[str, dict[ClockRun | None, Recording]] = {}
        """By source, and then by the run of its clock. Dated readings need none."""
        self._codes: dict[str, int] = {}
        """The number that stands for each label and split."""

    @property
    def names(self) -> list[str]:
        """The name of each feature, in the order of a sample's `features`."""
        return self._describer.names

    @property
    def left_out(self) -> Counter[str]:
        """How many readings are in no sample, by reason."""
        return self.counts.left_out_in_words()

    def add(self, times: Any, values: Any, *, source: str = "sensor", label: Any = None, split: Any = None) -> pa.Table:
        """Add readings of one source, and return the samples of the windows that they complete.

        Args:
            times: (readings,) seconds or datetime64. Seconds since 1970 count as dates.
            values: (readings, channels) numbers, with NaN where one is missing.
            source: The device that they are from. Each source has its own windows.
            label: One class for all readings, or one each. A window takes the label of over half its readings.
            split: One name such as "test" for all readings, or one each. A window that spans two is left out.

        Returns:
            A table with a row for each window, perhaps none, ready for `Publisher.publish` or `Sieve.ask`. Its columns
            are `id`, `task`, `features`, `source`, `time` (the window's start, in seconds), `uri`, `label`,
            `extractor` and `split`.
        """
        seconds, matrix = checked_readings(times, values, len(self._channels))
        codes = None
        if label is not None or split is not None:
            codes = np.stack([self._encode(label, len(seconds)), self._encode(split, len(seconds))], axis=1)
        is_timed = np.isfinite(seconds)
        if not is_timed.all():
            untimed = int((~is_timed).sum())
            self.counts.received += untimed
            self.counts.note(NO_VALUE, untimed)
            seconds, matrix = seconds[is_timed], matrix[is_timed]
            codes = None if codes is None else codes[is_timed]
        if not len(seconds):
            return _NO_SAMPLES
        if seconds.max() >= FIRST_DATE:
            return self._samples(self._add_to(source, None, seconds, matrix, codes))
        return self._samples(self._add_undated(source, seconds, matrix, codes))

    def finish(self, source: str | None = None) -> pa.Table:
        """End the recording of one source, or of all, and return its last samples in a table as `add` does."""
        sources = list(self._recordings) if source is None else [source]
        ended = [recording for name in sources for recording in self._recordings.pop(name, {}).values()]
        for name in sources:
            self._clocks.pop(name, None)
        for recording in ended:
            recording.has_ended = True
        return self._samples(ended)

    def _add_undated(self, source: str, seconds: Doubles, matrix: Doubles, codes: Indices | None) -> list[Recording]:
        """Add readings whose clock may start again, and return the recordings that are worth a cut."""
        if source not in self._clocks:
            self._clocks[source] = LiveClock(self.window + self._lateness)
        clock = self._clocks[source]
        due = []
        for run, rows in clock.split(self._channels, seconds, matrix):
            due += self._add_to(source, run, seconds[rows], matrix[rows], None if codes is None else codes[rows])
        recordings = self._recordings[source]
        ended = [recordings.pop(run) for run in list(recordings) if run and run not in clock.runs]
        for recording in ended:
            recording.has_ended = True
        return ended + [recording for recording in due if not recording.has_ended]

    def _add_to(
        self, source: str, run: ClockRun | None, seconds: Doubles, matrix: Doubles, codes: Indices | None
    ) -> list[Recording]:
        """Add readings to one recording, and return it if it is worth a cut."""
        recordings = self._recordings.setdefault(source, {})
        if run not in recordings:
            recordings[run] = Recording(source, run.first if run else None, self.counts)
        recording = recordings[run]
        recording.add(self._cutter.recipe.channels, seconds, matrix.take(self._columns, axis=1), codes=codes)
        is_due = recording.has_waited(recording.head, self._lateness) or recording.may_complete_window(self.window)
        return [recording] if is_due else []

    def _encode(self, names: Any, count: int) -> Indices:
        """Return the code of each of `count` readings, from no label or split, one for all, or one each."""
        if names is None:
            return np.full(count, NO_CODE)
        if np.isscalar(names):
            return np.repeat(self._encode([names], 1), count)
        column = pa.array(names, from_pandas=True).cast(pa.string()).dictionary_encode()
        if len(column) != count:
            raise LabelsieveError(f"there are {len(column)} labels or splits for {count} readings")
        codes = [
            self._codes.setdefault(name, len(self._codes)) if name.strip() else NO_CODE
            for name in column.dictionary.to_pylist()
        ]
        return np.array([*codes, NO_CODE]).take(np.asarray(column.indices.fill_null(-1)))

    def _samples(self, recordings: list[Recording]) -> pa.Table:
        """Cut the recordings, and return the samples of the windows that close."""
        if not recordings:
            return _NO_SAMPLES
        refused_before = self.counts.outcomes.get(TOO_LARGE, 0)
        tables = list(self._describer.samples(self._cutter.cut(recordings, lateness=self._lateness), self._codes))
        refuse_large_windows(self.counts, refused_before)
        return pa.concat_tables(tables) if tables else _NO_SAMPLES


def _check_channels(channels: Sequence[str], use: Sequence[str] | None) -> None:
    if not channels or isinstance(channels, str) or len(set(channels)) < len(channels):
        raise LabelsieveError("channels: give a list of at least one name, with no name twice")
    if use is not None and not (use and set(use) <= set(channels)):
        raise LabelsieveError(f"use: give a list of at least one of the channels (got {use!r:.80})")


def refuse_large_windows(counts: ReadingCounts, refused_before: int = 0) -> None:
    """Raise an error if more readings than were `refused_before` have been in windows that are too large."""
    if counts.outcomes.get(TOO_LARGE, 0) > refused_before:
        raise LabelsieveError(f"a window may hold {MOST_VALUES:,} values; shorten it, or check the unit of time")


def checked_readings(times: Any, values: Any, channels: int) -> tuple[Doubles, Doubles]:
    """Return (readings,) seconds and (readings, channels) values. One reading, or one channel, may be given flat."""
    seconds, matrix = _seconds(times), np.asarray(values, np.float64)
    shape = len(seconds), channels
    if matrix.shape != shape and not (matrix.ndim < 2 and 1 in shape and matrix.size == math.prod(shape)):
        raise LabelsieveError(f"values must be (readings, channels), here {shape}, not {matrix.shape}")
    return seconds, matrix.reshape(shape)


def _seconds(times: Any) -> Doubles:
    array = np.atleast_1d(times)
    if array.dtype.kind == "M":
        # Whole seconds first, as a file's times are read: nanoseconds since 1970 have more digits than a float.
        whole = array.astype("datetime64[s]")
        second = np.timedelta64(1, "s")
        return np.asarray((whole - np.datetime64(0, "s")) / second + (array - whole) / second, np.float64)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise LabelsieveError(f"times must be seconds or datetime64, one for each reading (got {array.dtype})")
    return array.astype(np.float64)
