"""What the name of a column of numbers says that it holds: a label, a clock or a measured quantity."""

import re
from functools import lru_cache

from ...schemas.spelling import name_key

CLOCK = re.compile(
    r"time|stamp|elapsed|epoch|unix|tick|clock|count|seq|index|sample|frame|packet|seconds|millis|micros|nanos|edat$"
    r"|^(t|ms|secs?|n|no|nr|idx|row|(server|device|client)?ts)$"
)
"""To be searched for in a name's key."""
_COUNTER = re.compile(r"id|no|nr|num|number|record|scan|line|point|entry|step|cycle|minutes?|mins?|hours?|days?")
_QUANTITY = re.compile(
    r"temp|temperatur[ea]?|heat|celsius|deg[cf]?|pressure|press|humidity|level|height|depth|position|distance|angle"
    r"|speed|velocity|rpm|flow|volume|weight|mass|load|force|torque|strain|voltage|volts?|current|power|energy"
    r"|frequency|setpoint|ramp|value"
)
_ANSWER = (
    r"label(s|l?ed)?|class|annotations?|groundtruth|anomal(y|ies|ous)|abnormal|outliers?|fault[sy]?|fail(ures?|ed)?"
    r"|defect(s|ive)?|changepoints?|attacks?"
)
_QUALIFIER = r"flag|type|code|class|label|id|no|number|name|status|state|mode|indicator|detected|present|binary|value"
_ENDS_IN_ANSWER = re.compile(rf"({_ANSWER})({_QUALIFIER})*\d*")
_LABEL = re.compile(
    rf"(is|has|true|gt)?({_ANSWER}|target)({_QUALIFIER})*\d*|is(normal|ok|good|bad|broken)|gt|ytrue"
    r"|rul|remainingusefullife|timetofailure"
)


def is_label_name(name: str) -> bool:
    """Whether the name can only be that of a label, as `anomaly` and `is_fault` are. `fault_current` is not."""
    return bool(_LABEL.fullmatch(name_key(name)))


@lru_cache(4_096)
def may_be_label_name(name: str) -> bool:
    """Whether the name is a label's if its values are whole numbers.

    `bearing_fault` holds 0 and 1, but `temperature_anomaly` may be a measurement in degrees.
    """
    words = _words(name)
    endings = ("".join(words[start:]) for start in range(len(words)))
    return words[:1] == ["label"] or any(map(_ENDS_IN_ANSWER.fullmatch, endings))


def is_quantity_name(name: str) -> bool:
    """Whether the name is that of something measured, as `sample_temp` is. `temp_timestamp` is not."""
    words = _words(name)
    places = [place for place, word in enumerate(words) if _QUANTITY.fullmatch(word)]
    return bool(places) and not is_counter_name(" ".join(words[places[-1] + 1 :]))


def is_counter_name(name: str) -> bool:
    """Whether the name is that of a clock or a counter."""
    return bool(CLOCK.search(name_key(name))) or any(map(_COUNTER.fullmatch, _words(name)))


def _words(name: str) -> list[str]:
    """`bearing`, `fault` and `2` for `bearingFault2`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
