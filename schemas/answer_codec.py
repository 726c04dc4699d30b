"""The labels topic: a message to the reply that it holds."""

from pydantic import ValidationError

from .clock import seconds_of
from .errors import BadRecord, describe
from .events import Record, Reply
from .identity import parse_request_id, stream_tag, text_key
from .records import Answer
from .sample_codec import parse_json


def decode_answer(record: Record) -> tuple[str, Reply]:
    """The tag of the answer's stream, and the reply. Raises BadRecord."""
    try:
        answer = Answer.model_validate(parse_json(record.value))
    except ValidationError as error:
        raise BadRecord("bad_answer", describe(error)) from None
    if answer.request_id:
        target = parse_request_id(answer.request_id)
    else:
        target = stream_tag(answer.stream or ""), text_key(answer.sample_id or "")
    if target is None:
        raise unknown_request()
    skipped = answer.status == "skipped"
    if not skipped and not (answer.label or "").strip():
        raise BadRecord(
            "blank_label", "the label is blank, so the request stays open; to skip it, set status to skipped"
        )
    at = seconds_of(answer.answered_at) if answer.answered_at else record.timestamp
    tag, key = target
    return tag, Reply(key, None if skipped else answer.label, (answer.annotator or "").strip(), at, record)


def unknown_request() -> BadRecord:
    return BadRecord("unknown_request", "no label was requested for this sample")
