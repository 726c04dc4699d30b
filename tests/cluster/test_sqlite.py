"""SQLite as people have it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sql

from labelsieve import LabelsieveError
from labelsieve.pipelines.flink.java import NotInstalled
from labelsieve.schemas.errors import Outage
from labelsieve.schemas.records import Topic
from tests.support.command import labelsieve
from tests.support.data import blobs
from tests.support.needs import unavailable
from tests.support.servers import environment
from tools.servers.old_sqlite import old_sqlite


@pytest.mark.slow
def test_the_loop_runs_on_sqlite_3_34(make_job, tmp_path):
    try:
        env = old_sqlite(tmp_path / "sqlite") | environment(home=tmp_path / "home", rate=0.1)
    except NotInstalled as error:
        unavailable(str(error))
    version = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(version, env=os.environ | env).startswith(b"3.34.")
    # The old library makes the ledger.
    labelsieve("run", "--until-idle", env=env, timeout=60)
    job = make_job(rate=0.1)
    samples, truth = blobs(100)
    job.publish(samples)
    labelsieve("run", "--until-idle", env=env, timeout=60)
    asked = job.requests
    job.answer(asked, truth)
    for command in (["run", "--until-idle"], ["status"], ["report", "--out", tmp_path / "report.html"]):
        labelsieve(*command, env=env, timeout=60)
    assert job.versions[-1]["human_labels"] == len(asked) > 0


def test_only_an_error_that_can_pass_is_an_outage(make_job):
    job = make_job()

    def failure(*statements):
        with pytest.raises(LabelsieveError) as raised, job.ledger.database.reading() as connection:  # noqa: PT012
            for statement in statements:
                connection.execute(sql.text(statement))
        return type(raised.value)

    with closing(sqlite3.connect(job.settings.home / "ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert failure("PRAGMA busy_timeout = 0", "CREATE TABLE t (a)") is Outage
    assert failure("PRAGMA max_page_count = 1", "CREATE TABLE t AS SELECT zeroblob(9999999)") is Outage
    assert failure("SYNTAX OF A LATER RELEASE") is LabelsieveError
    assert failure("PRAGMA query_only = ON", "CREATE TABLE t (a)") is LabelsieveError

    with closing(sqlite3.connect(job.settings.home / "topics.db")) as other:
        other.execute("DROP TABLE records")
    with pytest.raises(LabelsieveError, match="no such table") as raised:
        job.send(Topic.SAMPLES, b"{}")
    assert type(raised.value) is LabelsieveError
