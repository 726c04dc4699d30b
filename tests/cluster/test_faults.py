"""The short form of the fault run."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.needs import unavailable


@pytest.mark.slow
@pytest.mark.kafka
@pytest.mark.postgres
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("kafka", "postgres")
@pytest.mark.parametrize(
    "flags", [["--kills=6", "--frames"], pytest.param(["--kills=4", "--flink"], marks=pytest.mark.flink)]
)
def test_the_promises_survive_kills_and_outages(flags):
    if "--frames" in flags and not (find_spec("torch") and find_spec("av")):
        unavailable("frames need the video extra")
    command = [sys.executable, "-m", "tools.benchmarks.faults", *flags, "--outage-seconds=3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "every budget held" in done.stdout
