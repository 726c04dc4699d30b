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
    """Return the tag of the answer's stream, and the reply. Raises BadRecord."""
    try:
        answer = Answer.model_validate(parse_json(record.value))
    except ValidationError as error:
        raise BadRecord("bad_answer", describe(error)) from None
    if (target := target_of(answer)) is None:
        raise unknown_request()
    tag, key = target
    label, periods = _label_and_periods(answer)
    claimed_at = seconds_of(answer.answered_at) if answer.answered_at else record.timestamp
    return tag, Reply(
        key,
        label,
        annotator=(answer.annotator or "").strip(),
        # A time to come would make every rightly dated correction look older.
        at=min(claimed_at, record.timestamp),
        record=record,
        withdrawn=answer.status == "withdrawn",
        future_at=claimed_at if claimed_at > record.timestamp + _CLOCK_TOLERANCE_SECONDS else None,
        class_version=answer.class_version,
        tie_break=is_tie_break(answer.request_id or ""),
        periods=periods,
    )


def _label_and_periods(answer: Answer) -> tuple[str | None, tuple[NamedPeriod, ...]]:
    """Return what an answer says. Only a skip or a withdrawal may have neither. Raises BadRecord."""
    if answer.status in ("skipped", "withdrawn"):
        return None, ()
    label, periods = label_text(answer.label), periods_of(answer)
    if label and label.strip():
        return label, periods
    if not periods:
        raise BadRecord(
            "blank_label", "the label is blank, so the request stays open; to skip it, set status to skipped"
        )
    return None, periods


def periods_of(answer: Answer) -> tuple[NamedPeriod, ...]:
    """Return an answer's periods in seconds. Raises BadRecord."""
    periods = tuple(NamedPeriod(*period.seconds, label_text(period.label) or "") for period in answer.periods or ())
    if not all(period.label.strip() for period in periods):
        raise BadRecord("blank_label", "a period's label is blank, so the request stays open")
    return periods


def target_of(answer: Answer) -> tuple[str, int] | None:
    """Return the stream's tag and the sample's key, or None if the answer's `request_id` is no id of ours."""
    if answer.request_id:
        return parse_request_id(answer.request_id)
    return stream_tag(answer.stream or ""), text_key(answer.sample_id or "")


def answer_message(answer: Answer) -> Message:
    return Message(Topic.LABELS, (answer.request_id or answer.sample_id or "").encode(), answer.encode())


def unknown_request() -> BadRecord:
    return BadRecord("unknown_request", "no label was requested for this sample")
