"""From windows of readings to samples. A window's sample depends on nothing but that window."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from ...schemas import limits
from ...schemas.arrays import Doubles, Floats, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import FULL, PREVIEW_URL, SENSOR_FEATURES, STATISTICS, checked_preview_url
from ...schemas.samples import DEFAULT_TASK, SCHEMA, feature_column
from ...schemas.spelling import name_key
from .resampling import Signals, resampled
from .signals import FullFeatures, Statistics, axis_groups
from .sketch import encode_sketches
from .windows import NO_CODE, Readings, Windows, in_batches

WINDOWS = pa.schema(
    [
        *map(SCHEMA.field, ("id", "task", "features", "source", "time", "uri", "label", "extractor")),
        ("split", pa.string()),
    ]
)
_MOST_WINDOWS = 1e15
"""From time 0. Beyond that, their numbers might not fit an integer."""
_VALUES_AT_ONCE = 2**17


class Describer:
    """The arguments are those of `SensorFeatures`."""

    def __init__(
        self,
        channels: Sequence[str],
        window: float,
        *,
        features: str = FULL,
        use: Sequence[str] | None = None,
        extractor: str | None = None,
        task: str = DEFAULT_TASK,
        preview_url: str | None = PREVIEW_URL,
    ) -> None:
        if not channels or isinstance(channels, str):
            raise LabelsieveError("channels: give a list of at least one name")
        if use is not None and not (use and set(use) <= set(channels)):
            raise LabelsieveError(f"use: give a list of at least one of the channels (got {use!r:.80})")
        self._window = window
        self._order = sorted(range(len(channels)), key=lambda place: channels[place].casefold())
        self.channels = [channels[place] for place in self._order]
        """In the order of the values in `Readings`."""
        self._used = [at for at, name in enumerate(self.channels) if use is None or name in use]
        self._described = [self.channels[at] for at in self._used]
        self._full = checked_features(features) == FULL
        self._features = (FullFeatures if self._full else Statistics)(self._described)
        self.names = self._features.names
        if len(self.names) > limits.FEATURE_WIDTH:
            hint = f"; the features {STATISTICS!r} are fewer" if self._full else ""
            raise LabelsieveError(
                f"{len(channels):,} channels pass the limit of {limits.FEATURE_WIDTH:,} features{hint}"
            )
        self.extractor = self._own_name() if extractor is None else extractor
        self._task = task
        self._preview_url = preview_url and checked_preview_url(preview_url)

    def readings(self, times: Doubles, values: Doubles, codes: Indices | None, left_out: Counter[str]) -> Readings:
        """Those that can be used, from (readings, channels) values in the order that the channels were given."""
        values = values.take(self._order, axis=1)
        usable = np.abs(times) < _MOST_WINDOWS * self._window
        if not (sound := np.abs(values) <= limits.FEATURE_SIZE / 10).all():
            values[~sound] = np.nan
            usable &= sound[:, self._used].any(axis=1)
        left_out["readings without a time or any value"] += int((~usable).sum())
        return Readings(times, values, np.full((len(times), 2), NO_CODE) if codes is None else codes).where(usable)

    def samples(
        self, windows: Iterable[Windows], left_out: Counter[str], names: Iterable[str] = ()
    ) -> Iterator[pa.Table]:
        """In the windows' order. `names` are the labels and splits that the readings' codes number."""
        for batch in in_batches(windows):
            groups = list(resampled(batch, self._window, self._used, left_out, through_readings=self._full))
            if groups:
                yield self._table(batch, groups, pa.array([*names, None], pa.string()))

    def _table(self, windows: Windows, groups: list[Signals], names: pa.Array) -> pa.Table:
        rows = np.concatenate([group.rows for group in groups])
        columns: dict[str, Any] = {
            "id": pa.array(windows.ids).take(rows),
            "task": [self._task] * len(rows),
            "features": feature_column(np.concatenate([part for group in groups for part in self._vectors(group)])),
            "source": pa.array(windows.sources).take(rows),
            "time": windows.starts[rows],
            "uri": [uri for group in groups for uri in self._uris(group.values)],
            "label": names.take(np.concatenate([group.labels for group in groups]) % len(names)),
            "extractor": [self.extractor or None] * len(rows),
            "split": names.take(np.concatenate([group.splits for group in groups]) % len(names)),
        }
        table = pa.table(columns, WINDOWS)
        return table if (np.diff(rows) > 0).all() else table.take(np.argsort(rows))

    def _vectors(self, signals: Signals) -> Iterator[Floats]:
        size = _VALUES_AT_ONCE // signals.values[0].size + 1
        for at in range(0, len(signals.rows), size):
            yield self._features.of(signals.values[at : at + size], signals.missing[at : at + size])

    def _uris(self, signals: Doubles) -> Sequence[str | None]:
        if not self._preview_url:
            return [None] * len(signals)
        sketches = encode_sketches(self._described, self._window, signals)
        return [f"{self._preview_url}/plot/{sketch}.png" for sketch in sketches]

    def _own_name(self) -> str:
        meaning = repr([list(map(name_key, self._described)), axis_groups(self._described)]).encode()
        name = f"sensor-{self._window:.15g}s-{len(self._described)}ch-{xxh3_64_hexdigest(meaning)[:6]}"
        return f"{name}-{FULL}" if self._full else name


def checked_features(features: str) -> str:
    if features not in SENSOR_FEATURES:
        raise LabelsieveError(f"features: choose {' or '.join(SENSOR_FEATURES)} (got {features!r:.80})")
    return features
