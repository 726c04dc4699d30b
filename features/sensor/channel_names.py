"""Matches the channels of a file with those of a recipe."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...datasets.columns import listed
from ...schemas.errors import LabelsieveError
from ...schemas.spelling import channel_key

_LOG = logging.getLogger(__name__)


def as_in_recipe(channels: list[str], named: Sequence[str], path: Path) -> list[str]:
    """Return a file's channels in the spelling of those that the settings have `named`, and warn of any that differ."""
    spellings = {channel_key(name): name for name in named if name not in channels}
    spelt = [name if name in named else spellings.pop(channel_key(name), name) for name in channels]
    if named:
        _report_differences(channels, spelt, named, path)
    return spelt


def _report_differences(channels: list[str], spelt: list[str], named: Sequence[str], path: Path) -> None:
    """Warn of channels that only the file or only the settings have. Raise an error if they share none."""
    absent = [name for name in named if name not in spelt]
    if len(absent) == len(named):
        raise LabelsieveError(
            f"{path}: has none of the channels {listed(named)}, which sensor.channels names; it has {listed(channels)}"
        )
    if absent:
        _LOG.warning(f"{path}: lacks the channels {listed(absent)} of sensor.channels, which count as missing")
    if extra := [name for name in spelt if name not in named]:
        _LOG.warning(f"{path}: the channels {listed(extra)} are not used, as sensor.channels leaves them out")
