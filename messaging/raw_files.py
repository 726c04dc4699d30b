"""Sends files of readings, or footage, to the job as they are."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ..datasets.columns import Columns
from ..datasets.readings.reader import ReadingFiles
from ..datasets.readings.spool import Spool
from ..features.sensor.channel_names import as_in_recipe
from ..features.video.media import Medium, Unreadable, check_image, find_media, read_frames
from ..schemas.arrays import Doubles
from ..schemas.errors import LabelsieveError
from ..schemas.extract_settings import SensorSettings, VideoSettings
from .publisher import Publisher

_LOG = logging.getLogger(__name__)


@dataclass
class Sent:
    """How many readings or frames were published, and what was not."""

    count: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    channels: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    slow_readings: int = 0
    """How many came too long after the one before to share a window with it, and the seconds that is usual there."""
    slow_step: float = 0

    def note_steps(self, steps: Doubles, window: float) -> None:
        """Count the readings of one block that are too far apart for the window."""
        slow = steps[steps > 0.75 * window]
        if len(slow):
            self.slow_readings, self.slow_step = self.slow_readings + len(slow), float(np.median(slow))


def publish_readings(
    publisher: Publisher, files: Sequence[Path], columns: Columns, settings: SensorSettings, show: Callable[[int], None]
) -> Sent:
    """Send each recording in order, read as `features sensor` reads it. `show` is given the count so far."""
    with tempfile.TemporaryDirectory() as folder, closing(Spool(Path(folder) / "readings", settings.window)) as spool:
        read = ReadingFiles(spool, columns, settings.channels or ())
        for _ in read.read(files):
            show(0)
        if not read.readings:
            raise LabelsieveError(f"{files[0]}: there is no reading with a time in it")
        used = read.used(files[0])
        sent = Sent(0, read.faults, as_in_recipe(used, settings.channels or (), files[0]), read.label_columns)
        for source, first, _, (times, values, _) in read.blocks(used):
            publisher.publish_readings(times, values, channels=sent.channels, source=source, first=first)
            sent.count += len(times)
            if not settings.on_change:
                sent.note_steps(np.diff(times), settings.window)
            show(sent.count)
    return sent


def publish_frames(
    publisher: Publisher, files: Sequence[Path], settings: VideoSettings, show: Callable[[int], None]
) -> Sent:
    """Send images, and a video's frames at the stream's pace. `show` is given the count so far.

    An image that cannot be read is logged, and the others go on.
    """
    if not (media := find_media(files)):
        raise LabelsieveError(f"{files[0]}: there is no video or image in it")
    sent = Sent()
    for medium in media:
        if medium.is_image and not _is_readable(medium.path):
            sent.left_out["images that could not be read"] += 1
            continue
        for image, source, time in _frames_of(medium, settings.every):
            try:
                publisher.publish_frame(image, source=source, time=time)
            except LabelsieveError as error:
                raise LabelsieveError(f"{medium.path}: {error}") from None
            sent.count += 1
            show(sent.count)
    if not sent.count:
        raise LabelsieveError("no frame could be read from any file")
    return sent


def _is_readable(image: Path) -> bool:
    try:
        check_image(image)
    except Unreadable as error:
        _LOG.warning(str(error))
        return False
    return True


def _frames_of(medium: Medium, every: float) -> Iterator[tuple[bytes | Image.Image, str, float | None]]:
    """Yield each picture to send, with its source and time."""
    if medium.is_image:
        yield medium.path.read_bytes(), medium.group, None
        return
    last = None
    for frame in read_frames(medium.path):
        interval = round(frame.time, 6) // every if every else frame.number
        if interval != last:
            yield frame.image(), medium.name, frame.time
        last = interval
