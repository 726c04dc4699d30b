"""Takes back into a ledger that was restored from a backup what the job bought and fitted since."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from ..labeling import votes
from ..labeling.labels import Label
from ..labeling.requests import Request, TieBreak
from ..learning.selection.candidate_pool import Status
from ..learning.selection.select import TIE_BREAK
from ..schemas.clock import seconds_of
from ..schemas.identity import text_key
from ..schemas.label_sets import label_text
from ..schemas.partition import Partition
from ..schemas.records import LabelRequest, Topic, VersionNote
from .database.tables import outputs, streams
from .intake import add_features, take_shortlists
from .ledger import Ledger
from .remembered import remembered
from .stores import versions
from .stores.spending import DAY, spend
from .stores.streams import StreamTransaction

RECOVERED_TOPICS = Topic.LABEL_REQUESTS, Topic.MODEL_VERSIONS


def known_offsets(ledger: Ledger, wanted: Sequence[Partition]) -> dict[Partition, int]:
    """The offsets below which the ledger has everything, in those of the partitions that it has met."""
    with ledger.database.reading() as connection:
        known = {row.name: row.known for row in connection.execute(sql.select(outputs))}
    return {each: known[str(each)] for each in wanted if str(each) in known}


def note_known(
    ledger: Ledger, connection: Connection, ends: Mapping[Partition, int], lost: Mapping[Partition, int] | None = None
) -> None:
    """The offsets only rise. `lost` counts records below them that could not be read."""
    for each, end in sorted(ends.items()):
        missed = (lost or {}).get(each, 0)
        insert = ledger.database.insert(outputs).values(name=str(each), known=end, lost=missed)
        changes = {"known": end, "lost": outputs.c.lost + missed}
        connection.execute(
            insert.on_conflict_do_update(index_elements=["name"], set_=changes, where=outputs.c.known < end)
        )


def forget_known(ledger: Ledger, partitions: Sequence[Partition]) -> None:
    with ledger.database.writing() as connection:
        connection.execute(outputs.update().where(outputs.c.name.in_(list(map(str, partitions)))).values(known=0))


def lost_outputs(ledger: Ledger, *, accept: bool = False) -> int:
    """How many records could not be checked against the ledger. Nothing is bought until that is accepted."""
    with ledger.database.writing() as connection:
        lost = int(connection.scalar(sql.select(sql.func.sum(outputs.c.lost))) or 0)
        if accept and lost:
            connection.execute(outputs.update().values(lost=0))
            connection.execute(streams.update().values(sequence=streams.c.sequence + 1))
    return lost


def recover_requests(ledger: Ledger, step: StreamTransaction, sent: Sequence[LabelRequest]) -> int:
    """Returns how many the ledger lacked. Their answers count at once, and are fitted when the features come."""
    stats, price = step.stats, step.settings.price
    keys = [text_key(message["sample_id"]) for message in sent]
    requests, labels = step.requests.find(keys), step.labels.find(keys)
    changed, paid = set(), Counter[float]()
    for key, message in zip(keys, sent, strict=True):
        at, due_at, reason = seconds_of(message["requested_at"]), seconds_of(message["due_at"]), message["reason"]
        if reason == TIE_BREAK:
            if key not in requests or requests[key].tie_break == TieBreak.BOUGHT:
                continue
            votes.open_tie_break(requests[key], stats, step.now, due_at)
        elif key in requests:
            continue
        else:
            label = labels.setdefault(key, Label(key, message["sample_id"], message["task"], stats.samples))
            label.source, label.time, label.uri, label.text = (
                message["source"],
                message["time"],
                message["uri"],
                message["text"],
            )
            label.price, label.revision = None if price is None else price * message["votes"], step.revision
            guess = label_text(message.get("suggested_labels")) or message["suggested"]
            arrivals = step.classes(label.task).state.arrivals
            requests[key] = Request(
                stats.requested, key, label.sample_id, label.task, reason, label.seen_at, at, due_at, message["votes"],
                guess, message["batch"], message["confidence"], message["model_version"], None, price,
                offered=max((arrivals.get(name, 0) for name in message["classes"]), default=0),
            )  # fmt: skip
            stats.statuses["pending"] += 1
            stats.recovered_requests += 1
        changed.add(key)
        stats.reasons[reason] = stats.reasons.get(reason, 0) + 1
        paid[at - at % DAY] += message["votes"]
    if not changed:
        return 0

    stats.awaits_features = True
    step.requests.put(requests[key] for key in changed)
    step.labels.put(labels[key] for key in changed)
    take_shortlists(step)
    labels = step.labels.find(changed)
    for samples in remembered(step, np.array(list(changed), np.int64)):
        add_features(step, samples, labels)
    step.put_labels(labels.values())
    step.pool.mark(np.array(list(changed), np.int64), Status.ASKED)
    step.pay(paid.total())
    # The days on which they were bought have paid for them, and no cap can undo that.
    step.bought = 0
    for day, count in paid.items():
        spend(ledger.database, step.connection, step.name, day, count, count * (price or 0), None)
    return len(changed)


def recover_versions(step: StreamTransaction, notes: Sequence[VersionNote]) -> int:
    """Their weights are lost, but their numbers are never used again."""
    last = versions.last_number(step.connection, step.name)
    missing = {note["version"]: note for note in notes if note["version"] > last}
    for note in missing.values():
        versions.add_version(step.connection, note, None)
    if missing:
        step.stats.fit_soon()
        step.changed = True
    return len(missing)
