"""From files of readings to a dataset folder of windows."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ...datasets.columns import Columns
from ...datasets.output.dataset import check_replaceable, write_dataset
from ...datasets.readings.reader import ReadingFiles
from ...datasets.readings.spool import Spool
from ...datasets.storage.paths import is_local
from ...schemas.errors import LabelsieveError
from ...schemas.extract_settings import Recipe, checked_sensor_settings
from ...schemas.extraction import FULL, HOLD_SECONDS, PREVIEW_URL, checked_preview_url, window_for
from ...schemas.reading_counts import ReadingCounts
from ...schemas.samples import DEFAULT_TASK
from .channel_names import as_in_recipe
from .cutter import Cutter
from .features import refuse_large_windows
from .recording import Recording
from .samples import Describer
from .windows import Windows

_NUMBERS_AT_ONCE = 2**18


@dataclass
class SensorSummary:
    """What went into a dataset of windows. `width` is the number of features."""

    channels: list[str]
    readings: int
    width: int
    extractor: str
    windows: int = 0
    labelled: int = 0
    sources: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    lone_step: float | None = None
    """The seconds between readings that were alone in their windows, if any were."""


def make_sensor_dataset(
    files: Sequence[Path],
    folder: Path,
    window: float,
    hop: float | None = None,
    *,
    columns: Columns | None = None,
    channels: Sequence[str] = (),
    features: str = FULL,
    on_change: bool = False,
    hold: float = HOLD_SECONDS,
    task: str = DEFAULT_TASK,
    name: str | None = None,
    preview_url: str | None = PREVIEW_URL,
    show: Callable[[str], None] = lambda _: None,
) -> SensorSummary:
    """Write the windows of the files' readings to a dataset folder. `name` replaces the extractor's own.

    With `channels`, the windows have just those, whichever the files have. Without `preview_url` they have no plots.
    """
    columns = columns or Columns()
    settings = checked_sensor_settings(window=window, hop=hop, features=features, on_change=on_change, hold=hold)
    if preview_url is not None:
        checked_preview_url(preview_url)
    files = list({path.resolve(): path for path in files}.values())
    check_replaceable(folder)
    for path in files:
        path.stat()  # Fails early if the file is missing.
    with _spool_beside(folder, window) as spool:
        reader = ReadingFiles(spool, columns, channels)
        for _ in reader.read(files):
            show(f"Read {reader.readings:,} readings")
        if not reader.readings:
            raise LabelsieveError(f"{files[0]}: there is no reading with a time in it")
        file_channels = reader.used(files[0])
        spelt = as_in_recipe(file_channels, channels, files[0])
        used_channels = list(channels or file_channels)
        recipe = settings.recipe(used_channels)
        describer = Describer(recipe, extractor=name, task=task, preview_url=preview_url)
        summary = SensorSummary(used_channels, reader.readings, len(describer.names), describer.extractor)
        about = {"kind": "sensor", **recipe.model_dump(exclude_defaults=True), "channels": summary.channels}
        column_of_channel = dict(zip(spelt, file_channels, strict=True))
        tables = _Extraction(recipe, reader, column_of_channel, describer, summary).tables(show)
        write_dataset(folder, tables, about | {"names": describer.names, "extractor": describer.extractor})
    return summary


@contextmanager
def _spool_beside(folder: Path, window: float) -> Iterator[Spool]:
    """Yield a temporary file in which to sort readings, within the dataset's folder if that is local.

    The system's folder for temporary files is often held in memory.
    """
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".sorting-", dir=folder if is_local(folder) else None) as scratch,
        closing(Spool(Path(scratch) / "readings", window)) as spool,
    ):
        yield spool


class _Extraction:
    """Cuts and describes the readings that have been read, and fills in the summary as it goes."""

    def __init__(
        self,
        recipe: Recipe,
        reader: ReadingFiles,
        columns: dict[str, str],
        describer: Describer,
        summary: SensorSummary,
    ) -> None:
        """`columns` has the files' name for each channel that they hold."""
        self._columns = columns
        self._recipe = recipe
        self._reader = reader
        self._describer = describer
        self._summary = summary
        self._counts = ReadingCounts()
        self._step = self._longest = 0.0

    def tables(self, show: Callable[[str], None]) -> Iterator[pa.Table]:
        """Yield the samples a table at a time. Raise an error if there is none."""
        summary = self._summary
        unused = [name for name in ("label", "split") if name not in self._reader.fields]
        for table in self._describer.samples(self._windows(), self._reader.codes):
            summary.windows += len(table)
            summary.labelled += len(table) - table["label"].null_count
            summary.sources.update(table["source"].unique().to_pylist())
            show(f"Made {summary.windows:,} windows ({self._counts.received / self._reader.readings:.0%})")
            yield table.drop_columns(unused)
        summary.left_out = self._counts.left_out_in_words() + self._reader.faults
        summary.lone_step = self._counts.lone_step
        if not summary.windows:
            raise LabelsieveError(self._why_none())

    def _windows(self) -> Iterator[Windows]:
        """Yield all windows. Short recordings are cut many at a time, and long ones a block at a time."""
        cutter = Cutter(self._recipe)
        channels = tuple(name for name in self._recipe.channels if name in self._columns)
        blocks = self._reader.blocks([self._columns[name] for name in channels])
        uncut: list[Recording] = []
        uncut_size, start = 0, 0.0
        for source, first, is_first, (times, values, codes) in blocks:
            if is_first:
                if uncut:
                    uncut[-1].has_ended = True
                uncut.append(Recording(source, first, self._counts))
                start = times[0]
            size_before = uncut[-1].held.size
            uncut[-1].add(channels, times, values, codes=codes)
            self._step = (times[-1] - times[0]) / max(len(times) - 1, 1) or self._step
            self._longest = max(self._longest, times[-1] - start)
            uncut_size += uncut[-1].held.size - size_before
            if uncut_size > _NUMBERS_AT_ONCE:
                yield from cutter.cut(uncut)
                refuse_large_windows(self._counts)
                uncut, uncut_size = uncut[-1:], 0
        uncut[-1].has_ended = True
        yield from cutter.cut(uncut)
        refuse_large_windows(self._counts)

    def _why_none(self) -> str:
        """Return the error for readings that gave no window, with the flags that might help."""
        reasons = "".join(f"; left out {count:,} {what}" for what, count in self._summary.left_out.items())
        longer = f", and otherwise --window {window_for(self._step):g}" if 2 * self._step > self._recipe.window else ""
        return (
            f"no window of {self._recipe.window:g} s could be filled: readings are about {self._step:.3g} s apart and "
            f"the longest recording lasts {self._longest:.3g} s{reasons}; if times are not in seconds, give "
            f"--time-unit{longer}"
        )
