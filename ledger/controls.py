"""An operator's switches. The job reads them in every transaction, so they act at once and outlive restarts."""

from collections.abc import Collection

import sqlalchemy as sql

from ..schemas.errors import LabelsieveError
from .database.tables import streams
from .ledger import Ledger, weights_of

_CHANGED = {"sequence": streams.c.sequence + 1}


def set_paused(ledger: Ledger, names: Collection[str], paused: bool) -> None:
    with ledger.database.writing() as connection:
        connection.execute(streams.update().where(streams.c.name.in_(names)).values(paused=paused, **_CHANGED))


def pin(ledger: Ledger, stream: str, version: int | None) -> int:
    """Serve a version, by default the one before that which serves now, and return its number."""
    ours = streams.c.name == stream
    with ledger.database.writing() as connection:
        # Train holds this lock while it prunes, so the weights cannot go between the check and the pin.
        row = connection.execute(sql.select(streams.c.pinned, streams.c.version).where(ours).with_for_update()).one()
        if version is None:
            version = (row.pinned or row.version) - 1
            if version < 1:
                raise LabelsieveError(f"the stream {stream!r} has no earlier version to go back to")
        weights_of(connection, stream, version)
        connection.execute(streams.update().where(ours).values(pinned=version, **_CHANGED))
    return version


def unpin(ledger: Ledger, stream: str) -> bool:
    """Returns whether a version was pinned."""
    pinned = streams.update().where(streams.c.name == stream, streams.c.pinned.is_not(None))
    with ledger.database.writing() as connection:
        return bool(connection.execute(pinned.values(pinned=None, **_CHANGED)).rowcount)
