"""The table of members that a model mixes. A new member is one class and one row.

A member is one small classifier. `training.task_fit` fits those that suit a task, and `mixture` weighs them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.learning_settings import LearningSettings
from ..data.storage import is_stored, stored
from ..graph.context import AFTER, AROUND, BEFORE, OWN, Blocks, View
from .encoder import CHANGE, RAW, Encoder
from .estimator import Estimator, unit_scale
from .examples import Examples
from .forest import Forest
from .softmax import KernelSoftmax, Softmax, SpreadSoftmax


class MemberModel(Protocol):
    """What a member's class must do. To be stored, it must also be a dataclass under `@stored`."""

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None, /, *args: Any, **options: Any) -> Self:
        """Return a fitted model. It may go on from the `previous` one, which had the same columns and classes."""

    def probabilities(self, features: Floats) -> Floats:
        """Return (rows, classes) probabilities for (rows, columns) features."""


class Problem(NamedTuple):
    """What a member's `reads` and `suits` are told of a task.

    Attributes:
        encoder: It has a scaler for each block of features that the task has. `encoder.own.width` is a row's width.
        families: For our own sensor features, the columns of each kind, such as `level`. Otherwise it is empty.
        classes: How many classes have examples.
        multi_label: Whether a row may have several classes.
        has_unlabelled: Whether the examples come with a `graph` of unlabelled rows.
    """

    encoder: Encoder
    families: Mapping[str, Indices]
    classes: int
    multi_label: bool
    has_unlabelled: bool


@stored("inputs")
@dataclass(frozen=True, eq=False)
class Inputs:
    """Which encoded blocks a member reads, side by side. Of each it may take only some `columns`, times a `scale`."""

    blocks: list[str]
    columns: Indices | None = None
    scale: float = 1

    @property
    def view(self) -> View:
        """The narrowest view that has all its blocks."""
        names = [{RAW: OWN, CHANGE: BEFORE}.get(name, name) for name in self.blocks]
        return next(view for view in View if all(map(view.sees, names)))

    def of(self, encoded: Blocks) -> Floats:
        """Return the member's (rows, columns) features."""
        parts = [
            encoded[name] if self.columns is None else encoded[name].take(self.columns, axis=1) for name in self.blocks
        ]
        joined = parts[0] if len(parts) == 1 else np.hstack(parts)
        return joined if self.scale == 1 else joined * np.float32(self.scale)


Reads = Callable[[Problem], Inputs | None]
"""Gives a member's inputs, or None if the task has none of that kind."""


def scaled(problem: Problem) -> Inputs:
    """A row's own features, scaled."""
    return Inputs([OWN])


def unscaled(problem: Problem) -> Inputs:
    """A row's own features as they came."""
    return Inputs([RAW])


def unscaled_levels(problem: Problem) -> Inputs | None:
    """The means, spreads and percentiles of a sensor's channels, as they came."""
    return Inputs([RAW], problem.families["level"]) if problem.families else None


def past_levels(problem: Problem) -> Inputs | None:
    """A sensor's levels, scaled, and beside those of the rows before if there are any."""
    if not problem.families:
        return None
    columns, width = problem.families["level"], problem.encoder.own.width
    scale = float(np.sqrt(width / len(columns)))
    return Inputs([OWN, BEFORE] if BEFORE in problem.encoder.scalers else [OWN], columns, scale)


def past(problem: Problem) -> Inputs | None:
    """A row's own features, and those of the neighbours that it has as the newest of its recording.

    Of a sensor it reads only the levels, since all its features and their past would drown those few.
    """
    blocks = [name for name in problem.encoder.scalers if View.PAST.sees(name)]
    return (past_levels(problem) or Inputs(blocks)) if len(blocks) > 1 else None


def change(problem: Problem) -> Inputs | None:
    """A row's unscaled features, and how far they are from those before it."""
    return Inputs([CHANGE]) if BEFORE in problem.encoder.scalers else None


def all_neighbours(problem: Problem) -> Inputs | None:
    """A row's own features, and those of its neighbours on every side."""
    return Inputs(list(problem.encoder.scalers)) if AROUND in problem.encoder.scalers else None


def neighbourhood(problem: Problem) -> Inputs | None:
    """A row smoothed over its neighbours, and the linked rows of other tasks."""
    blocks = [name for name in problem.encoder.scalers if name not in (OWN, BEFORE, AFTER)]
    return Inputs(blocks) if AROUND in blocks else None


