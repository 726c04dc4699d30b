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
from .editor import Editor
from .journal import finish_erasures, mentions


def erase_samples(
    editor: Editor, stream: str | None, ids: Sequence[str], sources: Sequence[str]
) -> tuple[int, StreamStats]:
    """Returns how many samples were found, and the stream as that leaves it. It is safe to repeat."""
    ledger, known = editor.ledger, editor.ledger.layout().keys() - {NO_STREAM}
    local = None if ledger.settings.bootstrap_servers else editor.topics
    # A stream that was removed, or that the job has yet to meet, may have samples in the topics.
    if stream is None and len(known) == 1:
        [stream] = known
    elif stream is None or not (stream in known or local):
        stream = ledger.choose_stream(stream)
    unknown_ids, unknown_sources = ids, sources
    if stream in known:
        editor.streams.run(stream, take_shortlists)
        unknown_ids, unknown_sources = editor.streams.read(
            stream, partial(erasure.unknown_names, ids=ids, sources=sources)
        )
    if local:
        # Kafka's topics are too large to search, so there any name is taken on trust.
        erasure.refuse_unknown(
            stream,
            [each for each in unknown_ids if not mentions(local, stream, Erasure(keys=[text_key(each)]))],
            [
                each
                for each in unknown_sources
                if not mentions(local, stream, Erasure(keys=[], sources=[text_key(each)]))
            ],
        )
    if stream not in known:
        ledger.register(stream, force=True)
    keys = editor.edit(stream, partial(erasure.propose, ids=ids, sources=sources))
    try:
        if editor.topics:
            keys |= finish_erasures(
                ledger, editor.topics, [each for each, done in erasure_ids(ledger).items() if not done]
            )
        else:
            ledger.database.compact()
    except CopiesRemain as error:
        raise CopiesRemain(f"{error}; end that program, and run this command again") from None
    return len(keys), editor.streams.read(stream, lambda work: work.stats)
