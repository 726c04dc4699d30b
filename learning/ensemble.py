"""The classifier: softmax models with and without context, mixed by how well each foresaw new labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..schemas.arrays import Doubles, Floats, Indices
from .context import AROUND, OTHER, OWN, Blocks, block_or_default
from .probability import of_class, softmax
from .scaling import Scaler
from .softmax_fit import fit_softmax
from .storage import stored

_SLACKS = (3.0, 10.0, 100.0)
_MEMORY = 0.9


@stored("member")
@dataclass(frozen=True, eq=False)
class Member:
    """`slopes` holds a (present classes, width) matrix for each block that this model reads."""

    slack: float
    with_context: bool
    slopes: dict[str, Floats]
    bias: Floats


@stored("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """`present` lists the classes that had examples, among `class_count`. `losses` decide the members' shares."""

    scalers: dict[str, Scaler]
    class_count: int
    present: Indices
    members: list[Member]
    losses: Doubles

    def scaled(self, blocks: Blocks) -> Blocks:
        return scale(blocks, self.scalers)

    def probabilities(self, scaled: Blocks) -> Floats:
        """(rows, class_count), from the result of `scaled`."""
        shares = np.exp(self.losses.min() - self.losses)
        heard = np.flatnonzero(shares > 1e-3)
        by_member = self._by_member(scaled, [self.members[number] for number in heard])
        return self._over_all_classes(
            np.tensordot((shares[heard] / shares[heard].sum()).astype(np.float32), by_member, 1)
        )

    def losses_after(self, blocks: Blocks, labels: Indices) -> Doubles:
        """The members' losses once they have been tried on labels that they were not fitted on."""
        by_member = self._by_member(self.scaled(blocks), self.members)
        surprise = [-np.log(of_class(self._over_all_classes(each), labels) + 0.01).sum() for each in by_member]
        return _MEMORY * self.losses + np.array(surprise, np.float64)

    @classmethod
    def fit(
        cls,
        blocks: Blocks,
        labels: Indices,
        weights: Floats,
        scalers: dict[str, Scaler],
        class_count: int,
        previous: Self | None,
        losses: Doubles | None,
        *,
        single: bool,
    ) -> Self:
        """Fit every member, starting from `previous`. With `single`, one model reads the rows' own features."""
        scaled = scale(blocks, scalers)
        present, labels = np.unique(labels, return_inverse=True)
        earlier = (
            {(member.slack, member.with_context): number for number, member in enumerate(previous.members)}
            if previous
            else {}
        )
        members, inherited = [], []
        for with_context in (False, True) if len(scaled) > 1 and not single else (False,):
            names = list(scaled) if with_context else [OWN]
            features = np.hstack([scaled[name] for name in names])
            cuts = np.cumsum([scaled[name].shape[1] for name in names])
            for slack in (10.0,) if single else _SLACKS:
                number = earlier.get((slack, with_context), earlier.get((slack, False)))
                start = np.zeros((class_count, features.shape[1] + 1), np.float32)
                if previous and number is not None:
                    old = previous.members[number]
                    start[previous.present, -1] = old.bias
                    for name, columns in zip(names, np.split(start, cuts, axis=1), strict=False):
                        columns[previous.present] = old.slopes.get(name, 0)
                *slopes, bias = np.split(fit_softmax(features, labels, weights, slack, start[present]), cuts, axis=1)
                members.append(Member(slack, with_context, dict(zip(names, slopes, strict=True)), bias[:, 0]))
                inherited.append(losses[number] if losses is not None and number is not None else 0.0)
        return cls(scalers, class_count, present, members, np.array(inherited))

    def _by_member(self, scaled: Blocks, members: list[Member]) -> Floats:
        """(members, present classes, rows)."""
        logits = np.empty((len(members), len(self.present), len(scaled[OWN])), np.float32)
        logits[:] = np.stack([member.bias for member in members])[:, :, None]
        for name, block in scaled.items():
            readers = [number for number, member in enumerate(members) if name in member.slopes]
            if readers:
                # Members with context come last, so the readers of a block are a slice.
                stacked = np.vstack([members[number].slopes[name] for number in readers])
                logits[readers[0] :] += (stacked @ block.T).reshape(len(readers), len(self.present), -1)
        return softmax(logits, axis=1)

    def _over_all_classes(self, by_class: Floats) -> Floats:
        probabilities = np.zeros((by_class.shape[1], self.class_count), np.float32)
        probabilities[:, self.present] = by_class.T
        return probabilities


def scalers_for(task: str, blocks: Blocks, by_task: Mapping[str, Scaler]) -> dict[str, Scaler]:
    """The scaler of each block that a classifier can read."""
    return {
        name: by_task[name.removeprefix(OTHER) if name.startswith(OTHER) else task]
        for name in blocks
        if name in (OWN, AROUND) or name.startswith(OTHER)
    }


def scale(blocks: Blocks, scalers: Mapping[str, Scaler]) -> Blocks:
    scaled = {name: scaler.apply(block_or_default(blocks, name, scaler.width)) for name, scaler in scalers.items()}
    for name, block in scaled.items():
        if name.startswith(OTHER):
            block[np.isnan(block[:, 0])] = 0
            block *= 0.5
    return scaled
