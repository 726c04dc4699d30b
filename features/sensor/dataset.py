"""From files of readings to a dataset folder of windows."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ...datasets.columns import Columns
from ...datasets.dataset import check_replaceable, write_dataset
from ...datasets.paths import is_local
from ...datasets.readings import ReadingFiles
from ...datasets.spool import Spool
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import FULL, PREVIEW_URL, checked_preview_url
from ...schemas.samples import DEFAULT_TASK
from .recordings import Recordings
from .samples import Describer, checked_features
from .windows import Windows, checked_lengths


@dataclass
class SensorSummary:
    channels: list[str]
    readings: int
    width: int
    windows: int = 0
    labelled: int = 0
    sources: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)


def make_sensor_dataset(
    files: Sequence[Path],
    folder: Path,
    window: float,
    hop: float | None = None,
    *,
    columns: Columns | None = None,
    features: str = FULL,
    task: str = DEFAULT_TASK,
    name: str | None = None,
    preview_url: str = PREVIEW_URL,
    show: Callable[[str], None] = lambda _: None,
) -> SensorSummary:
    """`name` replaces the extractor's own."""
    columns = columns or Columns()
    window, hop = checked_lengths(window, hop)
    checked_features(features)
    checked_preview_url(preview_url)
    files = list({path.resolve(): path for path in files}.values())
    check_replaceable(folder)
    for path in files:
        path.stat()
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)
    # The system's folder for temporary files is often held in memory.
    with (
        tempfile.TemporaryDirectory(prefix=".sorting-", dir=folder if is_local(folder) else None) as scratch,
        closing(Spool(Path(scratch) / "readings", window)) as spool,
    ):
        read = ReadingFiles(spool, columns)
        for _ in read.read(files):
            show(f"Read {read.readings:,} readings")
        if not read.readings:
            raise LabelsieveError(f"{files[0]}: there is no reading with a time in it")
        use = columns.features_in(read.channels, files[0]) or read.channels
        describer = Describer(
            read.channels, window, features=features, use=use, extractor=name, task=task, preview_url=preview_url
        )
        summary = SensorSummary(use, read.readings, len(describer.names))
        about = {"kind": "sensor", "window": window, "hop": hop, "channels": use, "features": features}
        tables = _Extraction(window, hop, read, describer, summary).tables(spool, show)
        write_dataset(folder, tables, about | {"names": describer.names, "extractor": describer.extractor})
    return summary


class _Extraction:
    def __init__(
        self, window: float, hop: float, read: ReadingFiles, describer: Describer, summary: SensorSummary
    ) -> None:
        self._window, self._hop = window, hop
        self._read = read
        self._describer = describer
        self._summary = summary
        self._step = self._longest = 0.0

    def tables(self, spool: Spool, show: Callable[[str], None]) -> Iterator[pa.Table]:
        summary = self._summary
        unused = [name for name in ("label", "split") if name not in self._read.fields]
        for table in self._describer.samples(self._windows(spool, show), summary.left_out, self._read.codes):
            summary.windows += len(table)
            summary.labelled += len(table) - table["label"].null_count
            summary.sources.update(table["source"].unique().to_pylist())
            yield table.drop_columns(unused)
        summary.left_out += self._read.faults
        if not summary.windows:
            raise LabelsieveError(self._why_none())

    def _windows(self, spool: Spool, show: Callable[[str], None]) -> Iterator[Windows]:
        left_out, in_id, done = self._summary.left_out, set(self._read.in_id), 0
        places = [place for place, name in enumerate(self._describer.channels) if name in in_id]
        recordings = Recordings(self._window, self._hop, left_out, in_id=places)
        for source, blocks in spool.recordings():
            first, cut = None, 0
            for times, values, codes in blocks:
                for part in recordings.add(source, self._describer.readings(times, values, codes, left_out)):
                    cut += len(part)
                    yield part
                first = times[0] if first is None else first
                self._step = (times[-1] - times[0]) / max(len(times) - 1, 1) or self._step
                self._longest = max(self._longest, times[-1] - first)
                done += len(times)
                show(f"Made {self._summary.windows:,} windows ({done / self._read.readings:.0%})")
            last = list(recordings.finish())
            left_out["recordings that fill no window"] += not (cut or last)
            yield from last

    def _why_none(self) -> str:
        reasons = "".join(f"; left out {count:,} {what}" for what, count in self._summary.left_out.items())
        return (
            f"no window of {self._window:g} s could be filled: readings are about {self._step:.3g} s apart and "
            f"the longest recording lasts {self._longest:.3g} s{reasons}; if times are not in seconds, give --time-unit"
        )
