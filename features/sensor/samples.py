"""From windows of readings to samples. A window's sample depends on nothing but that window."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from ...schemas import limits
from ...schemas.arrays import Floats
from ...schemas.errors import LabelsieveError
from ...schemas.extract_settings import Recipe
from ...schemas.extraction import FULL, PREVIEW_URL, STATISTICS, checked_preview_url
from ...schemas.samples import DEFAULT_TASK, SCHEMA, feature_column
from ...schemas.spelling import name_key
from .resampling import Signals, resampled
from .signals import FullFeatures, Statistics, axis_groups
from .sketch import encode_sketches
from .windows import Windows, in_batches

WINDOWS = pa.schema(
    [
        *map(SCHEMA.field, ("id", "task", "features", "source", "time", "uri", "label", "extractor")),
        ("split", pa.string()),
    ]
)
_VALUES_AT_ONCE = 2**17


class Describer:
    """Gives the windows of one recipe their features. The other arguments are those of `SensorFeatures`."""

    def __init__(
        self,
        recipe: Recipe,
        *,
        extractor: str | None = None,
        task: str = DEFAULT_TASK,
        preview_url: str | None = PREVIEW_URL,
    ) -> None:
        self._recipe = recipe
        self._full = recipe.features == FULL
        self._features = (FullFeatures if self._full else Statistics)(recipe.channels)
        self.names = self._features.names
        if len(self.names) > limits.FEATURE_WIDTH:
            hint = f"; the features {STATISTICS!r} are fewer" if self._full else ""
            raise LabelsieveError(
                f"{len(recipe.channels):,} channels pass the limit of {limits.FEATURE_WIDTH:,} features{hint}"
            )
        self.extractor = extractor_name(recipe) if extractor is None else extractor
        self._task = task
        self._preview_url = preview_url and checked_preview_url(preview_url)

    def samples(self, windows: Iterable[Windows], names: Iterable[str] = ()) -> Iterator[pa.Table]:
        """Yield the windows' samples in order. `names` are the labels and splits that the readings' codes number."""
        for batch in in_batches(windows):
            groups = list(resampled(batch, self._recipe.window, through_readings=self._full))
            yield self._table(batch, groups, list(names))

    def _table(self, windows: Windows, groups: list[Signals], names: list[str]) -> pa.Table:
        """Return the samples of windows in their own order, from their signals in `groups` of equal length."""
        rows = np.concatenate([group.rows for group in groups])
        places = rows.tolist()
        by_code = [*names, None]  # NO_CODE is -1, and so finds the None.
        labels = np.concatenate([group.labels for group in groups])
        columns: dict[str, Any] = {
            "id": [windows.ids[place] for place in places],
            "task": [self._task] * len(rows),
            "features": feature_column(np.concatenate(list(self._vectors(groups)))),
            "source": [windows.sources[place] for place in places],
            "time": windows.starts[rows],
            "uri": self._uris(groups),
            "label": [by_code[code] for code in labels.tolist()],
            "extractor": [self.extractor or None] * len(rows),
            "split": [by_code[code] for code in windows.splits[rows].tolist()],
        }
        table = pa.table(columns, WINDOWS)
        return table if places == sorted(places) else table.take(np.argsort(rows))

    def _vectors(self, groups: list[Signals]) -> Iterator[Floats]:
        """Yield the (windows, features) vectors of the groups, a bounded part at a time."""
        for signals in groups:
            size = _VALUES_AT_ONCE // signals.values[0].size + 1
            for at in range(0, len(signals.rows), size):
                yield self._features.of(signals.values[at : at + size], signals.missing[at : at + size])

    def _uris(self, groups: list[Signals]) -> Sequence[str | None]:
        """Return the address of each window's plot, or None for each if there are no previews."""
        if not self._preview_url:
            return [None] * sum(len(signals.rows) for signals in groups)
        channels, seconds = self._recipe.channels, self._recipe.window
        sketches = [sketch for signals in groups for sketch in encode_sketches(channels, seconds, signals.values)]
        return [f"{self._preview_url}/plot/{sketch}.png" for sketch in sketches]


def extractor_name(recipe: Recipe) -> str:
    """Return the name of a recipe's features. Ledgers store it: never change it."""
    name = f"sensor-{recipe.window:.15g}s-{channels_name(recipe.channels)}"
    return name if recipe.features == STATISTICS else f"{name}-{recipe.features}"


def channels_name(channels: Sequence[str]) -> str:
    """Return the part of an extractor's name that stands for its channels, which are in the order of a recipe."""
    meaning = repr([list(map(name_key, channels)), axis_groups(channels)]).encode()
    return f"{len(channels)}ch-{xxh3_64_hexdigest(meaning)[:6]}"
