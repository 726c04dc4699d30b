"""From sensor readings to samples, as they arrive."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Doubles, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import FULL, PREVIEW_URL
from ...schemas.samples import DEFAULT_TASK
from .recordings import Recordings
from .samples import WINDOWS, Describer
from .windows import NO_CODE, Windows, checked_lengths

_NO_SAMPLES = WINDOWS.empty_table()


class SensorFeatures:
    """Cuts readings into windows of `window` seconds, one every `hop` (by default, end to end), and describes them.

    The samples do not depend on the order of `channels`, or on how the readings are divided among calls.
    `features` is "full", or the smaller set "statistics".
    Each `uri` shows the window's plot while `labelsieve preview` runs at `preview_url`; None leaves it out.
    `use` describes only some channels, and keeps the ids. `extractor` names the features, and "" leaves them unnamed.
    """

    def __init__(
        self,
        channels: Sequence[str],
        window: float,
        hop: float | None = None,
        *,
        features: str = FULL,
        use: Sequence[str] | None = None,
        extractor: str | None = None,
        task: str = DEFAULT_TASK,
        preview_url: str | None = PREVIEW_URL,
    ) -> None:
        self.window, self.hop = checked_lengths(window, hop)
        self._describer = Describer(
            channels, self.window, features=features, use=use, extractor=extractor, task=task, preview_url=preview_url
        )
        self.extractor = self._describer.extractor
        self.left_out: Counter[str] = Counter()
        """Readings and windows that gave no sample, by reason."""
        self._recordings = Recordings(self.window, self.hop, self.left_out)
        self._codes: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        """What each feature is."""
        return self._describer.names

    def add(self, times: Any, values: Any, *, source: str = "sensor", label: Any = None, split: Any = None) -> pa.Table:
        """The samples that these readings complete, ready for `Publisher.publish` or `Sieve.ask`.

        `times` are seconds or datetime64, and `values` is (readings, channels) with NaN where one is missing.
        `label` and `split` are one value for all readings, or one each.
        """
        seconds, matrix = checked_readings(times, values, len(self._describer.channels))
        codes = np.stack([self._encode(label, len(seconds)), self._encode(split, len(seconds))], axis=1)
        readings = self._describer.readings(seconds, matrix, codes, self.left_out)
        return self._samples(self._recordings.add(source, readings))

    def finish(self, source: str | None = None) -> pa.Table:
        """End the recording of one source, or of all, and return its last samples."""
        return self._samples(self._recordings.finish(source))

    def _encode(self, names: Any, count: int) -> Indices:
        if names is None or np.isscalar(names):
            return np.repeat(self._encode([names], 1), count) if names is not None else np.full(count, NO_CODE)
        column = pa.array(names, from_pandas=True).cast(pa.string()).dictionary_encode()
        if len(column) != count:
            raise LabelsieveError(f"there are {len(column)} labels or splits for {count} readings")
        codes = [
            self._codes.setdefault(name, len(self._codes)) if name.strip() else NO_CODE
            for name in column.dictionary.to_pylist()
        ]
        return np.array([*codes, NO_CODE]).take(np.asarray(column.indices.fill_null(-1)))

    def _samples(self, windows: Iterable[Windows]) -> pa.Table:
        tables = list(self._describer.samples(windows, self.left_out, self._codes))
        return pa.concat_tables(tables) if tables else _NO_SAMPLES


def checked_readings(times: Any, values: Any, channels: int) -> tuple[Doubles, Doubles]:
    """Seconds, and (readings, channels) values."""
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
