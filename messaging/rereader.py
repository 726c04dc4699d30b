"""Reads ranges of the samples topic again: for rows that met no model, for a backfill, and for missing features."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import compress

import numpy as np

from ..learning.data.sharding import split_by_shard
from ..schemas.codecs.samples import decode_samples
from ..schemas.elements import Heartbeat, Piece, Record
from ..schemas.errors import RetentionGap
from ..schemas.partition import Partition, Shard
from ..schemas.records import Topic
from ..stages.score.offset_ranges import OffsetRange
from ..stages.score.stage import ScoreStage
from ..stages.score.work import ShardWork
from .retry import STOPPING
from .topics.interface import Reader, Topics

_SECONDS_A_HEARTBEAT = 0.25
"""A live job gives up to a third of its time to old rows."""
_CHECK_SECONDS = 5
_BYTES_A_COMMIT = 32 * 2**20
_Ranges = dict[Shard, list[OffsetRange]]


class Rereader:
    """Reads each range once for all of a worker's shards."""

    def __init__(self, topics: Topics, score: ScoreStage) -> None:
        self._topics = topics
        self._score = score
        self._reader: Reader | None = None
        self._checked_at = self._deadline = 0.0
        self._check = False

    def begin(self, heartbeat: Heartbeat) -> None:
        """Start a heartbeat's time for rereading. Call `read_some` after it until that returns False."""
        self._deadline = math.inf if heartbeat.finish else time.monotonic() + _SECONDS_A_HEARTBEAT
        if heartbeat.finish or heartbeat.now - self._checked_at >= _CHECK_SECONDS:
            self._checked_at, self._check = heartbeat.now, True

    def read_some(self, heartbeat: Heartbeat) -> bool:
        """Serve one poll, or count what retention has dropped. Return False if there is no work or no time."""
        if heartbeat.last or time.monotonic() >= self._deadline or STOPPING.is_set():
            return False
        owed, due = self._owed(heartbeat)
        if not (due or (owed and self._check)):
            self.close()
            return False
        has_lost_any = self._drop_lost(owed)
        if due and not has_lost_any:
            self._read(due)
        return True

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _owed(self, heartbeat: Heartbeat) -> tuple[_Ranges, _Ranges]:
        """Return each shard's ranges, and those of them that can be served now."""
        owed, due = {}, {}
        for shard, (ranges, modelled_tasks) in self._score.shards.owed(heartbeat.shards).items():
            owed[shard] = ranges
            if ready := [offset_range for offset_range in ranges if offset_range.is_due(modelled_tasks)]:
                due[shard] = ready
        return owed, due

    def _drop_lost(self, owed: _Ranges) -> bool:
        """Have the shards give up what retention has dropped, and return whether there was any."""
        starts = {
            str(partition): at for partition, at in self._topics.starts(self._topics.partitions(Topic.SAMPLES)).items()
        }
        self._check = False
        affected = [
            shard for shard, ranges in owed.items() if any(_is_lost(owed_range, starts) for owed_range in ranges)
        ]
        for shard in affected:
            self._score.run(shard, partial(ShardWork.drop_lost, starts=starts))
        return bool(affected)

    def _read(self, due: _Ranges) -> None:
        """Poll once from the earliest range that is due, and serve all the ranges in that partition."""
        name, first = min((owed_range.partition, owed_range.first) for ranges in due.values() for owed_range in ranges)
        partition, due = Partition.parse(name), _in_partition(due, name)
        reader = self._reader = self._reader or self._topics.reader()
        if reader.positions() != {partition: first}:
            reader.seek({partition: first})
        try:
            records = reader.poll(0.2)
        except RetentionGap:
            return
        until = reader.positions()[partition]
        pieces = self._divide(_within(records, due), due)
        for shard, ranges in due.items():
            if any(offset_range.first < until for offset_range in ranges):
                self._score.run(shard, partial(ShardWork.serve, due=ranges, pieces=pieces[shard], until=until))

    def _divide(self, records: Iterable[Record], due: _Ranges) -> defaultdict[Shard, list[Piece]]:
        """Return the records' pieces by shard. Whenever they grow too large, they are served instead."""
        by_stream = defaultdict(list)
        for shard in due:
            by_stream[shard.stream].append(shard)
        pieces: defaultdict[Shard, list[Piece]] = defaultdict(list)
        size = 0
        for piece in decode_samples(records):
            shards = by_stream.get(piece.stream)
            if not shards:
                continue
            shares = split_by_shard(piece, shards[0].of)
            for shard in shards:
                pieces[shard].append(shares[shard.number])
            size += piece.samples.nbytes
            if size > _BYTES_A_COMMIT:
                # A poll can unpack to far more than fits in memory. The ranges stay until all of it is done.
                for shard, of_shard in pieces.items():
                    self._score.run(shard, partial(ShardWork.serve, due=due[shard], pieces=of_shard, until=0))
                pieces, size = defaultdict(list), 0
        return pieces


def _in_partition(by_shard: _Ranges, partition: str) -> _Ranges:
    """Return the ranges in one partition, for the shards that have any."""
    kept = {
        shard: [owed_range for owed_range in ranges if owed_range.partition == partition]
        for shard, ranges in by_shard.items()
    }
    return {shard: ranges for shard, ranges in kept.items() if ranges}


def _within(records: list[Record], by_shard: _Ranges) -> Iterator[Record]:
    """Return the records that lie in any of the ranges."""
    offsets = np.array([record.offset for record in records], np.int64)
    inside = [
        (offsets >= owed_range.first) & (offsets < owed_range.end)
        for ranges in by_shard.values()
        for owed_range in ranges
    ]
    return compress(records, np.any(inside, axis=0))


def _is_lost(offset_range: OffsetRange, starts: dict[str, int]) -> bool:
    return offset_range.first < starts.get(offset_range.partition, offset_range.end)
