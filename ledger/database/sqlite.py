"""How the local topics and the ledger both use SQLite."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from ...schemas.errors import CopiesRemain, LabelsieveError, Outage

_BUSY_SECONDS = 60
_READER_SECONDS = 5
_PASSING = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
)


def can_pass(error: BaseException | None) -> bool:
    """Return whether an error can pass, as a locked file or a full disk can, and a read-only file cannot."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING


def is_writable(path: Path) -> bool:
    return not path.exists() or (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


# Two processes that create the file at once can fail to switch it to WAL without waiting for each other.
@retry(
    retry=retry_if_exception(can_pass),
    stop=stop_after_delay(2),
    wait=wait_random(0, 0.1),
    reraise=True,
)
def connect(path: Path) -> sqlite3.Connection:
    """Return a connection whose commits survive a power cut, and whose readers block no writer. BEGIN is explicit."""
    if not is_writable(path):
        # With no write-ahead log nobody has the file open, and a reader could not make one.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        uri = f"{path.absolute().as_uri()}?{mode}"
        return sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    for pragma in (
        "page_size = 16384",
        "journal_mode = WAL",
        "synchronous = FULL",
        "cache_size = -32768",
        f"journal_size_limit = {64 * 2**20}",
    ):
        connection.execute(f"PRAGMA {pragma}")
    # Some builds zero every deleted page by default, which doubles the writing.
    connection.execute("PRAGMA secure_delete = FAST")
    return connection


@contextmanager
def outages(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise (Outage if can_pass(error) else LabelsieveError)(f"{path}: {error}") from None


def stream_names(path: Path) -> set[str]:
    """Return the names of the streams in a ledger of any format."""
    with outages(path), closing(connect(path)) as database:
        return {name for (name,) in database.execute("SELECT name FROM streams")}


def compact(connection: sqlite3.Connection, path: Path) -> None:
    """Rewrite a file without what was deleted. Raises CopiesRemain while another reader may want the old pages."""
    connection.execute("VACUUM")
    connection.execute(f"PRAGMA busy_timeout = {_READER_SECONDS * 1_000}")
    blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1_000}")
    if blocked:
        raise CopiesRemain(
            f"{path} still holds copies of erased samples, as another program has been reading it since before"
        )
