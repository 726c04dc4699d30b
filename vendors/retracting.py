"""Takes labels out of training, from outside the job."""

from collections.abc import Sequence
from functools import partial

from ..ledger.history import annotators
from ..ledger.label_edits import retract
from ..ledger.ledger import Ledger
from ..ledger.stores.labels import LabelStore
from ..ledger.stores.streams import StreamStore
from ..schemas.errors import LabelsieveError
from ..schemas.identity import parse_request_id, stream_tag, text_key


def retract_labels(
    ledger: Ledger, stream: str | None, annotator: str | None, ids: Sequence[str] | None
) -> dict[str, int]:
    """How many labels each stream lost. An unknown name or id is an error, and then nothing is retracted."""
    names = [name for name in ledger.named_streams() if stream in (None, name)]
    if annotator is not None and annotator not in (known := annotators(ledger, names)):
        others = f"; there are answers by {', '.join(map(repr, known)):.300}" if known else ""
        raise LabelsieveError(f"the job has read no answer by {annotator!r}{others}")
    keys = _keys_by_stream(ledger, names, ids) if ids else dict.fromkeys(names)
    acts = {name: partial(retract, annotator=annotator, keys=own) for name, own in sorted(keys.items())}
    return {name: count for name, count in zip(acts, StreamStore(ledger).run_together(acts), strict=True) if count}


def _keys_by_stream(ledger: Ledger, streams: Sequence[str], ids: Sequence[str]) -> dict[str, set[int]]:
    places: dict[str, list[tuple[str, int]]] = {each: [] for each in ids}
    for stream in streams:
        keys = {each: _key_in(stream, each) for each in places}
        with ledger.database.reading() as connection:
            held = LabelStore(connection, stream).find(keys.values())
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
