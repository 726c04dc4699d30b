"""Removes samples for good. What was spent, and on which ids, stays on record."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from ...learning.data.rows import Rows
from ...learning.events.series import Series
from ...learning.graph.context import is_from_neighbours, without_neighbours
from ...learning.graph.graph import reach_in_seconds
from ...schemas import limits
from ...schemas.arrays import Doubles, Keys, Mask
from ...schemas.codecs.outputs import without_source
from ...schemas.edits import Change, Edit, Erasure
from ...schemas.elements import Message
from ...schemas.errors import LabelsieveError
from ...schemas.identity import NO_KEY, text_key, text_keys
from ...schemas.records import Topic
from ..label_update import LabelUpdate
from ..work import StreamWork
from . import erased_time
from .redaction import Redaction
from .splitting import message_sized

_KEY_BYTES = 22
"""The most that one key takes in JSON."""
_Neighbours = Callable[[Keys, Doubles], Mask]
"""Tells by their sources and times which rows may have taken features from the erased ones."""


def unknown_names(work: StreamWork, ids: Collection[str], sources: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the ids and the sources of which the ledger has no sign."""
    keys, rules = np.array(list(map(text_key, ids)), np.int64), work.journal.rules()
    is_known = (
        work.labels.among(keys)
        | work.requests.were_made(keys, keys[:0])
        | work.shards.have_seen(keys)
        | rules.is_erased(keys)
    )
    with_readings = work.sources.progress(list(map(text_key, sources)))
    unknown = [
        source
        for source in sources
        if not (source in with_readings or rules.erased_at(text_key(source)) or _keys_of(work, [source]))
    ]
    return [sample_id for sample_id, known in zip(ids, is_known, strict=True) if not known], unknown


def refuse_unknown(stream: str, ids: Sequence[str], sources: Sequence[str]) -> None:
    if ids:
        raise LabelsieveError(f"the stream {stream!r} remembers no sample {ids[0]!r:.80}")
    if sources:
        raise LabelsieveError(f"the stream {stream!r} holds no sample of the source {sources[0]!r:.80}")


def propose(work: StreamWork, ids: Collection[str], sources: Collection[str]) -> tuple[list[Change], set[int]]:
    """Return the changes that erase these samples and sources, and the keys that the ledger knows to be meant.

    A window takes along all windows that share its time.
    """
    unlabelled, of_sources = _unlabelled_rows(work), _keys_of(work, sources)
    times = erased_time.times_of(work, ids, unlabelled)
    keys = {*map(text_key, ids), *of_sources, *erased_time.keys_within(work, times, unlabelled)}
    first, *others = list(message_sized(sorted(keys), _KEY_BYTES * len(sources))) or [[]]
    erasures = [Erasure(keys=first, sources=list(map(text_key, sources))), *(Erasure(keys=part) for part in others)]
    time_parts = list(message_sized(times))
    if len(time_parts) == 1 and len(erasures[0].model_dump_json()) + len(to_json(times)) < limits.PART_BYTES:
        erasures[0].times = times
    else:
        erasures += [Erasure(keys=[], times=part) for part in time_parts]
    return [*erasures, *erased_time.surviving_periods(work, keys - of_sources)], keys


def apply(work: StreamWork, edit: Edit, change: Erasure) -> None:
    """Take the erased samples and sources out of all that the ledger holds, and have the model fitted without them."""
    keys = np.array(change.keys, np.int64)

    def erased(rows: Rows) -> Mask:
        return np.isin(rows.keys, keys) | np.isin(rows.sources, change.sources)

    neighbours = _neighbours(work, keys, change.sources)
    drop_rows(work, erased)
    erased_time.erase_kept(work, change)
    trained = delete_samples(work, change.keys)
    work.erase_sources(change.sources)
    end_events(work, lambda series: np.isin(series["source"], change.sources), are_named=False)
    trained |= _drop_from_training(work, keys, _drop_context(work, neighbours))
    if trained:
        # A version's weights can hold rows that it was fitted on.
        work.stats.backlog = work.stats.backlog.learnt_samples_erased()
    redaction = Redaction(work.name, change)

    def redacted(message: Message) -> Message | None:
        value = redaction.message(message.topic, message.value, edit.number)
        if message.topic == Topic.LABEL_REQUESTS and redaction.erases_request(message.value, edit.number):
            return None
        return message._replace(value=value)

    work.outbox.rewrite(redacted)
    work.outbox.drop_letters(lambda letter: redaction.letter(letter) != letter)
    work.note_removal(must_serve=True)


def end_events(work: StreamWork, unwanted: Callable[[Series], Mask], *, are_named: bool = True) -> None:
    """End the open events of some series, and forget those. The records name their source only if they `are_named`."""
    for shard in work.shards.lock():
        tracker = shard.state.tracker
        is_unwanted = unwanted(tracker.series)
        # What was never announced is dropped with its samples.
        undecided = tracker.undecided[~np.isin(tracker.undecided["series"], tracker.series["key"][is_unwanted])]
        shard.state.tracker, records = replace(tracker, undecided=undecided).without(
            is_unwanted, work.name, work.settings
        )
        work.outbox.outputs.events += records if are_named else map(without_source, records)


