"""Model versions as the stages load and add them."""

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection

from ...learning.data.storage import unpack
from ...learning.models.model import NO_MODEL, Model
from ...schemas.records import VersionNote
from ..database.tables import versions
from ..ledger import weights_of

_NOTES_KEPT = 10_000


class Versions:
    """Keeps the version last used of each stream. Versions never change, so none can be stale."""

    def __init__(self) -> None:
        self._cached: dict[str, Model] = {}

    def get(self, connection: Connection, stream: str, version: int) -> Model:
        if not version:
            return NO_MODEL
        model = self._cached.get(stream, NO_MODEL)
        if model.version != version:
            model = self._cached[stream] = unpack(weights_of(connection, stream, version))
        return model

    def keep(self, stream: str, model: Model) -> None:
        self._cached[stream] = model


def last_number(connection: Connection, stream: str) -> int:
    return connection.scalar(sql.select(sql.func.max(versions.c.version)).where(versions.c.stream == stream)) or 0


def add_version(connection: Connection, note: VersionNote, weights: bytes | None) -> None:
    row = {"stream": note["stream"], "version": note["version"], "note": to_json(note).decode(), "weights": weights}
    connection.execute(versions.insert(), row)


def prune(connection: Connection, stream: str, newest: int, kept: int) -> None:
    """Nothing is fitted while a version is pinned, so pruning never meets one."""
    ours, version = versions.c.stream == stream, versions.c.version
    stale = (version <= newest - kept) & versions.c.weights.is_not(None)
    connection.execute(versions.update().where(ours, stale).values(weights=None))
    connection.execute(versions.delete().where(ours, version <= newest - _NOTES_KEPT, versions.c.weights.is_(None)))
