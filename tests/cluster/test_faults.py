"""The short form of the fault run."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.kafka
@pytest.mark.postgres
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("kafka", "postgres")
@pytest.mark.parametrize(
    "flags", [["--kills=6", "--frames"], pytest.param(["--kills=4", "--flink"], marks=pytest.mark.flink)]
)
def test_the_promises_survive_kills_and_outages(flags):
    command = [sys.executable, "-m", "tools.benchmarks.faults", *flags, "--outage-seconds=3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "every budget held" in done.stdout
