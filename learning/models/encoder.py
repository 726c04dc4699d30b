"""The first link: from a row's features and its neighbours' to the scaled blocks that members read."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...schemas.arrays import Floats
from ..data.scaling import Scaler
from ..data.storage import stored
from ..graph.context import AROUND, BEFORE, OUTSIDE, OWN, Blocks, Lazy, block_or_default

RAW = "raw"
"""Among encoded blocks, a row's own features without scaling."""
CHANGE = "change"
"""Among encoded blocks, RAW beside how far it is from the rows before it."""
_CONTEXT_WEIGHT = 0.7
"""Neighbours count for about half as much as the row itself, in squared distance."""


@stored("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """Holds a scaler for each block of features that the model reads."""

    scalers: dict[str, Scaler]

    @property
    def own(self) -> Scaler:
        """The scaler of a row's own features."""
        return self.scalers[OWN]

    def encode(self, blocks: Blocks) -> Blocks:
        """Return the scaled blocks, with RAW and CHANGE. A sample's own probabilities pass as they are."""
        makers = {name: partial(self._scaled, blocks, name) for name in self.scalers}
        makers |= {name: partial(blocks.__getitem__, name) for name in blocks if name.startswith(OUTSIDE)}
        makers[RAW] = partial(self.own.prepared, blocks[OWN])
        if BEFORE in self.scalers:
            makers[CHANGE] = partial(self._with_change, blocks)
        return Lazy(makers)

    def _scaled(self, blocks: Blocks, name: str) -> Floats:
        """Return one block scaled. That of neighbours weighs less than the row's own, and is 0 where it has none."""
        scaler = self.scalers[name]
        block = scaler.apply(block_or_default(blocks, name, scaler.given_width))
        if name not in (OWN, AROUND):
            block[np.isnan(block[:, 0])] = 0
            block *= np.float32(_CONTEXT_WEIGHT)
        return block

    def _with_change(self, blocks: Blocks) -> Floats:
        features = self.own.prepared(blocks[OWN])
        before = self.own.prepared(block_or_default(blocks, BEFORE, self.own.given_width))
        return np.hstack([features, np.nan_to_num(features - before, copy=False)])
