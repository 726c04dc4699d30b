"""The ledger as the job's reader, the commands and the exporter see it. It loads no maths, so it opens quickly."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection

from ..labeling.stats import StreamStats
from ..labeling.stats.intake import Intake
from ..schemas.errors import LabelsieveError, NoModelYet
from ..schemas.partition import NO_STREAM, Partition, Shard
from ..schemas.raw_recipe import RawRecipe
from ..schemas.records import LabelRequest, VersionNote
from ..schemas.settings import SECRETS, Settings, StreamSettings
from ..schemas.tasks import TaskKey
from ..stages.score.offset_ranges import OffsetRange
from .database.connections import Database
from .database.memory import MemoryDatabase
from .database.tables import IS_PENDING, partitions, requests, streams
from .queries.versions import note_of, notes_of, weights_of
from .stores import sharding
from .stores.sharding import add_shards, committed_offsets

if TYPE_CHECKING:
    from ..learning.columns.task_columns import TaskColumns
    from ..learning.models.model import Model

FEWEST_REAL = 20
"""A new stream that offers this many samples is clearly meant, and may pass `max_streams` in place of a stray one."""
_MOST_STRAY = 4
"""A stream with no more samples may be a stray name, and does not count against one that offers FEWEST_REAL."""
_NOT_STORED = {*SECRETS, "bootstrap_servers", "home", "inputs", "streams"}
_LISTED = ~streams.c.removed


class StreamRow(NamedTuple):
    """Holds a stream as the ledger has it. `job` has the settings that the job last ran with."""

    name: str
    updated_at: float
    job: Settings
    settings: StreamSettings
    stats: StreamStats

    def serving_version(self) -> int:
        """Return the number of the version that serves. Raises NoModelYet."""
        if not self.stats.controls.serving:
            raise NoModelYet(f"the stream {self.name!r} has no model yet; it needs labels of two classes")
        return self.stats.controls.serving


class Ledger:
    """Opens a job's ledger. Use it as a context manager.

    Only the job passes `create`, which also migrates. For anything else a missing or older ledger is a mistake.
    """

    def __init__(
        self, settings: Settings, *, create: bool = False, migrate: bool = False, in_memory: bool = False
    ) -> None:
        self.settings = settings
        self.in_memory = in_memory
        self.database = MemoryDatabase() if in_memory else Database(settings, create=create, migrate=create or migrate)
        self.settings_of = cache(settings.for_stream)
        self.held_out_cache: dict[str, Any] = {}
        self.untrimmed_bytes: dict[tuple[str, bool], float] = {}
        """For `stores.chunks`, what this process has written since it last checked their limits."""
        self._layout: tuple[object, dict[str, list[tuple[Shard, int]]]] = None, {}
        if create:
            self.register(NO_STREAM)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def register(self, stream: str, shard_count: int = 1, samples: int = 0, *, force: bool = False) -> bool:
        """Add a stream that has offered so many `samples`, unless there are too many. Return whether it is there.

        It starts at the job's lowest committed offsets. Decode calls this before it lets any heartbeat pass the
        stream's first record, so that record is above them.
        """
        with self.database.writing(alone=True) as connection:
            removed = dict(connection.execute(sql.select(streams.c.name, streams.c.removed)).all())
            if removed.get(stream) is False:
                return True
            if not (force or self._has_room(connection, stream, samples, list(removed.values()).count(False) - 1)):
                return False
            if stream in removed:
                return True
            offsets = committed_offsets(connection)
            row = {
                "name": stream,
                "sequence": 0,
                "paused": False,
                "updated_at": time.time(),
                "committed": json.dumps(offsets),
                "done": "{}",
                "settings": stored_settings(self.settings, stream),
                "stats": StreamStats(intake=Intake(offered_at_start=samples)).model_dump_json(),
                "layout": "[]",
            }
            connection.execute(streams.insert(), row)
            add_shards(connection, stream, shard_count, len(removed), json.dumps(offsets))
            return True

    def _has_room(self, connection: Connection, stream: str, samples: int, count: int) -> bool:
        """Return whether a stream may join `count` others. Strays do not keep out one that is clearly meant."""
        most = self.settings.max_streams
        if count < most:
            return True
        if count >= 2 * most or not (samples >= FEWEST_REAL or stream in self.settings.streams):
            return False
        others = map(StreamStats.model_validate_json, connection.scalars(sql.select(streams.c.stats).where(_LISTED)))
        real = sum(
            max(stats.intake.samples, stats.intake.offered_at_start) > _MOST_STRAY or stats.controls.serving > 0
            for stats in others
        )
        return real < most

    def stream_names(self) -> list[str]:
        """Return the names of the streams that are not removed, with NO_STREAM, which is reserved for stray records."""
        with self.database.reading() as connection:
            return list(connection.scalars(sql.select(streams.c.name).where(_LISTED).order_by(streams.c.name)))

    def named_streams(self) -> list[str]:
        """Return the names of the users' streams that are not removed."""
        return [name for name in self.stream_names() if name != NO_STREAM]

    def user_streams(self, only: str | None = None) -> list[StreamRow]:
        """Return all streams but the reserved one, or `only` the one of that name."""
        return self.streams()[1:] if only is None else [self.stream(only)]

    def streams(self) -> list[StreamRow]:
        """Return the streams that are not removed. The reserved one comes first."""
        with self.database.reading() as connection:
            rows = connection.execute(
                sql.select(streams.c.name, streams.c.updated_at, streams.c.settings, streams.c.stats).where(_LISTED)
            ).all()
        parsed = {text: Settings.model_validate_json(text) for text in {row.settings for row in rows}}
        return [
            StreamRow(name, at, parsed[job], parsed[job].for_stream(name), StreamStats.model_validate_json(stats))
            for name, at, job, stats in sorted(rows)
        ]

    def layout(self) -> dict[str, list[tuple[Shard, int]]]:
        """Return each stream's shards in order, with their slots. Removed streams are among them."""
        with self.database.reading() as connection:
            # It is asked for at every heartbeat, and seldom changes.
            digest = sharding.layout_digest(connection)
            if self._layout[0] != digest:
                self._layout = digest, sharding.layout(connection)
            return self._layout[1]

    def shards_of(self, stream: str) -> list[tuple[Shard, int]]:
        """Return one stream's shards in order, with their slots."""
        with self.database.reading() as connection:
            return sharding.layout(connection, stream)[stream]

    def reshard(self, stream: str, count: int, *, linked: bool = False) -> None:
        """Divide a stream anew into `count` shards. `linked` says that its samples have links, which need one shard."""
        with self.database.writing() as connection:
            sharding.reshard(connection, stream, count, linked=linked)

    def owed_ranges(self) -> list[tuple[str, OffsetRange]]:
        """Return all that shards have yet to read again, each range after its stream."""
        with self.database.reading() as connection:
            return sharding.owed_ranges(connection)

    def choose_stream(self, stream: str | None) -> str:
        """Return the name given, or that of the only stream. Raises if it is unknown or there are several."""
        names = self.named_streams()
        if stream in names or (stream is None and len(names) == 1):
            return stream or names[0]
        if not names:
            raise NoModelYet("the job has no streams yet")
        problem = "name a stream with --stream" if stream is None else f"there is no stream {stream!r}"
        raise LabelsieveError(f"{problem}; the job has {', '.join(map(repr, names))}")

    def stream(self, stream: str | None) -> StreamRow:
        """Return the named stream, or the only one."""
        name = self.choose_stream(stream)
        return next(row for row in self.streams() if row.name == name)

    def has_met(self, wanted: Sequence[Partition]) -> bool:
        """Return whether the job has ever read any of these partitions."""
        query = sql.select(partitions.c.name).where(partitions.c.name.in_([str(partition) for partition in wanted]))
        with self.database.reading() as connection:
            return connection.scalar(query.limit(1)) is not None

    def reads(self, wanted: Sequence[Partition]) -> bool:
        """Return whether these may be the job's partitions: it has read them, or none at all yet."""
        with self.database.reading() as connection:
            return connection.scalar(sql.select(partitions.c.name).limit(1)) is None or self.has_met(wanted)

    def read_until(self, wanted: Sequence[Partition]) -> float:
        """Return the last time at which the job reported having read all of these partitions to their ends."""
        query = sql.select(partitions.c.read_at, partitions.c.lag).where(partitions.c.name.in_(list(map(str, wanted))))
        with self.database.reading() as connection:
            return min((0 if lag else at for at, lag in connection.execute(query)), default=0)

    def meet(self, starts: Mapping[Partition, int]) -> None:
        """Record where partitions begin when first seen, so that a later gap can be told from an old topic."""
        rows = [
            {"name": str(partition), "start": start, "lag": 0, "read_at": 0, "reading": False}
            for partition, start in starts.items()
        ]
        with self.database.writing() as connection:
            for row in rows:
                connection.execute(self.database.insert(partitions).on_conflict_do_nothing(), row)

    def committed_offsets(self, wanted: Sequence[Partition]) -> dict[Partition, int]:
        """Return the offset in each partition below which every stream has committed everything."""
        with self.database.reading() as connection:
            offsets = committed_offsets(connection)
        return {partition: offsets.get(str(partition), 0) for partition in wanted}

    def note_lag(self, lag: Mapping[Partition, int], now: float) -> None:
        """Record each partition's unread records, which also shows that the job is running."""
        with self.database.writing() as connection:
            for partition, behind in lag.items():
                connection.execute(
                    partitions.update()
                    .where(partitions.c.name == str(partition))
                    .values(lag=behind, read_at=now, reading=True)
                )

    def note_stop(self, left: Iterable[Partition]) -> None:
        """Say that these partitions are no longer being read, so that `status` knows at once."""
        with self.database.writing() as connection:
            connection.execute(
                partitions.update().where(partitions.c.name.in_(list(map(str, left)))).values(reading=False)
            )

    def lag(self) -> tuple[dict[Partition, int], float | None]:
        """Return the unread records by partition, and when the job last reported them."""
        with self.database.reading() as connection:
            rows = connection.execute(sql.select(partitions).order_by(partitions.c.read_at)).all()
        # A topic that was made anew replaces its namesake.
        newest = {Partition.parse(row.name)._replace(log=""): row.lag for row in rows}
        return newest, (rows[-1].read_at or None) if rows else None

    def oldest_open_request(self) -> float | None:
        """Return when the job's oldest open request was made, in seconds since 1970, or None if none is open."""
        with self.database.reading() as connection:
            oldest: float | None = connection.scalar(
                sql.select(sql.func.min(requests.c.requested_at)).where(IS_PENDING)
            )
        return oldest

    def open_requests(self, stream: str | None = None) -> Iterator[LabelRequest]:
        """Yield the open requests of one stream or of all, with the classes as they are now."""
        from .queries.requests import open_requests

        for row in self.streams():
            if stream in (None, row.name) and row.stats.requests.pending:
                with self.database.reading() as connection:
                    yield from open_requests(connection, row.name, row.stats, row.settings)

    def versions(self, stream: str, newest: int | None = None) -> list[tuple[VersionNote, bool]]:
        """Return each version, or the `newest` few, oldest first, and whether its weights are still kept."""
        with self.database.reading() as connection:
            return notes_of(connection, stream, newest)

    def version(self, stream: str, version: int) -> tuple[VersionNote, bool]:
        """Return one version's note, and whether its weights are still kept."""
        with self.database.reading() as connection:
            return note_of(connection, stream, version)

    def weights(self, stream: str, version: int) -> bytes:
        """Return a version's packed model, which `learning.data.storage.unpack` reads."""
        with self.database.reading() as connection:
            return weights_of(connection, stream, version)

    def columns(self, row: StreamRow) -> dict[TaskKey, "TaskColumns"]:
        """Return the columns of the stream's tasks that have named features."""
        from ..learning.data.validation import commonest_widths
        from .stores.columns import SqlColumns

        widths = commonest_widths(row.stats.intake.widths) | row.stats.training.final_widths | row.settings.fixed_widths
        with self.database.reading() as connection:
            return SqlColumns(self.database, connection, row.name).read().at(widths)

    def model(self, stream: str, version: int) -> "Model":
        """Return a version with the columns and the recipe that it needs to predict outside the job."""
        from ..learning.data.storage import unpack
        from ..learning.models.model import Model

        model: Model = unpack(self.weights(stream, version))
        row = self.stream(stream)
        recipe = RawRecipe.of(row.settings.sensor, row.settings.video, row.stats.sensor.recipe)
        return replace(model.knowing(self.columns(row)), recipe=recipe.model_dump_json(exclude_defaults=True))


def stored_settings(settings: Settings, stream: str) -> str:
    """Return the job's settings and one stream's overrides as JSON, without addresses and secrets."""
    overrides = {name: values for name, values in settings.streams.items() if name == stream}
    return to_json(settings.model_dump(mode="json", exclude=_NOT_STORED) | {"streams": overrides}).decode()
