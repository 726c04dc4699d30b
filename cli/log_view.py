"""What `labels import` says of the periods that have labelled nothing."""

from typing import TYPE_CHECKING

from ..datasets.columns import listed
from ..schemas.wording import counted
from .console import warn

if TYPE_CHECKING:
    from ..stages.edits.periods import GivenPeriod
    from ..vendors.periods import LogImport

_PERIODS_NAMED = 5


def warn_of_gaps(log: "LogImport") -> None:
    """Warn of the periods that hold no sample.

    A mistyped source or time zone looks just like a log that has come before its readings.
    """
    from ..vendors.readable_times import readable_time

    if empty := log.empty_periods():
        warn(
            f"{counted(len(empty), 'period')} {'holds' if len(empty) == 1 else 'hold'} no sample yet, and will label "
            "any that come. If a source or --time-zone is wrong, take the period back: `labels export --periods` "
            "gives its id for `answers retract --id`"
        )
    for period in empty[:_PERIODS_NAMED]:
        times = f"{readable_time(period.start)} to {readable_time(period.end)}"
        warn(f"{period.place}: no sample from {times}; {_what_there_is(log, period)}")
    if log.unended:
        warn(
            f"{counted(len(log.unended), 'period')} with an open end and no reading since its start "
            f"{'was' if len(log.unended) == 1 else 'were'} left out; import the log again once the job has the readings"
        )
    for period in log.unended[:_PERIODS_NAMED]:
        warn(f"{period.place}: no reading since {readable_time(period.start)}; {_what_there_is(log, period)}")
    for name in log.unnamed_recordings():
        warn(
            f"the later recording {name!r} has samples in these periods too, and only rows that name it label those; "
            "if clocks were put back, publish the readings and import the log with --time-zone"
        )


def _what_there_is(log: "LogImport", period: "GivenPeriod") -> str:
    """Return which samples the stream does have, as a hint at what is wrong with a period."""
    from ..vendors.readable_times import readable_time

    if period.source in (sources := log.samples.sources):
        return (
            f"those of {period.source!r} run from {' to '.join(map(readable_time, log.samples.span_of(period.source)))}"
        )
    if sources:
        return f"{log.stream!r} has no source {period.source!r}, only {listed(sources)}"
    return f"{log.stream!r} has no sample with a source and a time"
