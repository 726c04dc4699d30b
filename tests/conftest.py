import gc
import os
import runpy
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from types import MethodType
from unittest import mock

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from labelsieve.datasets.storage.paths import to_path
from labelsieve.pipelines.beam_import import import_beam
from tests.support.servers import running
from tools.servers.kafka import Kafka
from tools.servers.postgres import Postgres
from tools.servers.s3 import S3

_CLOCK = Path(__file__).parent / "support" / "clock"
_MORNING_IN_MID_MONTH = datetime(2030, 6, 10, 6, tzinfo=UTC).timestamp()
_SHIFT = _MORNING_IN_MID_MONTH - time.time()
_ON_REAL_TIME = {"kafka", "s3", "flink", "label_studio"}
runpy.run_path(str(_CLOCK / "sitecustomize.py"))
import_beam()
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_CLOCK)]))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
threadpool_limits(1)
# Every full collection scans the loaded libraries. At the default threshold that is up to a sixth of a test.
gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """No test meets the end of a day or month by chance. Servers check signatures and timestamps by their own clock."""
    needs = {*item.fixturenames, *(marker.name for marker in item.iter_markers())}
    os.environ["TESTS_CLOCK_SHIFT"] = str(0 if needs & _ON_REAL_TIME else _SHIFT)


@pytest.fixture(scope="session", autouse=True)
def _quick_pipeline_starts():
    """Beam reads the signature of every method of every DoFn many times, which is half the cost of a short run."""
    from apache_beam.transforms import core

    read, known = core.get_function_args_defaults, {}

    def remembered(function):
        if not isinstance(function, MethodType):
            return read(function)
        return known.get(function.__func__) or known.setdefault(function.__func__, read(function))

    with mock.patch.object(core, "get_function_args_defaults", remembered):
        yield


@pytest.fixture
def make_job(tmp_path):
    """Makes jobs under one home, which is `tmp_path / "home"`."""
    # Only after `import_beam`, which keeps Beam from loading PyTorch.
    from tests.support.job import Job

    jobs = []

    def make(**values):
        jobs.append(Job(tmp_path / "home", **values))
        return jobs[-1]

    yield make
    for job in jobs:
        job.close()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A real broker that tests share. Its address is `kafka.address`."""
    with running(Kafka(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker


@pytest.fixture
def on_kafka(kafka):
    """Settings for topics of this test's own on the shared broker: `make_job(**on_kafka)`."""
    return {"bootstrap_servers": kafka.address, "topic_prefix": f"{uuid.uuid4().hex[:8]}."}


@pytest.fixture(scope="session")
def postgres():
    """A real server that tests share. It may run as another user, who cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory() as folder, running(Postgres(Path(folder))) as server:
        yield server


@pytest.fixture
def on_postgres(postgres):
    """Settings for a ledger of this test's own on the shared server: `make_job(**on_postgres)`."""
    return {"ledger": postgres.new_database()}


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real server that tests share."""
    with running(S3(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    """A new bucket's path. This process and its commands reach it by their environment."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    (path := to_path(f"s3://b-{uuid.uuid4().hex[:8]}")).mkdir()
    return path
