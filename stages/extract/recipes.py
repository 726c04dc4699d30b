"""Settles a stream's recipe in the ledger, so that every worker makes the same samples and no message changes them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice

import numpy as np

from ...features.sensor.recording import Recording
from ...features.sensor.samples import channels_name, extractor_name
from ...features.sensor.sketch import Sketch
from ...labeling.stats.extract import SensorState
from ...schemas import limits
from ...schemas.extract_settings import Recipe, SensorSettings
from ...schemas.extraction import window_seconds
from ...schemas.samples import DEFAULT_TASK
from ...schemas.spelling import channel_key
from ...schemas.tasks import TaskKey
from ..periods.recutting import cut_anew
from ..work import StreamWork

_ENOUGH_WINDOWS = 10_000
"""A stream that has no request or label after this many windows has shown its channels all the same."""
_MOST_CHANNELS = 700
"""The default features of this many are sure to be within the limit of a sample."""
_MOST_NAMES = 5_000
_MOST_TRIES = 20_000


class ChannelTally:
    """Counts the windows in which a worker has met each channel. Under `on_change` it counts times of `hold`."""

    def __init__(self, settings: SensorSettings) -> None:
        self._seconds = max(settings.window, settings.hold if settings.on_change else 0)
        self._met: defaultdict[str, set[tuple[str, float]]] = defaultdict(set)
        self.unsaved: Counter[str] = Counter()
        """The windows that the ledger has not counted yet."""

    @property
    def is_empty(self) -> bool:
        """Whether no reading has had a number under a name that a channel may have."""
        return not self._met

    def note(self, recordings: Iterable[Recording]) -> None:
        """Count the readings that came since each recording's last cut, as far as all partitions have been read."""
        for recording in recordings:
            for name, times in recording.held.new_times():
                is_valid = len(times) and len(name.encode()) <= limits.NAME_BYTES
                if is_valid and (name in self._met or len(self._met) < _MOST_NAMES):
                    numbers = np.unique(times[times < recording.limit] // self._seconds)
                    windows = {(recording.source, number) for number in numbers.tolist()}
                    self.unsaved[name] += len(windows - self._met[name])
                    self._met[name] |= windows

    def note_counted(self, recordings: Iterable[Recording]) -> None:
        """Take over stored recordings, whose open windows have been counted already."""
        for recording in recordings:
            for name in recording.held.channels:
                self._met[name].add((recording.source, recording.head // self._seconds))

    def side_by_side(self) -> set[str]:
        """Return the names that are spelt alike, as `P1` and `p1` are, but are two channels, as they share windows."""
        spellings: defaultdict[str, list[str]] = defaultdict(list)
        for name in self._met:
            spellings[channel_key(name)].append(name)
        names = set()
        for alike in spellings.values():
            commonest, *others = sorted(alike, key=lambda name: -len(self._met[name]))
            for name in others:
                if 2 * len(self._met[name] & self._met[commonest]) > len(self._met[name]):
                    names |= {name, commonest}
        return names


def settle_recipe(work: StreamWork, settings: SensorSettings, tally: ChannelTally) -> SensorState:
    """Store the stream's recipe, and return what was stored. Labelled readings are cut anew if it has changed."""
    before, channels, is_final = _choose_channels(work, settings, tally)
    if not channels:
        return before
    recipe = settings.recipe(channels)
    work.stats.sensor = before.recipe_settled(recipe, work.stats.readings, is_final=is_final)
    if before.recipe:
        has_changed = before.recipe != recipe
    else:
        # A stream of format 3 has labels and no recipe, and only its extractors and its grid tell what that was.
        is_new_extractor = all(task.extractor != extractor_name(recipe) for task in work.widths)
        has_changed = work.stats.sensor.grids != before.grids or is_new_extractor
    if has_changed:
        cut_anew(work, recipe)
    return work.stats.sensor


def _choose_channels(
    work: StreamWork, settings: SensorSettings, tally: ChannelTally
) -> tuple[SensorState, Sequence[str], bool]:
    """Return the state with the tally added to it, the recipe's channels, and whether those are final."""
    state = work.stats.sensor
    if settings.channels:
        return state, settings.channels, True
    is_in_use = bool(work.stats.labels or work.stats.requests.pending)
    if state.recipe and (state.is_final or is_in_use):
        return state, state.recipe.channels, True
    windows = Counter(state.windows_by_channel) + tally.unsaved
    kept = dict(windows.most_common(2 * limits.CHANNELS))
    side_by_side = tally.side_by_side().union(state.side_by_side).intersection(kept)
    state = state.channels_counted({name: count for name, count in windows.items() if name in kept}, side_by_side)
    labelled_channels = _labelled_channels(work, windows) if is_in_use else None
    is_final = is_in_use or max(windows.values(), default=0) >= _ENOUGH_WINDOWS
    return state, labelled_channels or _commonest_channels(windows, side_by_side), is_final


def awaits_first_model(work: StreamWork) -> bool:
    """Return whether the labelled periods have been cut anew, and the fit on them is still to come."""
    stats, recipe = work.stats, work.stats.sensor.recipe
    if not (recipe and stats.controls.serving and stats.backlog.urgent):
        return False
    task = TaskKey.of(DEFAULT_TASK, extractor_name(recipe))
    is_stalled = stats.controls.pinned or stats.training.fit_error
    return task in work.widths and task not in work.final_widths and not is_stalled


def _commonest_channels(windows: Counter[str], side_by_side: Collection[str]) -> list[str]:
    """Return the channels that over half as many windows hold as hold the commonest, each in its usual spelling.

    They are in the order in which they were met, since a recipe keeps that order among `P` and `p`.
    """
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for name, count in windows.most_common():
        usual = spellings.setdefault(channel_key(name), name)
        merged[name if name in side_by_side else usual] += count
    most = max(merged.values(), default=0)
    chosen = {name for name, count in merged.most_common(_MOST_CHANNELS) if 2 * count > most}
    return [name for name in windows if name in chosen]


def _labelled_channels(work: StreamWork, met: Collection[str]) -> Sequence[str] | None:
    """Return the channels of the extractor that most labels have, in a stream that has labels but no recipe.

    Its name holds only a hash of them, so they are looked for among those that were `met` and those in a plot.
    """
    for extractor, uri in work.labels.extractors():
        if not window_seconds(extractor):
            continue
        plotted: Sequence[str] = ()
        with suppress(ValueError):
            plotted = Sketch.decode((uri or "").rpartition("/")[2].removesuffix(".png")).channels
        names = sorted({channel_key(name): name for name in (*plotted, *met)}.values(), key=str.casefold)
        count = int(extractor.partition("ch-")[0].rpartition("-")[2])
        likeliest = sorted(list(met)[:count], key=str.casefold)
        for channels in chain([plotted, likeliest], islice(combinations(names, count), _MOST_TRIES)):
            if channels and f"-{channels_name(channels)}" in extractor:
                return channels
        break
    return None


def cutter_key(recipe: Recipe, removed_at: int) -> str:
    """Return what must stay the same for a window that comes again to be a repeat."""
    return f"{recipe.window}/{recipe.hop}/{recipe.hold}/{recipe.features}/{channels_name(recipe.channels)}/{removed_at}"
