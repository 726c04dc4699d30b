"""A sample's label, and which of the ways that one arrives overrules which."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..learning.selection.select import AUDIT
from ..schemas.arrays import Floats
from ..schemas.label_sets import is_set, same_label
from ..schemas.stats import StreamStats, TaskClasses
from .requests import Request

BOUGHT, PUBLISHED, IMPORTED = "bought", "published", "imported"


@dataclass(slots=True)
class Label:
    """A sample that has, or had, a request or a label. `published` is the label that it was last published with.

    A set rules out the classes that it does not name, up to the arrival `known`.
    """

    key: int
    sample_id: str
    task: str
    seen_at: int
    source: str | None = None
    time: float | None = None
    uri: str | None = None
    text: str | None = None
    label: str | None = None
    origin: str | None = None
    annotator: str | None = None
    votes: int = 0
    price: float | None = None
    labelled_at: float | None = None
    published: str | None = None
    erased: bool = False
    revision: int = 0
    known: int = 0

    def assign(
        self, label: str | None, origin: str, stats: StreamStats, at: float, annotator: str | None = None
    ) -> None:
        """Keeps the class counts and the audits, and tells Train of the change."""
        if label != self.label:
            classes = stats.classes.setdefault(self.task, TaskClasses())
            classes.count(self.label, -1)
            classes.count(label, 1)
            self.revision, self.known = stats.revision, classes.latest
            if self.key in stats.audits:
                stats.audits[self.key] = stats.audits[self.key]._replace(label=label)
        self.label, self.origin, self.annotator, self.labelled_at = label, origin, annotator or None, at
        self.votes = int(label is not None)

    def publish(self, label: str, stats: StreamStats, now: float) -> bool:
        """A label equal to the last published one is an old file sent again, and must not undo a later fix."""
        if self.erased or same_label(label, self.published):
            return False
        self.published = label
        if self.label != label and not (self.origin == IMPORTED and self.label is not None):
            self.assign(label, PUBLISHED, stats, now)
        return True

    def follow(self, request: Request, stats: StreamStats, now: float) -> None:
        """Take the label that a request's votes now give, unless an imported one stands."""
        if self.erased or (self.label is not None and self.origin == IMPORTED):
            return
        if request.label is None and self.origin not in (BOUGHT, AUDIT):
            return
        # A set may be put together from several votes, none of which equals it.
        whole = is_set(request.label) and request.votes_wanted > 1
        votes = {who: vote for who, vote in request.standing.items() if whole or vote.label == request.label}
        at = max((vote.given[0] for vote in votes.values()), default=now)
        origin = AUDIT if request.reason == AUDIT else BOUGHT
        self.assign(request.label, origin, stats, at, ", ".join(filter(None, votes)))
        self.votes = len(votes)
        if (known := max((vote.known for vote in request.standing.values()), default=0)) != self.known:
            self.revision, self.known = stats.revision, known


def encode_blocks(blocks: Mapping[str, Floats]) -> tuple[str, list[bytes]]:
    """The layout of some rows' blocks, and each row's bytes."""
    matrix = np.hstack(list(blocks.values())).astype("<f4", copy=False)
    layout = json.dumps({name: block.shape[1] for name, block in blocks.items()}, separators=(",", ":"))
    return layout, np.ascontiguousarray(matrix).view(f"V{4 * matrix.shape[1]}").ravel().tolist()


def decode_blocks(layout: str, rows: Sequence[bytes]) -> dict[str, Floats]:
    widths = json.loads(layout)
    matrix = np.frombuffer(b"".join(rows), "<f4").reshape(len(rows), -1)
    return dict(zip(widths, np.split(matrix, np.cumsum(list(widths.values()))[:-1], axis=1), strict=True))
