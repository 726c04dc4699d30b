"""Connections and transactions, and the few places where SQLite and PostgreSQL differ."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection, Engine, Table

from ...schemas.errors import LabelsieveError, Outage
from ...schemas.extras import missing_extra
from ...schemas.settings import Settings
from . import sqlite
from .tables import REVISION, partitions

_JOB_LOCK = 0x6C6162656C
_DEAD_AFTER_SECONDS = 30
# A hung or vanished worker must let go of its stream's row. A pick or an import can hold it for minutes.
_LIMITS = {"idle_in_transaction_session_timeout": "10min", "lock_timeout": "30s", "tcp_keepalives_idle": "30"}
_CONNECTION = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "60000"}
_SEVERAL_HOSTS = re.compile(r"postgres[\w+]*://(?:[^@]*@)?(?P<hosts>[^@/]*,[^@/]*)/[^@]*$")
_READ_ONLY = "25006"
_PASSING_STATES = ("08", _READ_ONLY, "25P03", "25P04", "40", "53", "55006", "55P03", "57", "58")
"""PostgreSQL's codes for lost connections, time-outs, deadlocks, a lack of resources and a server that is stopping."""
_REFUSED_LOGIN = re.compile(
    "authentication failed|no password supplied|does not exist|no such (database|user)|pg_hba.conf|permission denied"
    "|not permitted to log in|unsupported startup parameter"
)
"""libpq gives no code for an error at login."""


class Database:
    """Opens the ledger. With `migrate`, also one that is older than this release."""

    def __init__(self, settings: Settings, *, create: bool, migrate: bool) -> None:
        url = ledger_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if self.is_sqlite else f"{url.host or url.query.get('host', '')}/{url.database}"
        if self.is_sqlite and not create and not Path(self.name).exists():
            raise self._no_job()
        self._engine = _sqlite_engine(Path(self.name)) if self.is_sqlite else _postgres_engine(url)
        # Set in each transaction, as a pooler keeps no session. The URL's own `options` beat ours.
        limits = [name for name in _LIMITS if name not in str(url.query.get("options"))]
        self._set_limits = "SELECT " + ", ".join(f"set_config('{name}', '{_LIMITS[name]}', true)" for name in limits)
        self._check_format(create=create, migrate=migrate)

    def _stored_revision(self) -> str | None:
        with self.reading() as connection:
            if not sql.inspect(connection).has_table("alembic_version"):
                return None
            revision: str | None = connection.scalar(sql.text("SELECT version_num FROM alembic_version"))
            return revision

    def _check_format(self, *, create: bool, migrate: bool) -> None:
        """Create or migrate the tables where that is allowed, and refuse any other format than today's."""
        revision = self._stored_revision()
        if revision is None and not create:
            raise self._no_job()
        if revision and revision > REVISION:
            raise LabelsieveError(f"the ledger {self.name} was written by a newer labelsieve; upgrade to open it")
        self.migrated = revision not in (None, REVISION)
        if self.migrated and not migrate:
            raise LabelsieveError(
                f"the ledger {self.name} is of an earlier release; stop its job, then run `labelsieve migrate`"
            )
        if self.migrated:
            self._wait_for_old_job()
        if revision != REVISION:
            self._migrate()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yield a connection that takes no lock. Errors become Outage if they can pass, or else LabelsieveError."""
        with self._outages(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Yield a connection as `reading` does, whose queries all see the ledger as it was at the first of them."""
        with self.reading() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """Yield a transaction. With `alone`, it waits for others that asked the same; on SQLite all writers do."""
        with self._outages(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else self._set_limits)
            if alone and not self.is_sqlite:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_JOB_LOCK)))
            yield connection

    def insert(self, table: Table) -> Any:
        """Return an INSERT that takes ON CONFLICT clauses."""
        if self.is_sqlite:
            from sqlalchemy.dialects.sqlite import insert as insert_in_sqlite

            return insert_in_sqlite(table)
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)

    def compact(self) -> None:
        """Rewrite a SQLite file without what was deleted from it. PostgreSQL's own vacuum does that in time."""
        if self.is_sqlite:
            with sqlite.outages(Path(self.name)), closing(sqlite.connect(Path(self.name))) as connection:
                sqlite.compact(connection, Path(self.name))

    def close(self) -> None:
        self._engine.dispose()

    def _no_job(self) -> LabelsieveError:
        return LabelsieveError(
            f"no job has run with the ledger {self.name}; check --home and --ledger, or start one with `labelsieve run`"
        )

    def _wait_for_old_job(self) -> None:
        """Raise if a job of an earlier release is running, which may take some seconds to tell.

        A job of any release notes every five seconds that it is reading. One that was killed just stops doing so.
        """

        def last_sign() -> float:
            with self.reading() as connection:
                return (
                    connection.scalar(sql.select(sql.func.max(partitions.c.read_at)).where(partitions.c.reading)) or 0
                )

        first, started = last_sign(), time.time()
        while time.time() - min(first, started) < _DEAD_AFTER_SECONDS and (latest := last_sign()):
            if latest != first:
                with self.reading() as connection:
                    if connection.scalar(sql.text("SELECT version_num FROM alembic_version")) == REVISION:
                        return
                raise LabelsieveError(
                    f"a job of an earlier release is running with the ledger {self.name}; stop it first"
                )
            time.sleep(0.2)

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
        with self.writing(alone=True) as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except sql.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            # After a failover, the pooled connections may lead to what is now a standby.
            if getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                self._engine.dispose()
            if isinstance(error, sql.exc.IntegrityError):
                raise
            passing = sqlite.can_pass(error.orig) if self.is_sqlite else _can_pass(error)
            raise (Outage if passing else LabelsieveError)(f"cannot use the ledger {self.name}: {cause}") from None


