"""What a shard keeps, and what it tells Decide."""

import math
from collections import Counter
from dataclasses import dataclass, field

from ...learning.data.rows import Rows
from ...learning.data.segments import KeySegment
from ...learning.data.storage import stored
from ...learning.data.validation import WidthCounts
from ...learning.events.tracker import Tracker
from ...learning.selection.candidates import Candidates
from .seen import SeenIds


@stored("shortlist")
@dataclass(eq=False)
class Shortlist:
    """What a shard has to tell Decide since its last commit. The counts add to the stream's.

    `labelled` are rows that bring a label, or features for a sample that has a label or a request.
    `covered` rows lie in time that has been asked about or labelled.
    """

    samples: int = 0
    labelled_samples: int = 0
    reextracted: int = 0
    repeats: int = 0
    batches: int = 0
    shared_batches: list[int] = field(default_factory=list)
    """Keys of the names of those that other shards may have had rows of."""
    unpredicted: int = 0
    predicted: int = 0
    unknown: int = 0
    widths: WidthCounts = field(default_factory=dict)
    dead_letters: dict[str, int] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    candidates: list[Candidates] = field(default_factory=list)
    labelled: list[Candidates] = field(default_factory=list)
    covered: list[Candidates] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    """While it is stored, the names of the parts that hold its candidates."""

    @property
    def tells_anything(self) -> bool:
        return any(vars(self).values())


@dataclass
class ShardState:
    """Holds what a shard remembers between commits: ids, recent rows, widths and open events.

    `offered` counts its rows since Decide last took in shortlists, which was that stream's intake number `intake`.
    """

    seen: SeenIds = field(default_factory=SeenIds)
    recent: list[Rows] = field(default_factory=list)
    widths: WidthCounts = field(default_factory=dict)
    intake: int = 0
    offered: int = 0
    hot: bool = False
    """Whether more rows came between the last two intakes than the pool holds."""
    room: float = math.inf
    """This shard's share of the pool in rows, at the size of the last ones."""
    named: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By task and name, how many rows' probabilities have named a class that is not known yet."""
    tracker: Tracker = field(default_factory=Tracker)
    next_silence: float = math.inf
    """When the silence of a source would end an event."""
    followed_backlog: list[KeySegment] = field(default_factory=list)
    """The latest ids that have made their events from a backlog. A copy, or a stream divided anew, repeats its rows."""
