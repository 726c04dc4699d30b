"""What people did to a sample, and the label that stands because of it.

A history is a sample's entries in the order in which they were applied. `standing_label` is the rule of precedence
among them, and the `with_` functions return a history with one more act.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from .classes import LATEST
from .kinds import TaskKind
from .targets import Target, classes_in

BOUGHT, AUDIT, PUBLISHED, IMPORTED, HELD_OUT = "bought", "audit", "published", "imported", "holdout"
PERIOD = "period"
"""The origin of a window's label that comes from an answer about its neighbour, or about a window of another length."""
_FUTURE_TIMES_KEPT = 20
"""A wrong clock must not grow an entry without bound."""


class Act(IntEnum):
    """The kinds of entry. Ledgers and the journal store these numbers.

    A VOTE is an annotator's answer, and a WITHDRAWAL their taking it back. A PUBLICATION is a label that came with its
    sample. IMPORT and HOLDOUT come from the commands `labels import` and `holdout add`.
    """

    VOTE = 0
    WITHDRAWAL = 1
    PUBLICATION = 2
    IMPORT = 3
    HOLDOUT = 4
    IN_PERIOD = 5
    IN_IMPORTED_PERIOD = 6


FROM_PERIODS = Act.IN_PERIOD, Act.IN_IMPORTED_PERIOD
"""These entries are nobody's own act. They are worked out from the periods over a window, and change with those."""
_IMPORTS = Act.IMPORT, Act.IN_IMPORTED_PERIOD


class Period(NamedTuple):
    """A class from `start` up to `end`, in seconds."""

    start: float
    end: float
    target: Target


class Entry(NamedTuple):
    """One act. A vote without a `target` or `periods` is a skip.

    With periods, the target is what they say of the vote's own sample.
    `given` is the time and offset that order one person's acts, and `repeated` those of its latest delivery.
    `arrived` orders the acts of different people. `edition` is that of the class names in it.
    `future` lists the times to come that this annotator's answers have claimed, by which a second delivery is known.
    `retracted` is the edit that took it back, and its time.
    """

    act: int
    target: Target | None
    who: str
    given: tuple[float, int]
    arrived: float
    edition: int = 0
    repeated: tuple[float, int] | None = None
    future: tuple[float, ...] = ()
    retracted: tuple[int, float] | None = None
    periods: tuple[Period, ...] = ()

    @property
    def is_skip(self) -> bool:
        return self.target is None and not self.periods

    @property
    def stands(self) -> bool:
        return not self.is_skip and self.retracted is None

    def meaning(self, kind: TaskKind, edition: int = LATEST) -> "Meaning":
        """Return what it says, by the classes as they were merged by that edition."""
        periods = tuple((period.start, period.end, kind.choice(period.target, edition)) for period in self.periods)
        return kind.choice(self.target, edition), periods


History = tuple[Entry, ...]
_Choice = frozenset[int] | None
Meaning = tuple[_Choice, tuple[tuple[float, float, _Choice], ...]]
"""The form in which answers are compared."""


class Label(NamedTuple):
    """Holds the label that stands for a sample, and where it came from.

    `target` is in the ids that it was given in. Its classes may have been merged or dropped since.
    """

    target: Target | None = None
    origin: str | None = None
    annotator: str | None = None
    votes: int = 0
    labelled_at: float | None = None


NO_LABEL = Label()


@dataclass(slots=True)
class Sample:
    """A sample that has had a request or a label, or else an imported period, which has a history but no features.

    A window lasts from `time` to `end_time`. `label` is only a copy of what `standing_label` gives. So are the number
    of `periods` that stand because of it, and the time that it covers, in which nothing more is bought.
    """

    key: int
    sample_id: str
    task: str
    seen_at: int
    source: str | None = None
    time: float | None = None
    uri: str | None = None
    text: str | None = None
    end_time: float | None = None
    price: float | None = None
    revision: int = 0
    covers_from: float | None = None
    covers_to: float | None = None
    periods: int = 0
    history: History = ()
    label: Label = NO_LABEL

    @property
    def seconds(self) -> float:
        """How long it lasts, which is 0 for anything but a window."""
        return 0 if self.end_time is None or self.time is None else self.end_time - self.time

    @property
    def is_imported_period(self) -> bool:
        return any(entry.act == Act.IMPORT and entry.periods for entry in self.history)


def own_entries(history: History) -> History:
    """Return the history without what periods have added to it."""
    return tuple(entry for entry in history if entry.act not in FROM_PERIODS)


def retracted_period_entries(history: History) -> History:
    """Return what periods gave a window, and was then taken back for that window."""
    return tuple(entry for entry in history if entry.act in FROM_PERIODS and entry.retracted)


def with_period_entry(history: History, entry: Entry | None) -> History:
    """Return the history with what the periods over its sample now say. One that was retracted stays so."""
    kept = tuple(earlier for earlier in history if earlier.act not in FROM_PERIODS or earlier.retracted)
    if entry is None or any(is_same_act(earlier, entry) for earlier in kept):
        return kept
    return history if entry in history else (*kept, entry)


def latest_votes(history: History) -> dict[str, Entry]:
    """Return each annotator's last vote, skip or withdrawal, in the order in which they first spoke."""
    return {entry.who: entry for entry in history if entry.act <= Act.WITHDRAWAL}


def standing_votes(history: History) -> dict[str, Entry]:
    """Return each annotator's last vote, unless it is a skip or was withdrawn or retracted."""
    return {who: vote for who, vote in latest_votes(history).items() if vote.stands}


