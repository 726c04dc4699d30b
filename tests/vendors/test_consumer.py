"""The consumer that vendors are given as an example."""

import subprocess
import sys
from pathlib import Path

import pytest

from labelsieve.schemas.records import Topic
from tests.support.command import wait_for
from tests.vendors.support import asked, labels_held

EXAMPLE = Path(__file__).parents[2] / "examples" / "vendor.py"


@pytest.mark.kafka
@pytest.mark.slow
def test_the_documented_consumer_answers_each_request_once(make_job, on_kafka, tmp_path):
    source = EXAMPLE.read_text()
    (tmp_path / "vendor.py").write_text(source.replace('"labelsieve.', f'"{on_kafka["topic_prefix"]}'))
    job = make_job(rate=1, **on_kafka)
    requests, _ = asked(job, 6, text="a cat")
    job.send(Topic.LABEL_REQUESTS, *requests)
    # There are lines for six questions only, so a seventh would end the program.
    (tmp_path / "typed").write_text("cat\n" * 5 + "\n")
    arguments = [sys.executable, "vendor.py", on_kafka["bootstrap_servers"]]
    with (tmp_path / "typed").open() as typed, subprocess.Popen(arguments, cwd=tmp_path, stdin=typed) as vendor:
        try:
            wait_for(lambda: vendor.poll() is not None or len(job.rows(Topic.LABELS)) == 12, 120)
            assert vendor.poll() is None
        finally:
            vendor.kill()
    job.run()
    assert list(labels_held(job).values()) == ["cat"] * 5
    assert (job.stats().statuses["skipped"], job.stats().repeated_answers, job.dead_letters) == (1, 6, [])
