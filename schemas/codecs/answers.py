"""The labels topic: answers to messages, and messages to the replies that they hold."""

from pydantic import ValidationError

from ..clock import seconds_of
from ..elements import Message, NamedPeriod, Record, Reply
from ..errors import BadRecord, describe
from ..identity import is_tie_break, parse_request_id, stream_tag, text_key
from ..label_sets import label_text
from ..records import Answer, Topic
from .samples import parse_json

_CLOCK_TOLERANCE_SECONDS = 1


def decode_answer(record: Record) -> tuple[str, Reply]:
    """The tag of the answer's stream, and the reply. Raises BadRecord."""
    try:
        answer = Answer.model_validate(parse_json(record.value))
    except ValidationError as error:
        raise BadRecord("bad_answer", describe(error)) from None
    if (target := target_of(answer)) is None:
        raise unknown_request()
    label = label_text(answer.label)
    skipped = answer.status in ("skipped", "withdrawn")
    periods = () if skipped else periods_of(answer)
    if not (skipped or periods or (label or "").strip()):
        raise BadRecord(
            "blank_label", "the label is blank, so the request stays open; to skip it, set status to skipped"
        )
    at = seconds_of(answer.answered_at) if answer.answered_at else record.timestamp
    tag, key = target
    label, annotator = None if skipped or not (label or "").strip() else label, (answer.annotator or "").strip()
    # A time to come would make every rightly dated correction look older.
    future_at = at if at > record.timestamp + _CLOCK_TOLERANCE_SECONDS else None
    at, withdrawn = min(at, record.timestamp), answer.status == "withdrawn"
    tie_break = is_tie_break(answer.request_id or "")
    reply = Reply(key, label, annotator, at, record, withdrawn, future_at, 0, answer.class_version, tie_break, periods)
    return tag, reply


def periods_of(answer: Answer) -> tuple[NamedPeriod, ...]:
    """Return an answer's periods in seconds. Raises BadRecord."""
    periods = tuple(NamedPeriod(*each.seconds, label_text(each.label) or "") for each in answer.periods or ())
    if not all(each.label.strip() for each in periods):
        raise BadRecord("blank_label", "a period's label is blank, so the request stays open")
    return periods


def target_of(answer: Answer) -> tuple[str, int] | None:
    """The stream's tag and the sample's key, or None if the answer's `request_id` is no id of ours."""
    if answer.request_id:
        return parse_request_id(answer.request_id)
    return stream_tag(answer.stream or ""), text_key(answer.sample_id or "")


def answer_message(answer: Answer) -> Message:
    return Message(Topic.LABELS, (answer.request_id or answer.sample_id or "").encode(), answer.encode())


def unknown_request() -> BadRecord:
    return BadRecord("unknown_request", "no label was requested for this sample")
