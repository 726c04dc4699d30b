"""A live producer: readings to the job, which cuts them into windows.

    python examples/live_sensor.py [SECONDS]
    LABELSIEVE_SENSOR__WINDOW=2 labelsieve run --until-idle

It finds the job as the commands do: labelsieve.toml, LABELSIEVE_ variables, or else the folder .labelsieve.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np

from labelsieve import Publisher

HERTZ = 50


def accelerometer(seconds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Stands in for a device on a machine that shakes now and then: a second of readings at a time, with no wait."""
    rng, start = np.random.default_rng(), time.time() - seconds
    for second in range(seconds):
        times = start + second + np.arange(HERTZ) / HERTZ
        shaking = np.sin(2 * np.pi * 7 * times)[:, None] * [0.8, 0.3, 0.1] * (second // 20 % 2)
        yield times, shaking + rng.normal([0, 0, 9.8], 0.05, (HERTZ, 3))


def main(seconds: int = 120) -> None:
    with Publisher("machines") as publisher:
        for times, values in accelerometer(seconds):
            publisher.publish_readings(times, values, channels=["acc_x", "acc_y", "acc_z"], source="press-1")
    print(f"published {seconds * HERTZ} readings")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
