"""Runs the real job on a fleet's raw readings, a shift at a time, with an annotator who marks periods."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from ...labeling.stats import StreamStats
from ...ledger.ledger import Ledger
from ...messaging.publisher import Publisher
from ...messaging.retry import STOPPING
from ...messaging.topics import open_topics
from ...schemas.extract_settings import SensorSettings
from ...schemas.records import Answer, LabelRequest, Topic
from ...schemas.settings import Settings
from ..streaming import InProcessJob
from .home import SENSOR_STREAM, pass_over_earlier_demos
from .presses import CHANNELS, SHIFTS, Fleet
from .vendor import SimulatedVendor

_WINDOW_SECONDS = 2
_OPEN_REQUESTS = 8


class ShiftResult(NamedTuple):
    """How things stand once a shift's requests have all been answered and learnt."""

    shift: int
    stats: StreamStats


def for_sensors(settings: Settings) -> Settings:
    """Return the demo's settings for a stream of readings. Its classes are learnt as they appear."""
    sensor = SensorSettings.model_validate({"window": _WINDOW_SECONDS})
    return settings.model_copy(update={"classes": None, "sensor": sensor, "max_open": _OPEN_REQUESTS})


def run_shifts(settings: Settings, fleet: Fleet) -> Iterator[ShiftResult]:
    """Yield the result of each shift, until the last or until STOPPING is set."""

    def answer(request: LabelRequest) -> Answer:
        periods = fleet.periods(request["source"] or "", request["start"] or 0, request["end"] or 0)
        return Answer(request_id=request["request_id"], periods=periods, annotator="simulated")

    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings, create=True))
        ledger.register(SENSOR_STREAM)
        topics = stack.enter_context(open_topics(settings))
        topics.create(Topic.READINGS)
        pass_over_earlier_demos(ledger, topics)
        publisher = stack.enter_context(Publisher(SENSOR_STREAM, settings))
        vendor = stack.enter_context(closing(SimulatedVendor(topics, answer)))
        job = stack.enter_context(InProcessJob(settings, live=False))
        for shift in range(SHIFTS):
            for source, times, values in fleet.readings(shift):
                publisher.publish_readings(times, values, channels=CHANNELS, source=source)
            job.run("idle")
            while ledger.stream(SENSOR_STREAM).stats.requests.pending and not STOPPING.is_set():
                vendor.work(1)
                job.run("idle")
            if STOPPING.is_set():
                return
            yield ShiftResult(shift, ledger.stream(SENSOR_STREAM).stats)
