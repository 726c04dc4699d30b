"""What the name of a column of numbers says that it holds: a label, a clock or a measured quantity."""

import re
from functools import lru_cache

from ...schemas.spelling import name_key

CLOCK = re.compile(
    r"time|stamp|elapsed|epoch|unix|tick|clock|count|seq|index|sample|frame|packet|seconds|millis|micros|nanos|edat$"
    r"|^(t|ms|secs?|n|no|nr|idx|row|(server|device|client)?ts)$"
)
"""Found in the key of a clock's or counter's name: `uptime`, `seq_no`, `created_at`, `ts`."""
_COUNTER = re.compile(r"id|no|nr|num|number|record|scan|line|point|entry|step|cycle|minutes?|mins?|hours?|days?")
"""A word for what is counted, as in `Scan` or `cycle_no`."""
_QUANTITY = re.compile(
    r"temp|temperatur[ea]?|heat|celsius|deg[cf]?|pressure|press|humidity|level|height|depth|position|distance|angle"
    r"|speed|velocity|rpm|flow|volume|weight|mass|load|force|torque|strain|voltage|volts?|current|power|energy"
    r"|frequency|setpoint|ramp|value"
)
"""A word for what is measured, as in `oven_temp`."""
_ANSWER = (
    r"label(s|l?ed)?|class|annotations?|groundtruth|anomal(y|ies|ous)|abnormal|outliers?|fault[sy]?|fail(ures?|ed)?"
    r"|defect(s|ive)?|changepoints?|attacks?"
)
"""A word for what a model is to predict: `label`, `anomaly`, `fault`."""
_QUALIFIER = r"flag|type|code|class|label|id|no|number|name|status|state|mode|indicator|detected|present|binary|value"
"""A word that may follow it, as in `fault_code`."""
_ENDS_IN_ANSWER = re.compile(rf"({_ANSWER})({_QUALIFIER})*\d*")
"""The last words of `bearing_fault` or `pump_failure_type2`, joined."""
_LABEL = re.compile(
    rf"(is|has|true|gt)?({_ANSWER}|target)({_QUALIFIER})*\d*|is(normal|ok|good|bad|broken)|gt|ytrue"
    r"|rul|remainingusefullife|timetofailure"
)
"""The key of `is_fault`, `anomaly_flag`, `y_true` or `RUL`."""
_CASE_CHANGE = re.compile(r"(?<=[a-z])(?=[A-Z])")
"""The place before the F in `bearingFault`."""
_WORD = re.compile(r"[^\W\d_]+|\d+")
"""`fault` and `2` in `fault2`."""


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
    """Return a name's words: `bearing`, `fault` and `2` for `bearingFault2`."""
    return _WORD.findall(_CASE_CHANGE.sub(" ", name).casefold())
