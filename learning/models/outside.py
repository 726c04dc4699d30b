"""The link for a user's own model, known by the probabilities that come with each sample."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...schemas.arrays import Floats, Mask
from ..data.marks import Targets
from ..data.storage import stored
from ..graph.context import OUTSIDE, Blocks
from .label_kinds import CLASS_SET, kind_of
from .mixture import WRONG_LABEL_FLOOR, mixture_shares
from .probability import row_sums

_LEAST_GAIN = 2
"""In nats over all held-out labels. Two more shares to fit gain about this much by chance."""


@stored("outside-model")
@dataclass(frozen=True, eq=False)
class OutsideModel:
    """Mixes three choices by their `shares`: the mixture's probabilities, the outside model's, and their product.

    `classes` gives the number of each outside class by its name. Until answers have tested it, it is trusted.
    """

    classes: dict[str, int]
    multi_label: bool
    shares: Floats = field(default_factory=lambda: np.array([0, 0.5, 0.5], np.float32))

    def fit(self, mixture: Floats, blocks: Blocks, targets: Targets, weights: Floats) -> Self:
        """Return it with the shares that best explain held-out labels, given the `mixture`'s probabilities for them."""
        choices, has_outside = self._choices(mixture, blocks)
        if not has_outside.any():
            return self
        likelihoods = [kind_of(targets).chance(choice[has_outside], targets[has_outside]) for choice in choices]
        # Without a choice that only guesses, a useless model would earn a share by hedging our mistakes.
        guess = np.full(
            has_outside.sum(), 0.5 ** mixture.shape[1] if self.multi_label else 1 / mixture.shape[1], np.float32
        )
        table, weights = np.array([*likelihoods, guess]) + WRONG_LABEL_FLOOR, weights[has_outside]
        shares, fit = mixture_shares(table, weights, np.full(4, 1 / 4))
        _, fit_without = mixture_shares(table, weights, np.array([0.5, 0, 0, 0.5]))
        if weights.sum() * (fit - fit_without) < _LEAST_GAIN:
            return replace(self, shares=np.array([1, 0, 0], np.float32))
        return replace(self, shares=np.asarray(shares[:3] / shares[:3].sum(), np.float32))

    def mixed(self, mixture: Floats, blocks: Blocks) -> Floats:
        """Return the (rows, classes) mix. A row that came without probabilities keeps the `mixture`'s."""
        choices, has_outside = self._choices(mixture, blocks)
        return np.asarray(np.where(has_outside[:, None], np.tensordot(self.shares, choices, 1), choices[0]), np.float32)

    def _choices(self, mixture: Floats, blocks: Blocks) -> tuple[Floats, Mask]:
        """Return (3, rows, classes) probabilities, and which rows came with the outside model's."""
        outside, is_named = np.zeros(mixture.shape, np.float32), np.zeros(mixture.shape, bool)
        for name, number in self.classes.items():
            if OUTSIDE + name in blocks:
                outside[:, number] += np.nan_to_num(blocks[OUTSIDE + name][:, 0])
                is_named[:, number] |= ~np.isnan(blocks[OUTSIDE + name][:, 0])
        if self.multi_label:
            outside = np.where(is_named, outside.clip(max=1), mixture)
            odds = np.where(is_named, (outside + WRONG_LABEL_FLOOR) / (1 - outside + WRONG_LABEL_FLOOR), 1)
            return np.stack([mixture, outside, CLASS_SET.tilted(mixture, odds)]), np.asarray(is_named.any(axis=1))
        total = row_sums(outside)
        # What a sample's probabilities leave over belongs to the classes that they do not name.
        unnamed = outside == 0
        outside += unnamed * ((1 - total).clip(0) / unnamed.sum(axis=1).clip(1))[:, None].astype(np.float32)
        choices = np.stack(
            [mixture, outside, (mixture + WRONG_LABEL_FLOOR / mixture.shape[1]) * (outside + WRONG_LABEL_FLOOR)]
        )
        return choices / choices.sum(axis=2, keepdims=True).clip(1e-30), total > 0
