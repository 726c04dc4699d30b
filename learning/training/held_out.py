"""The one way in which labels are held out: in unbroken folds, each predicted by members fitted on the others.

A neighbour of a training row is no test. So each class's rows are put in order of source and time, and cut into folds.
The mixture, the outside model's share, the calibration, the novelty limit and the doubts all rest on this.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask
from ..data.marks import PRESENT, UNKNOWN, Marks, Targets
from ..graph.context import Blocks, View, rows_of
from ..models.examples import Examples
from ..models.label_kinds import kind_of
from ..models.members import Inputs, Member, MemberModel
from ..models.mixture import FittedMember, Shares, choose_shares
from ..models.probability import TINY, over_all_classes
from ..models.spreading import NeighbourGraph

FOLDS = 3
MOST_HELD_OUT = 1_500
"""More labels than this would only cost time."""

Members = Sequence[tuple[Member, Inputs]]


@dataclass(frozen=True, eq=False)
class FitData:
    """Encoded rows to fit on, of a task with `class_count` classes. `labels` and `marks` are as in a TrainingSet.

    While labels are few, a `graph` also holds unlabelled rows, and these rows at their `places`.
    """

    encoded: Blocks
    labels: Indices
    marks: Marks | None
    weights: Floats
    class_count: int
    graph: NeighbourGraph | None = None
    places: Indices | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def targets(self) -> Targets:
        return self.labels if self.marks is None else self.marks

    @property
    def present(self) -> Indices:
        """The classes that have examples."""
        return present_classes(self.labels, self.marks)

    @property
    def has_two_classes(self) -> bool:
        """For sets, that is a class which one row has and another lacks."""
        return len(np.unique(self.labels)) > 1

    def membership(self) -> Floats:
        """Return the (classes, rows) weight with which each row is of each class."""
        is_member = (
            self.labels == np.arange(self.class_count)[:, None] if self.marks is None else self.marks.T == PRESENT
        )
        return np.asarray(is_member * self.weights)

    def take(self, rows: Indices) -> Self:
        marks = None if self.marks is None else self.marks[rows]
        places = None if self.places is None else self.places[rows]
        encoded, labels, weights = rows_of(self.encoded, rows), self.labels[rows], self.weights[rows]
        return type(self)(encoded, labels, marks, weights, self.class_count, self.graph, places)

    def fit(self, member: Member, inputs: Inputs, previous: MemberModel | None = None) -> FittedMember:
        """Fit one member on these rows. It numbers only the classes that are present."""
        present = self.present
        labels = self.labels if self.marks is not None else np.searchsorted(present, self.labels)
        targets = labels if self.marks is None else self.marks[:, present]
        examples = Examples(
            inputs.of(self.encoded), targets, labels, self.weights, len(present), self.graph, self.places
        )
        return FittedMember(inputs, member.model.fit(examples, previous, **member.options))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Holds each member's (rows, classes) probabilities for some `rows` of the data, from fits that left them out."""

    rows: Indices
    targets: Targets
    weights: Floats
    by_member: dict[str, Floats]

    def shares(self, members: Members) -> list[Shares]:
        """Return, for each view, the mixture of the members that read no more than it has."""
        likelihoods = {
            name: kind_of(self.targets).chance(values, self.targets) for name, values in self.by_member.items()
        }
        if self.targets.ndim == 2:
            # A set's chance falls with the number of classes, and would be lost under the floor for wrong labels.
            best = np.max(list(likelihoods.values()), axis=0, initial=0) + TINY
            likelihoods = {name: values / best for name, values in likelihoods.items()}
        by_names: dict[tuple[str, ...], Shares] = {}
        by_view = [tuple(member.name for member, inputs in members if inputs.view <= view) for view in View]
        for names in dict.fromkeys(by_view):
            by_names[names] = choose_shares({name: likelihoods[name] for name in names}, self.weights)
        return [by_names[names] for names in by_view]

    def mixed(self, shares: Shares) -> Floats:
        """Return the probabilities of a mixture."""
        return np.asarray(sum(np.float32(share) * self.by_member[name] for name, share in shares.items()))


def present_classes(labels: Indices, marks: Marks | None) -> Indices:
    """Return the classes that have examples."""
    return np.unique(labels) if marks is None else np.flatnonzero((marks == PRESENT).any(axis=0))


def evenly_spaced_by_class(labels: Indices, count: int) -> Indices:
    """Return the ascending places of about `count` rows, evenly spaced within each class. Small classes lose fewest."""
    if len(labels) <= count:
        return np.arange(len(labels))
    sizes, ranks = np.bincount(labels), _ranks_in_class(labels, np.arange(len(labels)))
    # Each fold needs some rows of every class.
    shares = np.maximum(count / len(labels), 10 * FOLDS / sizes[labels])
    return np.flatnonzero(np.floor((ranks + 1) * shares) > np.floor(ranks * shares))


def _ranks_in_class(labels: Indices, order: Indices) -> Indices:
    """Return how many rows of its class stand before each row in the `order`."""
    by_class, ranks = order[np.argsort(labels[order], kind="stable")], np.empty(len(labels), np.int64)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return ranks


def folds_of(labels: Indices, order: Indices, count: int = FOLDS) -> Indices:
    """Return each row's fold: its class's rows are cut into `count` unbroken parts, as they stand in the `order`.

    Each class is cut by itself, since a file may be sorted by its labels.
    """
    return np.asarray(count * _ranks_in_class(labels, order) // np.bincount(labels)[labels])


def hold_out(
    members: Members,
    data: FitData,
    folds: Indices,
    *,
    trusted: Mask | None = None,
    with_unmet: bool = False,
    on_fold: Callable[[], None] = lambda: None,
) -> HeldOut:
    """Predict each fold by members that were fitted on all other rows, or on the `trusted` ones among them.

    A row in the fold -1 is only fitted on. One whose class the other rows lack tells no member apart, so it is left
    out unless `with_unmet`.
    """
    by_member = {member.name: np.zeros((len(data), data.class_count), np.float32) for member, _ in members}
    is_predicted = np.zeros(len(data), bool)
    for fold in np.unique(folds[folds >= 0]).tolist():
        rest = data.take(np.flatnonzero((folds != fold) & (True if trusted is None else trusted)))
        present = rest.present
        is_met = (
            np.isin(data.labels, present) if data.marks is None else (data.marks[:, present] != UNKNOWN).any(axis=1)
        )
        rows = np.flatnonzero((folds == fold) & (is_met | with_unmet))
        if rest.has_two_classes and len(rows):
            is_predicted[rows] = True
            encoded = rows_of(data.encoded, rows)
            for member, inputs in members:
                probabilities = rest.fit(member, inputs).probabilities(encoded)
                by_member[member.name][rows] = over_all_classes(probabilities, present, data.class_count)
        on_fold()
    rows = np.flatnonzero(is_predicted)
    return HeldOut(
        rows, data.targets[rows], data.weights[rows], {name: predicted[rows] for name, predicted in by_member.items()}
    )
