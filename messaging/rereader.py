"""Reads ranges of the samples topic again: for rows that met no model, for a backfill, and for missing features."""

import math
import time
from collections import defaultdict
from functools import partial

import numpy as np

from ..learning.data.sharding import split_by_shard
from ..schemas.codecs.samples import decode_samples
from ..schemas.elements import Heartbeat, Piece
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


class Rereader:
    """Reads each range once for all of a worker's shards."""

    def __init__(self, topics: Topics, score: ScoreStage) -> None:
        self._topics = topics
        self._score = score
        self._reader: Reader | None = None
        self._checked_at = self._deadline = 0.0
        self._check = False

    def begin(self, heartbeat: Heartbeat) -> None:
        self._deadline = math.inf if heartbeat.finish else time.monotonic() + _SECONDS_A_HEARTBEAT
        if heartbeat.finish or heartbeat.now - self._checked_at >= _CHECK_SECONDS:
            self._checked_at, self._check = heartbeat.now, True

    def read_some(self, heartbeat: Heartbeat) -> bool:
        """Serve one poll, or count what retention has dropped. Returns False if there is no work or no time."""
        if heartbeat.last or time.monotonic() >= self._deadline or STOPPING.is_set():
            return False
        owed, due = self._owed(heartbeat)
        if not (due or (owed and self._check)):
            self.close()
            return False
        starts = {str(each): at for each, at in self._topics.starts(self._topics.partitions(Topic.SAMPLES)).items()}
        self._check = False
        lost = [
            shard for shard, ranges in owed.items() if any(_is_lost(offset_range, starts) for offset_range in ranges)
        ]
        for shard in lost:
            self._score.run(shard, partial(ShardWork.drop_lost, starts=starts))
        if due and not lost:
            self._read(due)
        return True

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _owed(self, heartbeat: Heartbeat) -> tuple[dict[Shard, list[OffsetRange]], dict[Shard, list[OffsetRange]]]:
        """Each shard's ranges, and those that can be served now."""
        owed = self._score.shards.owed(heartbeat.shards)
        due = {
            shard: ready for shard, (ranges, tasks) in owed.items() if (ready := [s for s in ranges if s.is_due(tasks)])
        }
        return {shard: ranges for shard, (ranges, _) in owed.items()}, due

    def _read(self, due: dict[Shard, list[OffsetRange]]) -> None:
        first = min(
            (offset_range for ranges in due.values() for offset_range in ranges),
            key=lambda offset_range: (offset_range.partition, offset_range.first),
        )
        due = {
            shard: own
            for shard, ranges in due.items()
            if (own := [s for s in ranges if s.partition == first.partition])
        }
        ranges = [offset_range for own in due.values() for offset_range in own]
        partition = Partition.parse(first.partition)

        reader = self._reader = self._reader or self._topics.reader()
        if reader.positions() != {partition: first.first}:
            reader.seek({partition: first.first})
        try:
            records = reader.poll(0.2)
        except RetentionGap:
            return
        until = reader.positions()[partition]
        offsets = np.array([record.offset for record in records], np.int64)
        wanted = np.any(
            [(offsets >= offset_range.first) & (offsets < offset_range.end) for offset_range in ranges], axis=0
        )

        by_stream = defaultdict(list)
        for shard in due:
            by_stream[shard.stream].append(shard)
        pieces: defaultdict[Shard, list[Piece]] = defaultdict(list)
        size = 0
        for piece in decode_samples(record for record, needed in zip(records, wanted, strict=True) if needed):
            if wanting := by_stream.get(piece.stream):
                shares = split_by_shard(piece, wanting[0].of)
                for shard in wanting:
                    pieces[shard].append(shares[shard.number])
                if (size := size + piece.samples.nbytes) > _BYTES_A_COMMIT:
                    # A poll can unpack to far more than fits in memory. The ranges stay until all of it is done.
                    for shard, held in pieces.items():
                        self._score.run(shard, partial(ShardWork.serve, due=due[shard], pieces=held, until=0))
                    pieces, size = defaultdict(list), 0
        for shard, own_ranges in due.items():
            if any(offset_range.first < until for offset_range in own_ranges):
                self._score.run(shard, partial(ShardWork.serve, due=own_ranges, pieces=pieces[shard], until=until))


def _is_lost(offset_range: OffsetRange, starts: dict[str, int]) -> bool:
    return offset_range.first < starts.get(offset_range.partition, offset_range.end)
