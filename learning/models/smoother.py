"""The link that decides how far a row trusts its neighbours. No other does.

Neighbours speak twice: through the members that read their features, and through the beliefs that spread along links.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...schemas.arrays import Floats
from ..data.storage import stored
from ..graph.context import Blocks, View, apart_of, views_of
from ..graph.jumps import Jumps

_CONTEXT_SHARES = (0, 0.75, 1)
"""By view. The newest row keeps a share of its own, since a change of class may be just beginning."""
_BELIEF_SHARES = (0, 0.5, 0.5)
"""By view. Members that read neighbours have already counted them once, and messages from one side only lag."""


@stored("smoother")
@dataclass(frozen=True, eq=False)
class Smoother:
    """Holds, by view, the share of a prediction that goes to the view's mixture and then to the beliefs.

    A row that `jumps` cut off from its neighbours is a short event, and trusts them less or not at all.
    """

    context_shares: Floats
    belief_shares: Floats
    jumps: Jumps | None = None

    @classmethod
    def fit(cls, jumps: Jumps | None, *, members_read_neighbours: bool) -> Self:
        """Return the smoother with the fixed shares. Beliefs count in full where no member reads neighbours."""
        beliefs = _BELIEF_SHARES if members_read_neighbours else (0, 1, 1)
        return cls(np.array(_CONTEXT_SHARES, np.float32), np.array(beliefs, np.float32), jumps)

    def view_shares(self, blocks: Blocks, widest: View = View.WHOLE) -> Floats:
        """Return the (views, rows) shares. A row is read alone, and in the widest view that it has neighbours for."""
        views = views_of(blocks).clip(max=widest)
        trust = self.context_shares[views] * (1 - apart_of(blocks))
        shares = np.asarray((views == np.arange(len(View))[:, None]) * trust, np.float32)
        shares[View.ALONE] = 1 - trust
        return shares

    def with_beliefs(self, blocks: Blocks, probabilities: Floats, beliefs: Floats | None) -> Floats:
        """Return the probabilities moved towards the beliefs. A row without beliefs has NaN."""
        if beliefs is None:
            return probabilities
        trust = self.belief_shares[views_of(blocks)] * (1 - apart_of(blocks))
        return np.asarray(probabilities + trust[:, None] * np.nan_to_num(beliefs - probabilities, copy=False))
