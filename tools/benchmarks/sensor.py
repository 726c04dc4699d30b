"""Sensor extraction: its time beside a bare read of the file, and what the job makes of its features.

    python -m tools.benchmarks.sensor speed
    python -m tools.benchmarks.sensor replay READINGS --window 2.56 --hop 1.28

For `replay`, the file needs `label` and `split`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
from pyarrow import csv

from labelsieve import SensorFeatures, Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.raw import encode_readings
from labelsieve.schemas.elements import Message
from labelsieve.schemas.records import Topic

COMMAND = [sys.executable, "-m", "labelsieve.cli"]
# A child's peak memory starts at its parent's, so a small process in between does the measuring.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
)
CHANNELS = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"]
ROWS, HERTZ, START = 2_000_000, 50, 1_741_942_800


def measured(*arguments: object) -> tuple[float, float]:
    """A command's CPU seconds and peak megabytes."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *COMMAND, *map(str, arguments)])
    seconds, peak = map(float, output.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def motion(rows: int) -> np.ndarray:
    waves = np.sin(0.3 * np.outer(np.arange(rows), np.arange(1, len(CHANNELS) + 1)))
    return np.random.default_rng(0).normal(waves, 0.3).round(4)


def write_readings(path: Path, rows: int, sources: int = 1, jitter: float = 0) -> Path:
    numbers = np.arange(rows)
    milliseconds = 1_000 * (START + (numbers // sources + np.random.default_rng(0).normal(0, jitter, rows)) / HERTZ)
    columns = {"time": pa.array(milliseconds.round().astype(np.int64), pa.timestamp("ms"))}
    columns |= {"device": numbers % sources} if sources > 1 else {}
    csv.write_csv(pa.table(columns | dict(zip(CHANNELS, motion(rows).T, strict=True))), path)
    return path


def bare_read(path: Path) -> float:
    start = time.process_time()
    csv.read_csv(path, csv.ReadOptions(use_threads=False))
    return time.process_time() - start


def through_the_job(scratch: Path, sources: int, seconds: int) -> list[str]:
    """As many readings as the first file has, from their topic to their predictions."""
    settings = Settings(home=Path(tempfile.mkdtemp(dir=scratch)))
    (config := settings.home / "labelsieve.toml").write_text("[sensor]\nwindow = 2\n")
    values = motion(rows := seconds * HERTZ)
    with open_topics(settings) as topics:
        topics.create(Topic.READINGS)
        for turn in range(ROWS // rows // sources):
            times = START + turn * seconds + np.arange(rows) / HERTZ
            bursts = (encode_readings("s", str(n), CHANNELS, times, values + n + turn, None) for n in range(sources))
            topics.send([Message(Topic.READINGS, None, value) for own in bursts for value in own])
    used, peak = measured("run", "--until-idle", "--home", settings.home, "--config", config)
    idle = measured("run", "--until-idle", "--home", settings.home / "empty", "--config", config)[0]
    return [f"{used:.1f} s, of which {idle:.1f} s to start;", f"{peak:.0f} MB"]


def speed(scratch: Path) -> None:
    for name, readings, flags in (
        ("2 million rows", {}, []),
        ("  statistics", {}, ["--features", "statistics"]),
        ("  overlap by half", {}, ["--hop", 1]),
        ("  uneven times", {"jitter": 0.2}, []),
        ("  5,000 sources", {"sources": 5_000}, []),
        ("10 million rows", {"rows": 5 * ROWS}, []),
    ):
        path = write_readings(scratch / "readings.csv", **{"rows": ROWS} | readings)
        seconds, peak = measured("features", "sensor", path, "--window", 2, "--out", scratch / "out", *flags)
        floor = min(bare_read(path) for _ in range(3))
        print(f"{name:18} {seconds:5.1f} s, {seconds / floor:4.1f} × Arrow's read, {peak:.0f} MB", flush=True)
    for sources, seconds in ((1, 100), (100, 1), (10_000, 1)):
        print(f"the job, bursts of {seconds} s from {sources:,} sources: ", *through_the_job(scratch, sources, seconds))
    for burst in (HERTZ, 100 * HERTZ):
        rows, sensor = 2_000 * HERTZ, SensorFeatures(CHANNELS, 2)
        times, values, start = START + np.arange(rows) / HERTZ, motion(rows), time.process_time()
        for at in range(0, rows, burst):
            sensor.add(times[at : at + burst], values[at : at + burst])
        print(f"SensorFeatures.add, {burst:,} readings a call: {rows / (time.process_time() - start):,.0f} a second")


def replay(scratch: Path, given: argparse.Namespace) -> None:
    for features in ("full", "statistics"):
        lengths = ["--window", given.window, "--hop", given.hop or given.window]
        measured("features", "sensor", given.readings, *lengths, "--features", features, "--out", scratch / "windows")
        for rate in (0.1, 0.2):
            accuracies, costs = [], []
            for seed in range(given.seeds):
                costs.append(measured("replay", scratch / "windows", "--rate", rate, "--seed", seed, "--out", scratch))
                accuracies.append(json.loads((scratch / "report.json").read_text())["runs"][0]["accuracy"])
            seconds, peak = np.mean(costs, axis=0)
            each = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
            print(
                f"{features}, {rate:.0%} of labels: {mean(accuracies):.1%} ({each}), {seconds:.0f} s, {peak:.0f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("speed")
    replaying = modes.add_parser("replay")
    replaying.add_argument("readings", type=Path)
    replaying.add_argument("--window", type=float, required=True)
    replaying.add_argument("--hop", type=float)
    replaying.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch)) if given.mode == "speed" else replay(Path(scratch), given)


if __name__ == "__main__":
    main()
