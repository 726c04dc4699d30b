"""When each source of a stream has samples, as far as their topic and the ledger still show."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..labeling.history import Sample
from ..labeling.periods import INSTANT
from ..messaging.topics.interface import Topics
from ..schemas.arrays import Doubles
from ..schemas.codecs.samples import decode_samples
from ..schemas.extraction import window_seconds
from ..schemas.identity import text_keys
from ..schemas.records import Topic
from ..stages.extract.sources import Source
from ..stages.periods.windows import longest_sample
from ..stages.work import StreamWork
from .answer_files import Period

_SCHEMA = pa.schema(
    dict.fromkeys(("id", "task", "source", "uri", "text"), pa.string()) | dict.fromkeys(("time", "end"), pa.float64())
)


class SampleTimes:
    """The samples on a stream's topic that have a source and a time. One without a length has `end` = `time`."""

    def __init__(self, samples: pa.Table) -> None:
        samples = samples.sort_by([("source", "ascending"), ("time", "ascending")]).combine_chunks()
        self._by_source: dict[str, pa.Table] = {}
        self._covered: dict[str, tuple[Doubles, Doubles]] = {}
        """By source, the samples' rising times, and the latest end among the samples up to each."""
        first = 0
        for tally in pc.value_counts(samples["source"]).to_pylist():
            source, count = tally["values"], tally["counts"]
            rows = self._by_source[source] = samples.slice(first, count)
            self._cover(source, np.asarray(rows["time"]), np.asarray(rows["end"]))
            first += count

    @property
    def sources(self) -> list[str]:
        return sorted(self._covered)

    def span_of(self, source: str) -> tuple[float, float]:
        """Return where the source's first sample begins, and where its last one ends."""
        times, ends = self._covered[source]
        return float(times[0]), float(ends[-1])

    def tasks_of(self, source: str) -> set[str]:
        return set(self._by_source[source]["task"].unique().to_pylist()) if source in self._by_source else set()

    def any_between(self, source: str, start: float, end: float) -> bool:
        """Return whether any sample reaches into this period."""
        if source not in self._covered:
            return False
        times, ends = self._covered[source]
        earlier = np.searchsorted(times, max(end, start + INSTANT))
        return bool(earlier and ends[earlier - 1] > start)

    def add(self, stored: Iterable[Sample]) -> None:
        """Note the times of samples that their topic may no longer hold."""
        by_source = defaultdict(list)
        for sample in stored:
            if sample.source is not None and sample.time is not None:
                by_source[sample.source].append((sample.time, sample.time + sample.seconds))
        for source, times in by_source.items():
            self._cover(source, *np.array(times).T)

    def only_on_topic(self, work: StreamWork, source: str, start: float, end: float) -> list[Sample]:
        """Return those near this period that the job has taken in, and for which the ledger has no label or request."""
        if (samples := self._by_source.get(source)) is None:
            return []
        first, stop = np.searchsorted(np.asarray(samples["time"]), [start - longest_sample(work), end])
        near = samples[first:stop]
        if not len(near):
            return []
        keys = text_keys(near["id"].combine_chunks())
        is_taken = work.shards.have_seen(keys) & ~work.labels.among(keys) & ~work.journal.rules().is_erased(keys)
        return [
            Sample(
                key,
                row["id"],
                row["task"],
                work.stats.intake.samples,
                source,
                row["time"],
                row["uri"],
                row["text"],
                end_time=row["end"] if row["end"] > row["time"] else None,
            )
            for key, row in zip(keys[is_taken].tolist(), near.filter(is_taken).to_pylist(), strict=True)
        ]

    def _cover(self, source: str, times: Doubles, ends: Doubles) -> None:
        earlier_times, earlier_ends = self._covered.get(source, (np.empty(0), np.empty(0)))
        times, ends = np.append(earlier_times, times), np.append(earlier_ends, np.maximum(ends, times + INSTANT))
        order = np.argsort(times, kind="stable")
        self._covered[source] = times[order], np.maximum.accumulate(ends[order])


def read_sample_times(topics: Topics | None, stream: str, periods: Sequence[Period]) -> SampleTimes:
    """Read the stream's samples from their topic. Only those within the periods' span keep their pictures and text."""
    start, end = min(period.start for period in periods), max(period.end for period in periods)
    parts = []
    for piece in decode_samples(topics.read(Topic.SAMPLES)) if topics else ():
        if piece.stream != stream:
            continue
        samples = piece.samples.select([*_SCHEMA.names[:-1], "extractor"])
        samples = samples.filter(pc.and_(samples["source"].is_valid(), samples["time"].is_valid()))
        extractors = samples["extractor"].fill_null("").dictionary_encode()
        lengths = np.array([window_seconds(name) for name in extractors.dictionary.to_pylist()])
        times = np.asarray(samples["time"])
        ends = times + lengths[np.asarray(extractors.indices)]
        is_near = pa.array((ends >= start) & (times <= end))
        shown = {name: pc.if_else(is_near, samples[name], None) for name in ("uri", "text")}
        columns = {name: samples[name] for name in ("id", "task", "source", "time")}
        parts.append(pa.table(columns | shown | {"end": ends}, _SCHEMA))
    return SampleTimes(pa.concat_tables([_SCHEMA.empty_table(), *parts]))


def last_readings(work: StreamWork, samples: SampleTimes) -> dict[str, float]:
    """Return each source that the stream knows, with the time up to which it has samples or readings."""
    latest: defaultdict[str, float] = defaultdict(lambda: -math.inf)
    latest |= {source: samples.span_of(source)[1] for source in samples.sources}
    for stored in work.sources.of_slot(0, 1):
        heads = [recording.head for recording in Source.from_stored(stored).recordings.values()]
        latest[stored.name] = max([latest[stored.name], *heads])
    pool = work.candidates.pool
    if len(pool):
        waiting = pa.table(
            {"source": pool.all.fields["source"], "time": pa.array(pool.all.rows.times, from_pandas=True)}
        )
        for row in waiting.drop_null().group_by("source").aggregate([("time", "max")]).to_pylist():
            latest[row["source"]] = max(latest[row["source"]], row["time_max"] + INSTANT)
    return dict(latest)
