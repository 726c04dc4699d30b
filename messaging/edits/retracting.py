"""Takes labels out of training, from outside the job."""

from collections.abc import Sequence
from functools import partial

from ...ledger.ledger import StreamRow
from ...schemas.errors import LabelsieveError
from ...schemas.identity import parse_request_id, stream_tag, text_key
from ...stages.edits import retraction
from ...stages.work import StreamWork
from .editor import Editor


def retract_labels(
    editor: Editor, stream: str | None, annotator: str | None, ids: Sequence[str] | None
) -> dict[str, int]:
    """Retract the labels of an annotator, of some requests or samples, or of both. Return how many each stream lost.

    An unknown name or id is an error, and then nothing is retracted.
    """
    rows = [row for row in editor.ledger.user_streams() if stream in (None, row.name)]
    if annotator is not None:
        _check_annotator(editor, rows, annotator)
    names = [row.name for row in rows]
    by_stream = _keys_by_stream(editor, names, ids) if ids else dict.fromkeys(names)
    counts = editor.edit_together(
        {name: partial(retraction.propose, annotator=annotator, keys=keys) for name, keys in by_stream.items()}
    )
    return {name: count for name, count in counts.items() if count}


def _check_annotator(editor: Editor, rows: Sequence[StreamRow], annotator: str) -> None:
    """Raise unless one of these streams has an answer or a label by this annotator."""
    known = sorted({who for row in rows for who in row.stats.requests.annotators})
    if annotator in known or any(editor.streams.read(row.name, partial(_has, annotator=annotator)) for row in rows):
        return
    others = f"; there are answers by {', '.join(map(repr, known)):.300}" if known else ""
    raise LabelsieveError(f"the job has read no answer by {annotator!r}{others}")


def _has(work: StreamWork, annotator: str) -> bool:
    samples = work.labels.find(work.labels.touched_by(annotator)) if annotator else {}
    return any(entry.who == annotator for sample in samples.values() for entry in sample.history)


def _keys_by_stream(editor: Editor, streams: Sequence[str], ids: Sequence[str]) -> dict[str, set[int]]:
    """Return the keys that these ids of requests or samples mean. Each must be in exactly one stream."""
    places: dict[str, list[tuple[str, int]]] = {name: [] for name in ids}
    for stream in streams:
        keys = {name: _key_in(stream, name) for name in places}
        stored = editor.streams.read(stream, partial(_stored_keys, keys=list(keys.values())))
        for name, key in keys.items():
            if key in stored:
                places[name].append((stream, key))
    by_stream: dict[str, set[int]] = {}
    for name, matches in places.items():
        if not matches:
            raise LabelsieveError(f"no request or labelled sample has the id {name!r}")
        if len(matches) > 1:
            raise LabelsieveError(f"several streams have a sample {name!r}; name one with --stream")
        by_stream.setdefault(matches[0][0], set()).add(matches[0][1])
    return by_stream


def _key_in(stream: str, request_or_sample: str) -> int:
    target = parse_request_id(request_or_sample)
    return target[1] if target and target[0] == stream_tag(stream) else text_key(request_or_sample)


def _stored_keys(work: StreamWork, keys: list[int]) -> set[int]:
    return set(work.labels.find(keys))
