"""Where the demo runs: in the given home, unless that holds anything of a real job's."""

from pathlib import Path

from ...ledger.database import sqlite
from ...ledger.ledger import Ledger
from ...ledger.stores.offsets import RECOVERED_TOPICS, note_known
from ...messaging.topics.interface import Topics
from ...messaging.topics.local import every_value
from ...schemas.codecs.samples import decode_samples
from ...schemas.elements import Record
from ...schemas.errors import LabelsieveError
from ...schemas.partition import NO_STREAM, Partition
from ...schemas.records import RAW_TOPICS, Topic

STREAM, SENSOR_STREAM = "demo-digits", "demo-presses"
BATCH_PREFIX = "demo-"
_LEDGER, _TOPICS = "ledger.db", "topics.db"


def claim_home(home: Path, *, spoken_for: bool = False) -> Path:
    """Return an empty home for the demo: `home` itself, or else its folder `demo`. An earlier demo there is removed."""
    for folder in [home / "demo"] if spoken_for else [home, home / "demo"]:
        files = [folder / name for name in (_LEDGER, _TOPICS)]
        if _only_demo_streams(folder) and _only_demo_samples(folder) and not any(map(_in_use, files)):
            for file in files:
                file.unlink(missing_ok=True)
            return folder
    raise LabelsieveError(
        f"{home} has no room for the demo beside the jobs that it holds or runs; give the demo another --home"
    )


def pass_over_earlier_demos(ledger: Ledger, topics: Topics) -> None:
    """Start a new ledger at the topics' ends. On Kafka, they still hold what earlier demos sent."""
    ledger.meet(topics.ends(topics.partitions(Topic.SAMPLES, Topic.LABELS, *ledger.settings.raw_topics)))
    note_known(ledger, topics.ends(topics.partitions(*RECOVERED_TOPICS)))


def _only_demo_streams(folder: Path) -> bool:
    if not (folder / _LEDGER).exists():
        return True
    return sqlite.stream_names(folder / _LEDGER) in ({NO_STREAM, STREAM}, {NO_STREAM, SENSOR_STREAM})


def _only_demo_samples(folder: Path) -> bool:
    """Return whether the topics hold no real input, which may wait for a job that has not run yet."""
    path = folder / _TOPICS
    if not path.exists():
        return True
    if not all(SENSOR_STREAM.encode() in value for topic in RAW_TOPICS for value in every_value(path, topic)):
        return False
    return all(
        piece.stream == SENSOR_STREAM or (piece.stream == STREAM and (piece.batch or "").startswith(BATCH_PREFIX))
        for value in every_value(path, Topic.SAMPLES)
        for piece in decode_samples([Record(Partition(Topic.SAMPLES, 0), 0, 0, value)])
    )


def _in_use(database: Path) -> bool:
    """Return whether another process has a database open. The last to close it removes its write-ahead log."""
    return Path(f"{database}-wal").exists()
