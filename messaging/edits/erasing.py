"""Erases samples, from outside the job."""

from collections.abc import Sequence
from functools import partial

from ...labeling.stats import StreamStats
from ...ledger.stores.journal import erasure_ids
from ...schemas.edits import Erasure
from ...schemas.errors import CopiesRemain
from ...schemas.identity import text_key
from ...schemas.partition import NO_STREAM
from ...stages.decide.intake import take_shortlists
from ...stages.edits import erasure
from ..topics.interface import Topics
from .editor import Editor
from .journal import finish_erasures, mentions


def erase_samples(
    editor: Editor, stream: str | None, ids: Sequence[str], sources: Sequence[str]
) -> tuple[int, StreamStats]:
    """Erase samples by id and by source. Return how many were found, and the stream's state. It is safe to repeat."""
    ledger, known = editor.ledger, editor.ledger.layout().keys() - {NO_STREAM}
    local_topics = None if ledger.settings.bootstrap_servers else editor.topics
    # A stream that was removed, or that the job has yet to meet, may have samples in the topics.
    if stream is None and len(known) == 1:
        [stream] = known
    elif stream is None or not (stream in known or local_topics):
        stream = ledger.choose_stream(stream)

    unknown_ids, unknown_sources = ids, sources
    if stream in known:
        editor.streams.run(stream, take_shortlists)
        find_unknown = partial(erasure.unknown_names, ids=ids, sources=sources)
        unknown_ids, unknown_sources = editor.streams.read(stream, find_unknown)
    # Kafka's topics are too large to search, so there any name is taken on trust.
    if local_topics:
        _refuse_unmentioned(local_topics, stream, unknown_ids, unknown_sources)
    if stream not in known:
        ledger.register(stream, force=True)

    keys = editor.edit(stream, partial(erasure.propose, ids=ids, sources=sources))
    keys |= _erase_copies(editor)
    return len(keys), editor.streams.read(stream, lambda work: work.stats)


def _refuse_unmentioned(topics: Topics, stream: str, ids: Sequence[str], sources: Sequence[str]) -> None:
    """Raise for an id or a source that no record of the topics holds."""
    erasure.refuse_unknown(
        stream,
        [name for name in ids if not mentions(topics, stream, Erasure(keys=[text_key(name)]))],
        [name for name in sources if not mentions(topics, stream, Erasure(keys=[], sources=[text_key(name)]))],
    )


def _erase_copies(editor: Editor) -> set[int]:
    """Rewrite the files that may still hold what was erased, and return the keys that the topics had."""
    try:
        if not editor.topics:
            editor.ledger.database.compact()
            return set()
        unfinished = [edit_id for edit_id, is_finished in erasure_ids(editor.ledger).items() if not is_finished]
        return finish_erasures(editor.ledger, editor.topics, unfinished)
    except CopiesRemain as error:
        raise CopiesRemain(f"{error}; end that program, and run this command again") from None
