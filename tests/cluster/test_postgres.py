"""What only a database server can do to the job."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sql

from labelsieve import LabelsieveError, Settings
from labelsieve.ledger.database.tables import streams
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.retry import with_retries
from labelsieve.schemas.errors import Outage
from tests.support.command import labelsieve
from tests.support.data import blobs
from tests.support.servers import running
from tools.servers.pgbouncer import PgBouncer

pytestmark = pytest.mark.postgres


def test_a_hung_worker_loses_its_stream_and_commits_nothing(make_job, on_postgres):
    job = make_job(rate=0.1, **on_postgres)
    job.learn(*blobs(100))
    with job.ledger.database.writing() as connection:
        assert connection.scalar(sql.text("SHOW idle_in_transaction_session_timeout")) == "10min"
    hung = make_job(ledger=f"{on_postgres['ledger']}?options=-c%20idle_in_transaction_session_timeout%3D500ms")
    job.publish(blobs(100, first=100)[0], "next")

    def hang_while_the_other_works():
        with hung.ledger.database.writing() as connection:
            connection.execute(streams.update().values(paused=True))
            job.run()

    with pytest.raises(Outage):
        hang_while_the_other_works()
    assert (job.stats().samples, job.stats().requested) == (200, 20)


def test_the_ledger_works_behind_pgbouncer_in_transaction_mode(make_job, postgres):
    with tempfile.TemporaryDirectory() as folder, running(PgBouncer(Path(folder), postgres)) as pooler:
        url = pooler.new_database()
        job, other = make_job(rate=0.1, ledger=url), make_job(rate=0.1, ledger=url)
        # Two transactions at once make the pooler open its second connection.
        with job.ledger.database.writing() as connection, other.ledger.database.writing():
            assert connection.scalar(sql.text("SHOW idle_in_transaction_session_timeout")) == "10min"
        for turn in range(3):
            job.learn(*blobs(100, first=100 * turn), batch=str(turn))
        assert {other.stats().samples for _ in range(10)} == {300}
        assert job.versions[-1]["human_labels"] >= 10
        with psycopg.connect(url) as stranger:
            assert stranger.execute("SHOW lock_timeout").fetchone() == ("0",)


def test_lost_connections_are_an_outage_that_passes(make_job, on_postgres):
    job = make_job(**on_postgres)
    with psycopg.connect(on_postgres["ledger"], autocommit=True) as admin:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        admin.execute(f"SELECT pg_terminate_backend(pid, 10000) {others}")
    with pytest.raises(Outage, match="cannot use the ledger"):
        job.ledger.register("s")
    assert with_retries(lambda: job.ledger.register("s"))


def test_a_ledger_that_became_read_only_is_an_outage(make_job, on_postgres):
    job = make_job(**on_postgres)
    with job.ledger.database.writing() as connection:
        connection.execute(sql.text("SET default_transaction_read_only = on"))
    with pytest.raises(Outage, match="read-only"):
        job.ledger.register("s")
    assert job.ledger.register("s")


@pytest.mark.parametrize("others", ["127.0.0.1:{port}", "[::1]:{port},localhost:{port}"])
def test_of_several_hosts_the_one_that_answers_is_used(make_job, on_postgres, others):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = on_postgres["ledger"].replace("@", f"@{others.format(port=closed.getsockname()[1])},")
        assert make_job(ledger=f"{url}?target_session_attrs=read-write").ledger.register("s")


def test_workers_register_one_stream_together_under_repeatable_read(make_job, on_postgres):
    with psycopg.connect(on_postgres["ledger"], autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_isolation = 'repeatable read'")
    ledgers = [make_job(**on_postgres).ledger for _ in range(4)]
    with ThreadPoolExecutor(len(ledgers)) as pool:
        for name in map(str, range(10)):
            assert all(pool.map(lambda ledger, name=name: ledger.register(name), ledgers))


def test_a_wrong_password_is_named_and_not_shown(postgres):
    done = labelsieve("accept-gap", "--ledger", postgres.url().replace(postgres.password, "wrong-secret"), check=False)
    assert done.returncode == 1
    assert "password authentication failed" in done.stderr
    assert "wrong-secret" not in done.stderr


def test_an_error_that_cannot_pass_is_no_outage(make_job, postgres, on_postgres):
    too_many_columns = sql.text("SELECT " + ", ".join(["1"] * 2_000))
    with pytest.raises(LabelsieveError) as raised, make_job(**on_postgres).ledger.database.reading() as connection:
        connection.execute(too_many_columns)
    assert type(raised.value) is LabelsieveError
    for url in (postgres.url().replace(postgres.password, "wrong"), postgres.url("missing")):
        with pytest.raises(LabelsieveError) as raised:
            Ledger(Settings(ledger=url))
        assert type(raised.value) is LabelsieveError
