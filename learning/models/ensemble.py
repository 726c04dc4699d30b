"""The default classifier: linear, kernel and tree models, mixed by how they do on new labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Doubles, Floats, Indices, Mask
from ..data.marks import UNKNOWN, Targets
from ..data.scaling import Scaler
from ..data.storage import stored
from ..graph.context import AFTER, AROUND, BEFORE, OWN, Blocks, View
from .classifier import CHANGE, NARROW, RAW, FitData, over_all_classes
from .forest import Forest
from .label_kinds import CLASS_SET
from .probability import TINY
from .softmax import LANDMARKS, GroupSpec, SoftmaxGroup

_ITERATIONS = 25
"""With the preconditioner, this comes within 2% of the least loss."""
_LARGE_ROWS = 4_000
_ITERATIONS_WHEN_LARGE = 4
"""A large set changes little between fits, so a warm start is nearly there."""
_MOST_CLASSES_FOR_TREES = 64
"""Growing trees takes memory for each class in each node."""
_EM_ROUNDS = 30
WRONG_LABEL_FLOOR = 0.02
"""Added to each likelihood, so that one wrong label cannot rule a member out."""
HELD_OUT_KEPT = 1_000
"""Over three half-lives, so what is dropped has little weight left."""
_HALF_LIFE = 300
"""In labels. Members that are best with few labels must be able to give way."""
_PRIOR_WEIGHT = 0.1
"""In labels. It keeps a member alive through a few bad ones."""
_LEAST_SHARE = 0.04
_WORTH_COMPUTING = 0.01
"""In nats a label. A member with less of a share or gain than these two changes hardly any prediction."""
_COSTLY_PRODUCTS = 2**20
_FEWEST_TO_THIN = 200
"""Where a row takes so many multiplications, this many held-out labels are enough to leave single members out."""
_WIDER = {"own-curved": "curved", "past-curved": "curved", "trees": "past-trees"}
"""A costly group is not computed beside one of its kind that reads more."""


def group_specs(blocks: list[str], *, single: bool) -> dict[str, GroupSpec]:
    if single:
        return {"own": GroupSpec([OWN], (10,), pseudo=True)}
    # Stored versions know the kernel group as "curved".
    found = {"own": GroupSpec([OWN], (5, 50, 500)), "curved": GroupSpec(blocks, (30, 500), kernel=True)}
    if len(blocks) > 1:
        found["context"] = GroupSpec(blocks, (1, 10, 100), pseudo=True)
    if AROUND in blocks:
        found["smooth"] = GroupSpec([name for name in blocks if name not in (OWN, BEFORE, AFTER)], (3, 30))
    if BEFORE in blocks:
        past = [name for name in blocks if View.PAST.sees(name)]
        found["own-curved"] = GroupSpec([OWN], (30, 500), kernel=True)
        found["past"] = GroupSpec(past, (10, 100))
        found["past-curved"] = GroupSpec(past, (30, 500), kernel=True)
    return found


@stored("ensemble", families="groups", trials="held_out")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """`present` lists the classes that had examples, among `class_count`.

    `held_out` holds, by group, the (members, rows) probabilities given to recent labels before learning them.
    """

    scalers: dict[str, Scaler]
    class_count: int
    present: Indices
    groups: dict[str, SoftmaxGroup | Forest]
    held_out: dict[str, Floats]

    @classmethod
    def fit(cls, data: FitData, previous: Self | None, *, single: bool) -> Self:
        """Go on from `previous` if it has the same scalers and classes. Otherwise only `held_out` carries over."""
        present, labels = data.over_present_classes()
        wanted = group_specs(list(data.scalers), single=single)
        if data.unlabelled is not None and not single:
            wanted["spread"] = GroupSpec([OWN], (10, 100), spread=True)
        trees = not single and data.scalers[OWN].width <= NARROW and len(present) <= _MOST_CLASSES_FOR_TREES
        trees &= data.marks is None
        forests = {"trees": RAW} | ({"past-trees": CHANGE} if BEFORE in data.scalers else {}) if trees else {}
        tested = previous.held_out if previous else {}
        held_out = {name: tested[name] for name in (*wanted, *forests)} if {*wanted, *forests} <= {*tested} else {}
        if previous and list(previous.groups) != [*wanted, *forests]:
            previous = None
        if previous and previous.scalers is data.scalers and np.array_equal(previous.present, present):
            large = len(labels) >= _LARGE_ROWS
            groups, iterations = previous.groups, _ITERATIONS_WHEN_LARGE if large else _ITERATIONS
            thinning = previous if large or previous.is_costly else None
        else:
            groups = {name: SoftmaxGroup.blank(spec, data, len(present)) for name, spec in wanted.items()}
            groups |= {name: Forest.blank(len(present), block) for name, block in forests.items()}
            iterations, thinning = _ITERATIONS, previous if data.is_copy and held_out else None
        groups = {
            name: group.fitted(data, labels, iterations, members) if len(members) else group
            for name, group in groups.items()
            for members in [thinning.worth_fitting(name) if thinning else np.arange(group.members)]
        }
        return cls(data.scalers, data.class_count, present, groups, held_out)

    @cached_property
    def shares(self) -> dict[str, Floats]:
        """The likeliest mixture on the held-out labels. Members with a small share are not computed."""
        homes = np.repeat(list(self.groups), [group.members for group in self.groups.values()])
        shares = np.full(len(homes), 1 / len(homes))
        if self.held_out:
            likelihood = np.vstack([self.held_out[name] for name in self.groups]) + WRONG_LABEL_FLOOR
            shares, fit = mixture_shares(likelihood, shares)
            for left_out in self._dispensable(homes, shares, likelihood.shape[1]):
                if (rest := shares * ~left_out).any():
                    without, fit_without = mixture_shares(likelihood, rest)
                    shares = without if fit - fit_without < _WORTH_COMPUTING else shares
            shares[shares < _LEAST_SHARE] = 0
        return {name: (shares[homes == name] / shares.sum()).astype(np.float32) for name in self.groups}

    @cached_property
    def by_view(self) -> list[Self]:
        """For each view, the members that read no more than it has, mixed anew. Only a recording has several."""
        return [self._within(view) if "past" in self.groups else self for view in View]

    @property
    def is_costly(self) -> bool:
        return self.scalers[OWN].width * (LANDMARKS + self.groups["own"].members * self.class_count) >= _COSTLY_PRODUCTS

    def worth_fitting(self, name: str) -> Indices:
        """All of a group's members if any serves, and in a costly model just those."""
        serving = np.zeros(self.groups[name].members, bool)
        for view in self.by_view:
            serving |= view.shares.get(name, 0) > 0
        return np.flatnonzero(serving if self.is_costly else np.full(len(serving), serving.any()))

    def _dispensable(self, homes: NDArray[np.str_], shares: Doubles, labels: int) -> list[Mask]:
        """With evidence enough, the members that are left out in turn if the others do as well without them."""
        thins = self.is_costly and labels >= _FEWEST_TO_THIN
        groups = [homes == name for name in list(self.groups)[1:]] if thins or labels == HELD_OUT_KEPT else []
        return groups + [np.arange(len(homes)) == member for member in np.argsort(shares) if thins]

    def _within(self, view: View) -> Self:
        groups = {name: group for name, group in self.groups.items() if all(map(view.sees, group.blocks))}
        groups = {name: group for name, group in groups.items() if _WIDER.get(name) not in groups}
        return replace(self, groups=groups, held_out={name: self.held_out[name] for name in groups if self.held_out})

    def probabilities(self, scaled: Blocks) -> Floats:
        mixed = np.zeros((len(self.present), len(scaled[OWN])), np.float32)
        for name, shares in self.shares.items():
            if len(used := np.flatnonzero(shares)):
                mixed += np.tensordot(shares[used], self.groups[name].probabilities(scaled, used), 1)
        return over_all_classes(mixed.T, self.present, self.class_count)

    def evaluated(self, scaled: Blocks, labels: Targets) -> Self:
        """With its results on labels that it was not fitted on. A class that it has never met tells no member apart."""
        met = np.isin(labels, self.present) if labels.ndim == 1 else (labels[:, self.present] != UNKNOWN).any(axis=1)
        if not len(rows := np.flatnonzero(met)[-HELD_OUT_KEPT:]):
            return self
        found = {name: group.probabilities(scaled, np.arange(group.members)) for name, group in self.groups.items()}
        if labels.ndim == 1:
            new = {name: each[:, np.searchsorted(self.present, labels[rows]), rows] for name, each in found.items()}
        else:
            marks = labels[rows][:, self.present]
            new = {name: np.array([CLASS_SET.chance(p.T[rows], marks) for p in each]) for name, each in found.items()}
            # A set's chance falls with the number of classes, and would be lost under the floor.
            best = np.vstack(list(new.values())).max(axis=0) + TINY
            new = {name: each / best for name, each in new.items()}
        if self.held_out:
            new = {name: np.hstack([self.held_out[name], each])[:, -HELD_OUT_KEPT:] for name, each in new.items()}
        return replace(self, held_out=new)


def mixture_shares(likelihood: Floats, shares: Doubles) -> tuple[Doubles, float]:
    """The members' shares by EM, where a zero stays zero, and their mean log-likelihood. Recent labels weigh more."""
    recency = 0.5 ** (np.arange(likelihood.shape[1])[::-1] / _HALF_LIFE)
    for _ in range(_EM_ROUNDS):
        shares = shares * (likelihood @ (recency / (shares @ likelihood))) + _PRIOR_WEIGHT * (shares > 0)
        shares /= shares.sum()
    return shares, float(np.average(np.log(shares @ likelihood), weights=recency))