def _can_pass(error: sql.exc.DBAPIError) -> bool:
    """Return whether an error of PostgreSQL's may be gone at the next try."""
    if error.connection_invalidated:
        return True
    if state := getattr(error.orig, "sqlstate", None):
        return str(state).startswith(_PASSING_STATES)
    lost = isinstance(error, sql.exc.OperationalError | sql.exc.InterfaceError)
    return lost and not _REFUSED_LOGIN.search(str(error.orig))


def ledger_url(settings: Settings) -> sql.URL:
    """Return the ledger's URL, by default that of `ledger.db` under `home`. Raises for one that is not usable."""
    if settings.ledger is None:
        return sql.URL.create("sqlite", database=str(settings.home / "ledger.db"))
    try:
        url = _parsed_url(settings.ledger.get_secret_value())
    except (sql.exc.ArgumentError, ValueError):
        url = None
    if url is None or not url.database or url.get_backend_name() not in ("sqlite", "postgres", "postgresql"):
        raise LabelsieveError("ledger: give a URL such as postgresql://user@host/database or sqlite:///ledger.db")
    if url.get_backend_name() != "sqlite" and "@" in f"{url.host}{url.database}":
        # The rest of the password would be shown as the host's name.
        raise LabelsieveError("ledger: write an @ in the password as %40")
    return url


def _parsed_url(text: str) -> sql.URL:
    """Parse a URL. SQLAlchemy takes several hosts only as parameters; libpq also has `//one:5432,two:5433/`."""
    if not (several := _SEVERAL_HOSTS.match(text)):
        return sql.make_url(text)
    places = [sql.make_url(f"postgresql://{host}") for host in several["hosts"].split(",")]
    hosts, ports = (",".join(str(getattr(place, part) or "") for place in places) for part in ("host", "port"))
    url = sql.make_url(text[: several.start("hosts")] + text[several.end("hosts") :])
    return url.update_query_dict({"host": hosts} | ({"port": ports} if ports.strip(",") else {}))


def _sqlite_engine(path: Path) -> Engine:
    return sql.create_engine(
        "sqlite://", creator=lambda: sqlite.connect(path), poolclass=sql.QueuePool, hide_parameters=True
    )


def _postgres_engine(url: sql.URL) -> Engine:
    """Return an engine with our time-outs, unless the URL has its own."""
    url = url.set(drivername="postgresql+psycopg", query={**_CONNECTION, **url.query})
    try:
        engine = sql.create_engine(url, hide_parameters=True, isolation_level="READ COMMITTED")
    except ImportError:
        raise missing_extra("a PostgreSQL ledger", "postgres") from None
    sql.event.listen(engine, "connect", _prepare_only_if_direct)
    return engine


def _prepare_only_if_direct(connection: Any, _: object) -> None:
    """Turn prepared statements off behind a connection pooler.

    A prepared statement stays with one server process. A pooler shows itself by making up a process id.
    """
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid:
        connection.prepare_threshold = None
    connection.rollback()


def require_shared_ledger(settings: Settings) -> None:
    if ledger_url(settings).get_backend_name() == "sqlite":
        raise LabelsieveError(
            "a job on Flink needs a PostgreSQL ledger, as its workers cannot share a SQLite file; set LABELSIEVE_LEDGER"
        )