def _always(problem: Problem) -> bool:
    return True


def _one_class_a_row(problem: Problem) -> bool:
    return not problem.multi_label


def _is_of_sensors(problem: Problem) -> bool:
    # Of a sensor's hundreds of features most are noise, and a member that reads them all alike fails on new data.
    return bool(problem.families) and not problem.multi_label


def _is_not_of_sensors(problem: Problem) -> bool:
    return not _is_of_sensors(problem)


def _suits_trees(problem: Problem) -> bool:
    # Growing trees takes memory for each class in each node.
    is_readings = problem.encoder.own.is_narrow or bool(problem.families)
    return is_readings and problem.classes <= 64 and not problem.multi_label


def _has_unlabelled(problem: Problem) -> bool:
    return problem.has_unlabelled


@dataclass(frozen=True)
class Member:
    """One classifier that the ensemble may mix in. Append one to `MEMBERS` to add your own.

    `MEMBERS` is the list of the members of the learner `ensemble`. Each fit reads it, so a row that you append serves
    from the next time that the mixture is chosen, with the share that it earns on held-out labels.

    Args:
        name: What versions call it. No other member may have it.
        model: A dataclass under `@stored`, with two methods. The class method `fit(examples, previous, **options)`
            returns an instance that is fitted on the `Examples`; `previous` is the last fit's instance, or None.
            `probabilities(features)` turns (rows, columns) float32 features into (rows, classes) probabilities.
        reads: A function from the task's `Problem` to the `Inputs` that the member takes, or to None if the task has
            none such. By default it takes a row's own features, scaled to a mean squared length of about 1.
        options: Keyword arguments for `fit`.
        suits: A function from the `Problem` to whether the member is tried on that task. By default it always is, so
            `fit` must then take multi-label examples too.
    """

    name: str
    model: type[MemberModel]
    reads: Reads = scaled
    options: Mapping[str, Any] = field(default_factory=dict)
    suits: Callable[[Problem], bool] = _always


MEMBERS = [
    Member("linear", Softmax, scaled, {"inverse_penalty": 200}, _is_not_of_sensors),
    Member("relevant", Softmax, scaled, {"inverse_penalty": 50, "by_relevance": True}, _one_class_a_row),
    Member("spread", SpreadSoftmax, scaled, {"inverse_penalty": 100}, _has_unlabelled),
    Member("kernel", KernelSoftmax, scaled, {"inverse_penalty": 500}, _is_not_of_sensors),
    Member("relevant-kernel", KernelSoftmax, scaled, {"inverse_penalty": 500, "by_relevance": True}, _is_of_sensors),
    Member("trees", Forest, unscaled, {}, _suits_trees),
    Member("level-trees", Forest, unscaled_levels, {}, _suits_trees),
    Member("levels", Softmax, past_levels, {"inverse_penalty": 50}),
    Member("past-kernel", KernelSoftmax, past, {"inverse_penalty": 500}),
    Member("past-trees", Forest, change, {}, _suits_trees),
    Member("smooth", Softmax, neighbourhood, {"inverse_penalty": 30}),
    Member("context-kernel", KernelSoftmax, all_neighbours, {"inverse_penalty": 500}),
]
"""The members of the learner `ensemble`, the cheapest of each view first. See `Member` for how to add one."""


def check_members() -> None:
    """Raise an error for a row of the table that could not be told from another, or could not be stored."""
    names = [member.name for member in MEMBERS]
    for member in MEMBERS:
        if names.count(member.name) > 1:
            raise LabelsieveError(f"two members are named {member.name!r}; give each a name of its own")
        if not is_stored(member.model):
            raise LabelsieveError(
                f"the member {member.name!r} cannot be stored; make {member.model.__name__} a dataclass under @stored"
            )


def members_for(problem: Problem, settings: LearningSettings) -> list[tuple[Member, Inputs]]:
    """Return the members that the settings' learner has for a task, each with its inputs."""
    if settings.learner == "ensemble":
        check_members()
        table = MEMBERS
    elif settings.learner == "softmax":
        table = [Member("softmax", Softmax, scaled, {"inverse_penalty": 10})]
    else:
        table = [
            Member("estimator", Estimator, scaled, {"settings": settings, "scale": unit_scale(problem.encoder.own)})
        ]
    return [(member, inputs) for member in table if member.suits(problem) and (inputs := member.reads(problem))]
