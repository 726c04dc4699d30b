"""The record that the edits own: what operators have decided about a stream."""

from typing import Self

from ...schemas.records import VersionNote
from .record import Record


class Controls(Record):
    """Says which version serves, and whether the stream is paused or removed. `stages.edits` owns it."""

    serving: int = 0
    """The version that predicts. It is never pruned."""
    pinned: int | None = None
    """During a rollback, the version whose weights serve."""
    paused: bool = False
    removed: bool = False
    edition: int = 0
    """The number of the stream's latest edit."""

    def state_of(self, note: VersionNote, *, kept: bool) -> str:
        """Return the word for a version's state. `kept` says whether it still has its weights."""
        if note["version"] == self.serving:
            return "pinned" if self.pinned else "serving"
        if not kept:
            return "pruned"
        return "kept back" if "kept_back" in note else "kept"

    def edited(self, edition: int) -> Self:
        return self._but(edition=edition)

    def with_pause(self, paused: bool) -> Self:
        return self._but(paused=paused)

    def version_served(self, version: int) -> Self:
        return self._but(serving=version)

    def rolled_back(self, version: int) -> Self:
        return self._but(pinned=version)

    def rollback_ended(self) -> Self:
        return self._but(pinned=None)

    def stream_removed(self) -> Self:
        return self._but(serving=0, pinned=None, removed=True)

    def stream_revived(self) -> Self:
        return self._but(removed=False)
