"""What has become of a stream's readings, in sentences that name the setting which would help."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from ..labeling.stats.extract import SensorState
from ..schemas import limits
from ..schemas import reading_counts as outcomes
from ..schemas.extract_settings import SensorSettings
from ..schemas.extraction import window_for
from ..schemas.reading_counts import ReadingCounts
from ..schemas.wording import counted
from .overview import StreamOverview
from .status_text import first_few

_WORTH_ADVICE = 0.01
"""A smaller share of the readings is counted, and brings no advice."""


def account(counts: ReadingCounts) -> str:
    """Return every reading's outcome, as in `1,000: 900 in windows, 100 still open`."""
    parts = {
        "in windows": counts.outcomes.get(outcomes.IN_WINDOWS),
        "still open": counts.open,
        "repeated": counts.outcomes.get(outcomes.REPEATED),
    }
    text = ", ".join(f"{count:,} {words}" for words, count in parts.items() if count)
    return "; ".join(filter(None, [f"{counts.received:,}: {text}".rstrip(": "), _left_out(counts)]))


def _left_out(counts: ReadingCounts) -> str:
    """Return the readings and windows that gave no sample, by reason."""
    reasons = [f"{count:,} {outcomes.LEFT_OUT[reason]}" for reason, count in counts.left_out.items()]
    if not reasons:
        return ""
    windows = f" ({counted(counts.windows_left_out, 'window')})" if counts.windows_left_out else ""
    return f"left out {', '.join(reasons)}{windows}"


def account_of_source(counts: ReadingCounts) -> str:
    """Return every reading's outcome, and the channels that a source lacks or has too many."""
    notes = [account(counts)]
    if counts.missing_channels:
        notes.append(f"no value of {_by_channel(counts.missing_channels, 'window')}")
    if counts.other_channels:
        notes.append(f"passed over {_by_channel(counts.other_channels, 'value')}")
    return "; ".join(notes)


def rate(step: float | None) -> str:
    """Return the pace of readings that are `step` seconds apart."""
    if not step:
        return "–"
    return f"{float(f'{1 / step:.3g}'):g} Hz" if step < 1 else f"every {float(f'{step:.3g}'):g} s"


def troubles(stream: StreamOverview) -> list[str]:
    """Return a sentence for each thing that is amiss with the readings since the stream's settings last changed."""
    state, settings = stream.stats.sensor, stream.settings.sensor
    counts = deepcopy(stream.stats.readings)
    counts.add(state.counts_before, -1)
    if not (settings and counts.received):
        return []
    common_reasons = [reason for reason, count in counts.left_out.items() if count >= _WORTH_ADVICE * counts.received]
    sentences = [_advice(reason, counts, settings, state) for reason in common_reasons]
    sentences += _channel_troubles(counts, settings, state)
    if stream.other_rates:
        sources = first_few([f"{name!r} ({rate(step)})" for name, step in stream.other_rates])
        sentences.append(
            f"The rate of {sources} is not the stream's first ({rate(state.first_step)})."
            " A model knows only the rates that it has labels of."
        )
    return list(filter(None, sentences))


def _channel_troubles(counts: ReadingCounts, settings: SensorSettings, state: SensorState) -> Iterator[str]:
    """Yield warnings about the recipe's channels that are missing, and other channels that are passed over."""
    if any(counts.missing_channels.values()):
        yield f"Some windows have no value of a channel: {_by_channel(counts.missing_channels, 'window')}."
    if any(counts.other_channels.values()) and state.recipe and not settings.channels:
        channels = _by_channel(counts.other_channels, "value")
        yield (
            f"Values that are of none of the stream's channels were passed over: {channels}."
            " `sensor.channels` can add them, which starts a new extractor."
        )


def too_far_apart(step: float, window: float) -> str:
    """Return the advice for readings that are too slow for their windows."""
    return (
        f"Readings are {step:,.4g} s apart, and a window of {window:g} s needs several."
        f" Set `sensor.window = {window_for(step):g}`,"
        " or `sensor.on_change = true` if a value is logged only when it changes."
    )


def _advice(reason: str, counts: ReadingCounts, settings: SensorSettings, state: SensorState) -> str | None:
    """Return the setting that would save readings which were left out for `reason`, if one would."""
    match reason:
        case outcomes.LATE:
            return "Readings came for windows that had closed. Unless they were sent twice, raise `sensor.lateness`."
        case outcomes.ALONE if counts.lone_step and not counts.windows:
            return too_far_apart(counts.lone_step, settings.window)
        case outcomes.ALONE | outcomes.GAP if not settings.on_change:
            return (
                "Windows with too few readings were left out. If a value is logged only when it changes, set"
                " `sensor.on_change = true`; otherwise a longer `sensor.window` or `sensor.lateness` may help."
            )
        case outcomes.EDGE if 4 * counts.outcomes[reason] > counts.received:
            return "Many readings are in recordings that fill no window. A shorter `sensor.window` would use them."
        case outcomes.TOO_LARGE:
            return "Some windows hold too many values. Shorten `sensor.window`, or check the unit of time."
        case outcomes.NO_VALUE if not (settings.channels or state.recipe):
            return f"No reading has a number under a name of at most {limits.NAME_BYTES} bytes, so there is no channel."
        case outcomes.NO_VALUE if settings.channels and not counts.windows:
            return f"No reading has a value of `sensor.channels`; they have {first_few(list(counts.other_channels))}."
    return None


def _by_channel(counts: Mapping[str, int], noun: str) -> str:
    """Return the first few channels with their counts, the commonest first."""
    commonest = sorted(counts.items(), key=lambda item: -item[1])
    return first_few([f"{name!r} ({counted(count, noun)})" for name, count in commonest if count])
