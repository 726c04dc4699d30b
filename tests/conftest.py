import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.support.job import Job

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
threadpool_limits(1)


@pytest.fixture
def make_job(tmp_path):
    """Makes jobs under one home, which is `tmp_path / "home"`."""
    jobs = []

    def make(**values):
        jobs.append(Job(tmp_path / "home", **values))
        return jobs[-1]

    yield make
    for job in jobs:
        job.close()
