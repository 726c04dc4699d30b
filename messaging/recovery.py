"""Checks the output topics against the ledger before anything is bought or edited."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..ledger.stores import offsets, outbox
from ..ledger.stores.streams import SqlStreams
from ..schemas.edits import Edit
from ..schemas.errors import EditsMissing, NotAuthorized
from ..schemas.identity import parse_request_id, stream_tag, text_key
from ..schemas.partition import Partition
from ..schemas.records import LabelRequest, Topic, VersionNote
from ..stages.edits.apply import recover_edits
from ..stages.recovery import recover_requests, recover_versions
from .topics.interface import Topics

_log = logging.getLogger(__name__)
_REQUEST, _NOTE = TypeAdapter(LabelRequest), TypeAdapter(VersionNote)


def recover(
    topics: Topics, streams: SqlStreams, shard_count: int, *, must_read: bool = True, may_lack_edits: bool = False
) -> None:
    """The ledger notes how far it knows these topics, so there is nothing to read unless it crashed or was restored.

    With `must_read`, requests that this user may not read count as lost. Otherwise it raises NotAuthorized.
    Edits that are lost raise EditsMissing, unless it `may_lack_edits`.
    """
    ledger, partitions = streams.ledger, topics.partitions(*offsets.RECOVERED_TOPICS)
    known, ends = offsets.known_offsets(ledger, partitions), topics.ends(partitions)
    if known == ends:
        return
    starts = topics.starts(partitions)
    if truncated := [each for each, at in known.items() if at > ends[each]]:
        offsets.forget_known(ledger, truncated)
        known = {each: at for each, at in known.items() if each not in truncated}
    dropped_edits = sum(max(starts[each] - known[each], 0) for each in known if each.topic == Topic.EDITS)
    if dropped_edits and not may_lack_edits:
        raise EditsMissing(f"up to {dropped_edits:,} edits")
    # A version that is lost costs no money.
    bought = [each for each in known if each.topic == Topic.LABEL_REQUESTS]
    lost = {each: max(starts[each] - known[each], 0) for each in bought}
    positions = {each: at for each in partitions if (at := max(known.get(each, 0), starts[each])) < ends[each]}
    found: Counter[Topic] = Counter()
    # A rollback needs the version numbers, and a request needs to know what was erased after it.
    for topic, parse, take_back in _STEPS:
        options = {"may_skip": may_lack_edits} if topic == Topic.EDITS else {}
        try:
            for stream, records in _read(
                topics, {p: at for p, at in positions.items() if p.topic == topic}, ends, parse
            ):
                ledger.register(stream, ledger.settings_of(stream).shards or shard_count, force=True)
                found[topic] += streams.run(stream, partial(take_back, found=records, **options))
        except NotAuthorized:
            if topic == Topic.EDITS or not must_read:
                raise
            # Messages that were sent just before a crash are still in the outbox, and explain the difference.
            if topic == Topic.LABEL_REQUESTS and not outbox.unsent(ledger, streams.clock()):
                lost = {each: ends[each] - known[each] for each in bought}
    offsets.note_known(ledger, ends, lost)
    _report(found, sum(lost.values()))


def _read(
    topics: Topics,
    positions: Mapping[Partition, int],
    ends: Mapping[Partition, int],
    parse: Callable[[bytes], tuple[str, Any] | None],
) -> Iterator[tuple[str, list[Any]]]:
    """A poll's records at a time, by stream. What is not the job's own is passed over."""
    if not positions:
        return
    with closing(topics.reader()) as reader:
        reader.seek(positions)
        while any(at < ends[each] for each, at in reader.positions().items()):
            by_stream = defaultdict(list)
            for record in reader.poll(0.2):
                with suppress(ValidationError):
                    if parsed := parse(record.value):
                        by_stream[parsed[0]].append(parsed[1])
            yield from by_stream.items()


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


_STEPS: list[tuple[Topic, Callable[[bytes], tuple[str, Any] | None], Callable[..., int]]] = [
    (Topic.MODEL_VERSIONS, _note, recover_versions),
    (Topic.EDITS, _edit, recover_edits),
    (Topic.LABEL_REQUESTS, _request, recover_requests),
]


def _report(found: Counter[Topic], lost: int) -> None:
    if found.total():
        _log.warning(
            "the ledger is older than its topics: took back %d requests, %d version numbers and %d edits",
            *(found[topic] for topic in offsets.RECOVERED_TOPICS),
        )
    if lost:
        _log.warning(
            "nothing is bought until `labelsieve accept-gap`: the ledger does not know %d records of label-requests,"
            " which retention has dropped or the job may not read",
            lost,
        )
