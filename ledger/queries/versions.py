"""Versions' notes and weights."""

import json

import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.errors import LabelsieveError
from ...schemas.records import VersionNote
from ..database.tables import versions

_NOTES = sql.select(versions.c.note, versions.c.weights.is_not(None))


def notes_of(connection: Connection, stream: str, newest: int | None) -> list[tuple[VersionNote, bool]]:
    """Return each version, or the `newest` few, oldest first, and whether its weights are still kept."""
    query = _NOTES.where(versions.c.stream == stream).order_by(versions.c.version.desc()).limit(newest)
    return [(json.loads(note), bool(kept)) for note, kept in reversed(connection.execute(query).all())]


def note_of(connection: Connection, stream: str, version: int) -> tuple[VersionNote, bool]:
    """Return a version's note, and whether its weights are still kept. Raises if there is no such version."""
    row = connection.execute(_NOTES.where(versions.c.stream == stream, versions.c.version == version)).first()
    if row is None:
        raise LabelsieveError(f"the stream {stream!r} has no model version {version}")
    return json.loads(row[0]), bool(row[1])


def weights_of(connection: Connection, stream: str, version: int) -> bytes:
    """Return a version's packed model. Raises if there is no such version, or it was pruned."""
    query = sql.select(versions.c.weights).where(versions.c.stream == stream, versions.c.version == version)
    if (weights := connection.scalar(query)) is None:
        note_of(connection, stream, version)
        raise LabelsieveError(f"the weights of version {version} were pruned; `keep_versions` sets how many are kept")
    return bytes(weights)
