"""Sends files of readings, or footage, to the job as they are."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from ..datasets.columns import Columns
from ..datasets.readings import ReadingFiles
from ..datasets.spool import Spool
from ..schemas.errors import LabelsieveError
from ..schemas.extract_settings import SensorSettings, VideoSettings
from ..schemas.extraction import FIRST_DATE
from .publisher import Publisher


def publish_readings(
    publisher: Publisher, files: Sequence[Path], columns: Columns, settings: SensorSettings
) -> Iterator[int]:
    """Each recording in order, read as `features sensor` reads it. Yields how many readings each send held."""
    with tempfile.TemporaryDirectory() as folder, closing(Spool(Path(folder) / "readings", settings.window)) as spool:
        read = ReadingFiles(spool, columns)
        for _ in read.read(files):
            yield 0
        if not read.readings:
            raise LabelsieveError(f"{files[0]}: there is no reading with a time in it")
        wanted = columns.features_in(read.channels, files[0]) or read.channels
        if absent := set(settings.channels or ()) - set(wanted):
            raise LabelsieveError(f"{files[0]}: lacks the channel {min(absent)!r}, which the stream's settings name")
        sent, in_id = (
            [read.channels.index(name) for name in own] for own in (wanted, sorted(read.in_id, key=str.casefold))
        )
        for source, blocks in spool.recordings():
            first = None
            for times, values, _ in blocks:
                if first is None and times[0] < FIRST_DATE:
                    first = [times[0].item(), *np.nan_to_num(values[0, in_id]).tolist()]
                publisher.publish_readings(times, values[:, sent], channels=wanted, source=source, first=first)
                yield len(times)


def publish_frames(publisher: Publisher, files: Sequence[Path], settings: VideoSettings) -> Iterator[int]:
    """Images, and a video's frames at the stream's pace."""
    from ..features.video.media import find_media, read_frames

    if not (media := find_media(files)):
        raise LabelsieveError(f"{files[0]}: there is no video or image in it")
    for medium in media:
        if medium.is_image:
            publisher.publish_frame(medium.path.read_bytes(), source=medium.group)
            yield 1
            continue
        last = None
        for frame in read_frames(medium.path):
            if last != (last := round(frame.time, 6) // settings.every if settings.every else frame.number):
                publisher.publish_frame(frame.image(), source=medium.name, time=frame.time)
                yield 1
