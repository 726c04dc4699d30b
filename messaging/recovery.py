"""Checks the output topics against the ledger before anything is bought or edited."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..ledger.ledger import Ledger
from ..ledger.stores import offsets, outbox
from ..ledger.stores.streams import SqlStreams
from ..schemas.edits import Edit
from ..schemas.errors import EditsMissing, NotAuthorized
from ..schemas.identity import parse_request_id, stream_tag, text_key
from ..schemas.partition import Partition
from ..schemas.records import LabelRequest, Topic, VersionNote
from ..stages.edits.apply import recover_edits
from ..stages.recovery import recover_requests, recover_versions
from ..stages.work import StreamWork
from .topics.interface import Topics

_log = logging.getLogger(__name__)
_REQUEST, _NOTE = TypeAdapter(LabelRequest), TypeAdapter(VersionNote)
_Offsets = Mapping[Partition, int]
_Parse = Callable[[bytes], tuple[str, Any] | None]
"""Returns a record's stream and content, or None if the job did not write it."""
_TakeBack = Callable[[StreamWork, list[Any]], int]


def recover(
    topics: Topics, streams: SqlStreams, shard_count: int, *, must_read: bool = True, may_lack_edits: bool = False
) -> None:
    """Take back into the ledger the versions, edits and requests that their topics have and it lacks.

    The ledger notes how far it knows these topics, so there is nothing to read unless it crashed or was restored.
    With `must_read`, requests that this user may not read count as lost. Otherwise it raises NotAuthorized.
    Edits that are lost raise EditsMissing, unless it `may_lack_edits`.
    """
    ledger, partitions = streams.ledger, topics.partitions(*offsets.RECOVERED_TOPICS)
    known, ends = offsets.known_offsets(ledger, partitions), topics.ends(partitions)
    if known == ends:
        return
    starts = topics.starts(partitions)
    known = _without_truncated(ledger, known, ends)
    dropped_edits = sum(_unknown_below(starts, known, Topic.EDITS).values())
    if dropped_edits and not may_lack_edits:
        raise EditsMissing(f"up to {dropped_edits:,} edits")
    # A version that is lost costs no money.
    lost_requests = _unknown_below(starts, known, Topic.LABEL_REQUESTS)
    firsts = {partition: max(known.get(partition, 0), starts[partition]) for partition in partitions}

    taken_back: Counter[Topic] = Counter()
    for topic, parse, take_back in _steps(may_lack_edits=may_lack_edits):
        try:
            for stream, records in _unknown_records(topics, topic, firsts, ends, parse):
                taken_back[topic] += _take_back(streams, stream, shard_count, take_back, records)
        except NotAuthorized:
            if topic == Topic.EDITS or not must_read:
                raise
            # Messages that were sent just before a crash are still in the outbox, and explain the difference.
            if topic == Topic.LABEL_REQUESTS and not outbox.unsent(ledger, streams.clock()):
                lost_requests = _unknown_below(ends, known, topic)
    offsets.note_known(ledger, ends, lost_requests)
    _report(taken_back, sum(lost_requests.values()))


def _steps(*, may_lack_edits: bool) -> list[tuple[Topic, _Parse, _TakeBack]]:
    """Return each topic with what reads its records and what takes them back.

    The order matters: a rollback needs the version numbers, and a request needs to know what was erased after it.
    """
    return [
        (Topic.MODEL_VERSIONS, _note, recover_versions),
        (Topic.EDITS, _edit, partial(recover_edits, may_skip=may_lack_edits)),
        (Topic.LABEL_REQUESTS, _request, recover_requests),
    ]


def _without_truncated(ledger: Ledger, known: _Offsets, ends: _Offsets) -> dict[Partition, int]:
    """Forget how far the ledger knew the partitions that now end earlier, and return the offsets of the others."""
    truncated = [partition for partition, offset in known.items() if offset > ends[partition]]
    if truncated:
        offsets.forget_known(ledger, truncated)
    return {partition: offset for partition, offset in known.items() if partition not in truncated}


def _unknown_below(limits: _Offsets, known: _Offsets, topic: Topic) -> dict[Partition, int]:
    """Return, by partition of a topic, how many records below the `limits` the ledger does not know."""
    return {partition: max(limits[partition] - at, 0) for partition, at in known.items() if partition.topic == topic}


def _unknown_records(
    topics: Topics, topic: Topic, firsts: _Offsets, ends: _Offsets, parse: _Parse
) -> Iterator[tuple[str, list[Any]]]:
    """Yield a topic's records from the offsets `firsts` to the `ends`, some of one stream at a time."""
    partitions = [partition for partition in firsts if partition.topic == topic]
    positions = {partition: firsts[partition] for partition in partitions if firsts[partition] < ends[partition]}
    polls = _read(topics, positions, ends, parse)
    return _in_order(polls) if topic == Topic.EDITS and len(partitions) > 1 else polls


def _take_back(streams: SqlStreams, stream: str, shard_count: int, take_back: _TakeBack, records: list[Any]) -> int:
    """Give records to their stream, which the ledger may lack too. Return how many were new to it."""
    streams.ledger.register(stream, streams.ledger.settings_of(stream).shards or shard_count, force=True)
    return streams.run(stream, lambda work: take_back(work, records))


def _read(topics: Topics, positions: _Offsets, ends: _Offsets, parse: _Parse) -> Iterator[tuple[str, list[Any]]]:
    """Yield a poll's records at a time, by stream. What is not the job's own is passed over."""
    if not positions:
        return
    with closing(topics.reader()) as reader:
        reader.seek(positions)
        while any(at < ends[partition] for partition, at in reader.positions().items()):
            by_stream = defaultdict(list)
            for record in reader.poll(0.2):
                with suppress(ValidationError):
                    if parsed := parse(record.value):
                        by_stream[parsed[0]].append(parsed[1])
            yield from by_stream.items()


def _in_order(polls: Iterator[tuple[str, list[Edit]]]) -> Iterator[tuple[str, list[Edit]]]:
    """Yield each stream's edits by number. Their keys spread them, if someone made the topic with many partitions."""
    by_stream: defaultdict[str, list[Edit]] = defaultdict(list)
    for stream, edits in polls:
        by_stream[stream] += edits
    for stream, edits in by_stream.items():
        yield stream, sorted(edits, key=lambda edit: edit.number)


def _note(value: bytes) -> tuple[str, VersionNote]:
    note = _NOTE.validate_json(value)
    return note["stream"], note


def _edit(value: bytes) -> tuple[str, Edit]:
    edit = Edit.model_validate_json(value)
    return edit.stream, edit


def _request(value: bytes) -> tuple[str, LabelRequest] | None:
    request = _REQUEST.validate_json(value)
    target = stream_tag(request["stream"]), text_key(request["sample_id"])
    return (request["stream"], request) if parse_request_id(request["request_id"]) == target else None


def _report(taken_back: Counter[Topic], lost: int) -> None:
    if taken_back.total():
        _log.warning(
            "the ledger is older than its topics: took back %d requests, %d version numbers and %d edits",
            *(taken_back[topic] for topic in offsets.RECOVERED_TOPICS),
        )
    if lost:
        _log.warning(
            "nothing is bought until `labelsieve accept-gap`: the ledger does not know %d records of label-requests,"
            " which retention has dropped or the job may not read",
            lost,
        )