def delete_samples(work: StreamWork, keys: Collection[int]) -> bool:
    """Delete samples and their features, and cancel their requests. Return whether any has ever had a label."""
    update = LabelUpdate(work, keys)
    labelled = any(sample.label.origin for sample in update.samples.values())
    for key in update.samples:
        update.delete(key)
    update.save()
    work.stats.audits = {key: audit for key, audit in work.stats.audits.items() if key not in update.samples}
    return labelled


def drop_rows(work: StreamWork, unwanted: Callable[[Rows], Mask]) -> None:
    """Drop the unwanted rows from the candidates, and from each shard's recent rows."""
    if len(pool := work.candidates.pool):
        pool.keep(~unwanted(pool.all.rows))
        work.count_candidates()
    for shard in work.shards.lock():
        kept = []
        for rows in shard.state.recent:
            is_gone = unwanted(rows)
            if not is_gone.all():
                kept.append(rows.take(np.flatnonzero(~is_gone)) if is_gone.any() else rows)
        shard.state.recent = kept


def _unlabelled_rows(work: StreamWork) -> list[Rows]:
    """Return the rows that the stream holds outside its labels: the shards' recent rows, and the pool."""
    pool = work.candidates.pool
    return [*work.shards.recent_rows(), *([pool.all.rows] if len(pool) else [])]


def _keys_of(work: StreamWork, sources: Collection[str]) -> set[int]:
    """Return the keys of all samples of these sources that the stream holds."""
    hashes = list(map(text_key, sources))
    unlabelled_keys = (rows.keys[np.isin(rows.sources, hashes)].tolist() for rows in _unlabelled_rows(work))
    return set(work.labels.keys_of(sources=sources)).union(*unlabelled_keys) if sources else set()


def _places(work: StreamWork) -> tuple[Keys, Keys, Doubles]:
    """Return the key, the source's key and the time of each sample with a label or a request."""
    keys, sources, times = work.labelled_places()
    return keys, text_keys(pa.array(sources, pa.string())), np.array(times, np.float64)


def _neighbours(work: StreamWork, keys: Keys, erased_sources: list[int]) -> _Neighbours:
    """Return the test for the erased samples' neighbours, which are those nearby in the same source.

    With links, or if a sample's place has been forgotten, any row may be one.
    """
    unlabelled = _unlabelled_rows(work)
    parts = [_places(work), *((rows.keys, rows.sources, rows.times) for rows in unlabelled)]
    known, sources, times = map(np.concatenate, zip(*parts, strict=True))
    erased = np.isin(known, keys) & (sources != NO_KEY) & ~np.isnan(times)
    forgotten = work.shards.have_seen(np.setdiff1d(keys, known[erased])).any()
    if forgotten or work.shards.has_had_links() or any(rows.has_links for rows in unlabelled):
        return lambda sources, _: np.ones(len(sources), bool)
    recent, ranges = work.shards.recent_rows(), []
    for source in np.setdiff1d(sources[erased], erased_sources).tolist():
        erased_times = times[erased & (sources == source)]
        reach = reach_in_seconds(np.concatenate([[], *(rows.times[rows.sources == source] for rows in recent)]))
        ranges.append((source, erased_times.min() - reach, erased_times.max() + reach))

    def near(sources: Keys, times: Doubles) -> Mask:
        is_near = np.zeros(len(sources), bool)
        for source, first, last in ranges:
            is_near |= (sources == source) & (times >= first) & (times <= last)
        return is_near

    return near


def _drop_context(work: StreamWork, neighbours: _Neighbours) -> Keys:
    """Drop what the neighbours took from other rows, and return the keys of those with a label or a request.

    The next fit gives new context to those that are still recent.
    """
    if len(pool := work.candidates.pool):
        pool.forget_neighbours(neighbours(pool.all.rows.sources, pool.all.rows.times))
    keys, sources, times = _places(work)
    near = keys[neighbours(sources, times)]
    work.labels.drop_context(near.tolist())
    return near


def _drop_from_training(work: StreamWork, keys: Keys, neighbours: Keys) -> bool:
    """Take the erased samples out of the last fit's state. Return whether it had features that may be from them."""
    state, human = work.versions.training(), {}
    for task, examples in state.human.items():
        kept = examples.take(np.flatnonzero(~np.isin(examples.keys, keys)))
        if len(kept):
            human[task] = replace(kept, blocks=without_neighbours(kept.blocks, np.isin(kept.keys, neighbours)))
    work.versions.save_training(replace(state, human=human, pseudo={}))
    with_context = (examples for examples in state.human.values() if any(map(is_from_neighbours, examples.blocks)))
    return bool(state.pseudo) or any(np.isin(examples.keys, neighbours).any() for examples in with_context)