def with_vote(history: History, vote: Entry, kind: TaskKind, sent: int = LATEST) -> History:
    """Return the history with a vote. It does not grow if the vote repeats its annotator's last, or is older.

    Labels are compared by the classes of the edition in which it was `sent`, so it matters not when it is read.
    """
    last = latest_votes(history).get(vote.who)
    if last is None:
        return (*history, vote)
    is_older = vote.given <= (last.repeated or last.given)
    if is_older or _repeats_a_future_time(history, vote, kind):
        return history
    if (last.act, last.meaning(kind, sent)) == (vote.act, vote.meaning(kind, sent)):
        repeat = last._replace(repeated=vote.given, future=(*last.future, *vote.future)[-_FUTURE_TIMES_KEPT:])
        return tuple(repeat if earlier is last else earlier for earlier in history)
    return (*history, vote)


def _repeats_a_future_time(history: History, vote: Entry, kind: TaskKind) -> bool:
    """Return whether the annotator has said the same before under the same future time, as a second delivery does."""
    same_time = (entry for entry in history if entry.who == vote.who and set(entry.future) & set(vote.future))
    return vote.meaning(kind) in (entry.meaning(kind) for entry in same_time)


def with_publication(history: History, publication: Entry, kind: TaskKind) -> History:
    """Return the history with a label that came with its sample, unless that repeats the last such.

    An old file that is sent again must not undo a fix, and nor must a record from before a retraction.
    """
    if last := _last(history, Act.PUBLICATION):
        too_old = last.retracted is not None and publication.edition < last.retracted[0]
        same = kind.choice(last.target, publication.edition) == kind.choice(publication.target, publication.edition)
        if too_old or same:
            return history
    return (*history, publication)


def with_retraction(history: History, entry: Entry, edition: int, at: float) -> History:
    """Return the history with an entry marked as retracted by the edit numbered `edition`.

    The entry stays, so that the same label sent again does not come back. After a restore it may be new here.
    """
    place = next((n for n, earlier in enumerate(history) if is_same_act(earlier, entry)), None)
    if place is None:
        return (*history, entry._replace(retracted=(edition, at)))
    return (*history[:place], history[place]._replace(retracted=(edition, at)), *history[place + 1 :])


def standing_entries(history: History) -> list[Entry]:
    """Return all that could give the label: any import or period, the last publication, and each last vote."""
    imports = [entry for entry in history if entry.act == Act.IMPORT or entry.act in FROM_PERIODS]
    others = _last(history, Act.PUBLICATION), *latest_votes(history).values()
    return [entry for entry in (*imports, *others) if entry and entry.stands]


def held_out_label(history: History) -> Target | None:
    """Return the label of a sample in the holdout set, or None for any other. A later import corrects it."""
    holdout = _last(history, Act.HOLDOUT)
    if not (holdout and holdout.stands):
        return None
    return next(
        entry.target for entry in reversed(history) if entry is holdout or (entry.act == Act.IMPORT and entry.stands)
    )


def standing_label(history: History, kind: TaskKind, consensus: Label) -> Label:
    """Return the last import, or else the later of the last publication and the `consensus` of the votes.

    An imported period counts as an import. Any other period counts as votes, for a sample that has none of its own.
    Dropping a class uncovers nothing that lay beneath: only what is said after the drop can label the sample again.
    A sample in the holdout set has none, so that nothing learns or exports it.
    """
    if held_out_label(history) is not None:
        return Label(origin=HELD_OUT)
    entries = standing_entries(history)
    imported = last_import(entries)
    if imported is None:
        return _label_without_imports(entries, history, kind, consensus) or NO_LABEL
    if kind.current(imported.target) is not None:
        return _label(imported, IMPORTED)
    dropped = kind.classes.table.entries[kind.classes.meaning(classes_in(imported.target or 0)[0])]
    since_drop = [entry for entry in entries if entry.act not in _IMPORTS and entry.arrived > dropped.ended_at]
    return _label_without_imports(since_drop, history, kind, consensus) or _label(imported, IMPORTED)


def _label_without_imports(entries: list[Entry], history: History, kind: TaskKind, consensus: Label) -> Label | None:
    """Return the label that the votes, the last publication or a period give, or None if there is none of them."""
    votes = [entry for entry in entries if entry.act == Act.VOTE and consensus.target is not None]
    published, period = _last(entries, Act.PUBLICATION), _last(entries, Act.IN_PERIOD)
    if votes:
        if published and _overrules(published, votes, history, kind, consensus):
            return _label(published, PUBLISHED)
        return consensus
    if period and not (published and published.arrived >= period.arrived):
        return _label(period, PERIOD)
    return _label(published, PUBLISHED) if published else None


def last_import(entries: Iterable[Entry]) -> Entry | None:
    """Return the later of the last label that was imported for a sample itself, and that of an imported period."""
    by_act = {entry.act: entry for entry in entries if entry.act in _IMPORTS and entry.target is not None}
    return max(by_act.values(), key=lambda entry: (entry.arrived, entry.act == Act.IMPORT), default=None)


def is_same_act(one: Entry, other: Entry) -> bool:
    """Return whether two entries record one act, whatever has happened to either since."""
    return (one.act, one.who, one.given) == (other.act, other.who, other.given)


def _overrules(published: Entry, votes: Iterable[Entry], history: History, kind: TaskKind, consensus: Label) -> bool:
    """Return whether a publication differs from the votes' consensus, and came after all of them."""

    def order(entry: Entry) -> tuple[float, int]:
        return entry.arrived, history.index(entry)

    differs = kind.choice(published.target) != kind.choice(consensus.target)
    return differs and order(published) > max(map(order, votes))


def _last(entries: Sequence[Entry], act: Act) -> Entry | None:
    return next((entry for entry in reversed(entries) if entry.act == act), None)


def _label(entry: Entry, origin: str) -> Label:
    return Label(entry.target, origin, entry.who or None, 1, entry.given[0])
