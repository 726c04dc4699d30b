"""Takes labels out of training, from outside the job."""

from collections.abc import Sequence
from functools import partial

from ...schemas.errors import LabelsieveError
from ...schemas.identity import parse_request_id, stream_tag, text_key
from ...stages.edits import retraction
from ...stages.work import StreamWork
from .editor import Editor


def retract_labels(
    editor: Editor, stream: str | None, annotator: str | None, ids: Sequence[str] | None
) -> dict[str, int]:
    """How many labels each stream lost. An unknown name or id is an error, and then nothing is retracted."""
    rows = [row for row in editor.ledger.streams()[1:] if stream in (None, row.name)]
    names, known = [row.name for row in rows], sorted({who for row in rows for who in row.stats.requests.annotators})
    if (
        annotator is not None
        and annotator not in known
        and not any(editor.streams.read(n, partial(_has, annotator=annotator)) for n in names)
    ):
        others = f"; there are answers by {', '.join(map(repr, known)):.300}" if known else ""
        raise LabelsieveError(f"the job has read no answer by {annotator!r}{others}")
    keys = _keys_by_stream(editor, names, ids) if ids else dict.fromkeys(names)
    counts = editor.edit_together(
        {name: partial(retraction.propose, annotator=annotator, keys=own) for name, own in keys.items()}
    )
    return {name: count for name, count in counts.items() if count}


def _has(work: StreamWork, annotator: str) -> bool:
    samples = work.labels.find(work.labels.touched_by(annotator)) if annotator else {}
    return any(entry.who == annotator for sample in samples.values() for entry in sample.history)


def _keys_by_stream(editor: Editor, streams: Sequence[str], ids: Sequence[str]) -> dict[str, set[int]]:
    places: dict[str, list[tuple[str, int]]] = {each: [] for each in ids}
    for stream in streams:
        keys = {each: _key_in(stream, each) for each in places}
        held = editor.streams.read(stream, partial(_held, keys=list(keys.values())))
        for each, key in keys.items():
            if key in held:
                places[each].append((stream, key))
    by_stream: dict[str, set[int]] = {}
    for each, found in places.items():
        if not found:
            raise LabelsieveError(f"no request or labelled sample has the id {each!r}")
        if len(found) > 1:
            raise LabelsieveError(f"several streams have a sample {each!r}; name one with --stream")
        by_stream.setdefault(found[0][0], set()).add(found[0][1])
    return by_stream


def _key_in(stream: str, request_or_sample: str) -> int:
    target = parse_request_id(request_or_sample)
    return target[1] if target and target[0] == stream_tag(stream) else text_key(request_or_sample)


def _held(work: StreamWork, keys: list[int]) -> set[int]:
    return set(work.labels.find(keys))
