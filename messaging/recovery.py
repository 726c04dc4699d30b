"""Checks the output topics against the ledger before anything is bought."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial

from pydantic import TypeAdapter, ValidationError

from ..ledger import restore
from ..ledger.stores import outbox
from ..ledger.stores.streams import StreamStore
from ..schemas.errors import NotAuthorized
from ..schemas.events import Record
from ..schemas.identity import parse_request_id, stream_tag, text_key
from ..schemas.partition import Partition
from ..schemas.records import LabelRequest, Topic, VersionNote
from .topics.interface import Topics

_log = logging.getLogger(__name__)
_REQUEST, _NOTE = TypeAdapter(LabelRequest), TypeAdapter(VersionNote)


def recover(topics: Topics, store: StreamStore, shard_count: int) -> None:
    """The ledger notes how far it knows these topics, so there is nothing to read unless it crashed or was restored."""
    ledger, partitions = store.ledger, topics.partitions(*restore.RECOVERED_TOPICS)
    known = restore.known_offsets(ledger, partitions)
    ends = topics.ends(partitions)
    if known == ends:
        return
    starts = topics.starts(partitions)
    if truncated := [each for each, at in known.items() if at > ends[each]]:
        restore.forget_known(ledger, truncated)
        known = {each: at for each, at in known.items() if each not in truncated}
    # A version that is lost costs no money.
    bought = [each for each in known if each.topic == Topic.LABEL_REQUESTS]
    lost = {each: max(starts[each] - known[each], 0) for each in bought}
    positions = {each: at for each in partitions if (at := max(known.get(each, 0), starts[each])) < ends[each]}
    try:
        found = _read(topics, store, positions, ends, shard_count) if positions else Counter()
    except NotAuthorized:
        found = Counter()
        # Messages that were sent just before a crash are still in the outbox, and explain the difference.
        if not outbox.unsent(ledger, store.clock()):
            lost = {each: ends[each] - known[each] for each in bought}
    with ledger.database.writing() as connection:
        restore.note_known(ledger, connection, ends, lost)
    if found.total():
        _log.warning(
            "the ledger is older than its topics: took back %d requests and %d version numbers",
            *(found[topic] for topic in restore.RECOVERED_TOPICS),
        )
    if any(lost.values()):
        _log.warning(
            "nothing is bought until `labelsieve accept-gap`: the ledger does not know %d records of label-requests,"
            " which retention has dropped or the job may not read",
            sum(lost.values()),
        )


def _read(
    topics: Topics, store: StreamStore, positions: Mapping[Partition, int], ends: Mapping[Partition, int], shards: int
) -> Counter[Topic]:
    found: Counter[Topic] = Counter()
    notes = defaultdict(list)
    with closing(topics.reader()) as reader:
        reader.seek(positions)
        while any(at < ends[each] for each, at in reader.positions().items()):
            requests = defaultdict(list)
            for record in reader.poll(0.2):
                # Anyone may have written to the topic, and what is not the job's is passed over.
                with suppress(ValidationError):
                    if record.partition.topic == Topic.MODEL_VERSIONS:
                        note = _NOTE.validate_json(record.value)
                        notes[note["stream"]].append(note)
                    elif request := _own_request(record):
                        requests[request["stream"]].append(request)
            for stream, sent in requests.items():
                store.ledger.register(stream, store.ledger.settings_of(stream).shards or shards, force=True)
                found[Topic.LABEL_REQUESTS] += store.run(
                    stream, partial(restore.recover_requests, store.ledger, sent=sent)
                )
    for stream, own in notes.items():
        store.ledger.register(stream, store.ledger.settings_of(stream).shards or shards, force=True)
        found[Topic.MODEL_VERSIONS] += store.run(stream, partial(restore.recover_versions, notes=own))
    return found


def _own_request(record: Record) -> LabelRequest | None:
    request = _REQUEST.validate_json(record.value)
    target = stream_tag(request["stream"]), text_key(request["sample_id"])
    return request if parse_request_id(request["request_id"]) == target else None
