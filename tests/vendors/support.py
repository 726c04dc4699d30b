"""What the tests of vendors share."""

from types import SimpleNamespace

import sqlalchemy as sql
from typer.testing import CliRunner

from labelsieve import LabelsieveError
from labelsieve.cli.main import app
from labelsieve.labeling.classes import classes_of
from labelsieve.labeling.kinds import task_kind
from labelsieve.labeling.targets import decode
from labelsieve.ledger.database.tables import requests
from tests.support.data import blobs


def asked(job, count, stream="s", first=0, **fields):
    """Publish a batch. Returns the requests that it led to, in the samples' order, and the true labels."""
    samples, truth = blobs(count, first=first, **fields)
    job.publish(samples, f"b{first}", stream)
    job.run()
    by_id = {request["sample_id"]: request for request in job.ledger.open_requests(stream)}
    return [by_id[each] for each in truth if each in by_id], truth


def labels_held(job, stream="s"):
    """The labels that requests' votes give, by sample id."""
    row = next(each for each in job.ledger.streams() if each.name == stream)
    query = sql.select(requests.c.sample_id, requests.c.task, requests.c.label).where(requests.c.stream == stream)
    with job.ledger.database.reading() as connection:
        held = {
            sample: task_kind(classes_of(task, row.stats, row.settings)).current_text(decode(label))
            for sample, task, label in connection.execute(query)
        }
    return {sample: label for sample, label in held.items() if label is not None}


def command(job, *arguments, fails=False, env=None):
    """Run a command in this process, which spares the start-up."""
    done = CliRunner().invoke(app, [*map(str, arguments), "--home", str(job.settings.home)], env=env)
    if done.exception and not (fails and isinstance(done.exception, LabelsieveError)):
        raise AssertionError(done.stderr) from done.exception
    assert bool(done.exception) == fails, done.stdout
    return SimpleNamespace(stdout=done.stdout, stderr=done.stderr, error=str(done.exception))
