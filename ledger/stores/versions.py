"""One stream's model versions and training sets, inside a transaction."""

import json
from collections.abc import Collection

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection

from ...labeling.stats import StreamStats
from ...learning.data.storage import pack, unpack
from ...learning.models.model import NO_MODEL, Model
from ...learning.training.state import TrainState
from ...schemas.records import VersionNote
from ..database.tables import versions
from ..queries.versions import note_of, weights_of
from .parts import Parts

_NOTES_KEPT = 10_000

LoadedModels = dict[str, tuple[int, Model]]
"""By stream, the version that last served, and the edition in which it was loaded. Only an edit can change one."""


class SqlVersions:
    """Implements `stages.ports.VersionStore` for one transaction."""

    def __init__(
        self, connection: Connection, stream: str, stats: StreamStats, training: Parts, loaded: LoadedModels
    ) -> None:
        self.added: Model | None = None
        self._connection = connection
        self._stream = stream
        self._stats = stats
        self._training = training
        self._loaded = loaded
        self._ours = versions.c.stream == stream

    def serving(self) -> Model:
        model = self.get(self._stats.controls.serving)
        if model is not self.added:
            self._loaded[self._stream] = self._stats.controls.edition, model
        return model

    def newest(self) -> Model:
        return self.get(self._stats.training.model_version)

    def get(self, number: int) -> Model:
        edition, model = self._loaded.get(self._stream, (-1, NO_MODEL))
        if (edition, model.version) == (self._stats.controls.edition, number):
            return model
        if self.added and self.added.version == number:
            return self.added
        stored: Model = unpack(weights_of(self._connection, self._stream, number)) if number else NO_MODEL
        return stored

    def note(self, number: int) -> VersionNote:
        return note_of(self._connection, self._stream, number)[0]

    def last_number(self) -> int:
        return self._connection.scalar(sql.select(sql.func.max(versions.c.version)).where(self._ours)) or 0

    def kept(self) -> list[int]:
        query = sql.select(versions.c.version).where(self._ours, versions.c.weights.is_not(None))
        return list(self._connection.scalars(query.order_by(versions.c.version)))

    def add(self, note: VersionNote, model: Model | None) -> None:
        row = {"stream": self._stream, "version": note["version"], "note": to_json(note).decode()}
        self._connection.execute(versions.insert(), row | {"weights": model and pack(model)})
        old = versions.c.version <= note["version"] - _NOTES_KEPT
        self._connection.execute(versions.delete().where(self._ours, old, versions.c.weights.is_(None)))
        self.added = model

    def rewrite(self, model: Model) -> None:
        note = self.note(model.version)
        note["classes"] = {task.task: note["classes"][task.task] for task in model.tasks}
        values = {"note": json.dumps(note), "weights": pack(model)}
        self._connection.execute(
            versions.update().where(self._ours, versions.c.version == model.version).values(values)
        )
        self.added = None

    def prune(self, numbers: Collection[int]) -> None:
        if numbers:
            self._connection.execute(
                versions.update().where(self._ours, versions.c.version.in_(numbers)).values(weights=None)
            )

    def training(self) -> TrainState:
        state: TrainState = next(iter(self._training.load(self._connection)), TrainState())
        return state

    def save_training(self, state: TrainState) -> None:
        self._training.save(self._connection, [state])
