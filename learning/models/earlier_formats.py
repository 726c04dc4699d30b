"""Opens the models of formats 1 to 3 as today's chain of links. They give the probabilities that they always gave.

Those formats stored groups of members, with the evidence from which their shares and calibration were computed at each
load. The numbers here repeat that computation, so they must never change.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ...schemas.arrays import Doubles, Floats, Mask
from ..data.storage import formerly_stored
from ..graph.context import OWN, View
from .calibration import Calibration
from .encoder import RAW, Encoder
from .estimator import Estimator, unit_scale
from .forest import Forest
from .members import Inputs
from .mixture import FittedMember, Mixture, Shares
from .outside import OutsideModel
from .smoother import Smoother
from .softmax import KernelSoftmax, Softmax
from .task_model import TaskModel

_Groups = dict[str, list[FittedMember]]


@formerly_stored("task-model", watch="drift")
def _task_model(
    classifier: Any, context_gain: float, calibration: Any = None, jumps: Any = None, **kept: Any
) -> TaskModel:
    """Return today's model for the one that formats 1 to 3 stored."""
    # A version from before calibration served the beliefs if they had done better than the classifier.
    belief_shares, calibration = calibration or (np.full(len(View), context_gain > 0, np.float32), None)
    fields: dict[str, Any] = dict.fromkeys(("exemplars", "class_weights", "class_factors", "novelty"))
    fields |= kept | {"labels_to_renewal": 0}
    return TaskModel(
        encoder=Encoder(classifier.scalers),
        mixture=classifier.mixture,
        outside=classifier.outside,
        smoother=Smoother(np.array([0, 0.75, 1], np.float32), belief_shares, jumps),
        calibration=calibration,
        **fields,
    )


@formerly_stored("calibration")
def _calibration(first_share: float, share_evidence: Doubles, power_evidence: Doubles) -> tuple[Floats, Calibration]:
    """Return the beliefs' share in each view, and the calibration."""
    shares, powers = np.linspace(0, 1, 5, dtype=np.float32), np.geomspace(0.25, 4, 17, dtype=np.float32)
    share_costs, power_costs = np.square(shares - first_share), np.square(np.log(powers))
    best = (share_evidence - 2 * (share_costs[:, None] + power_costs)).max(axis=1).argmax()
    chosen = powers[(power_evidence[:, best] - 6 * power_costs).argmax(axis=1)]
    return shares[best] * np.array([0, 0.5, 1], np.float32), Calibration(chosen)


@formerly_stored("with-outside")
def _with_outside(
    scalers: Any, inner: Any, class_count: int, classes: dict[str, int], held_out: Floats, multi_label: bool = False
) -> SimpleNamespace:
    """Return the parts of a classifier that mixed in a user's own model."""
    shares = np.array([0, 0.5, 0.5] if inner else [0, 1, 0])
    if inner and (count := held_out.shape[1]):
        guess = np.full(count, 0.5**class_count if multi_label else 1 / class_count, np.float32)
        likelihoods = np.vstack([held_out, guess])
        fitted_shares, fit = _likeliest(likelihoods, np.full(4, 1 / 4))
        gain = count * (fit - _likeliest(likelihoods, np.array([0.5, 0, 0, 0.5]))[1])
        shares = np.array([1, 0, 0]) if count >= 8 and gain < 2 else fitted_shares[:3] / fitted_shares[:3].sum()
    outside = OutsideModel(classes, multi_label, shares.astype(np.float32))
    return SimpleNamespace(scalers=scalers, mixture=inner and inner.mixture, outside=outside)


@formerly_stored("estimator")
def _estimator(scalers: Any, class_count: int, present: Any, archive: bytes) -> SimpleNamespace:
    member = FittedMember(Inputs([OWN]), Estimator(archive, unit_scale(scalers[OWN]), class_count, present))
    mixture = Mixture(class_count, np.arange(class_count), {"estimator": member}, [{"estimator": 1}] * len(View))
    return SimpleNamespace(scalers=scalers, mixture=mixture, outside=None)


@formerly_stored("family", taught="pseudo", slacks="inverse_penalties")
def _softmax_group(
    blocks: list[str], landmarks: Any, coefficients: Floats, multi_label: bool = False, **_: Any
) -> list[FittedMember]:
    linear = [Softmax(matrix, multi_label) for matrix in coefficients]
    return [FittedMember(Inputs(blocks), KernelSoftmax(landmarks, model) if landmarks else model) for model in linear]


@formerly_stored("forest")
def _forest(block: str = RAW, **trees: Any) -> list[FittedMember]:
    return [FittedMember(Inputs([block]), Forest(**trees))]


@formerly_stored("ensemble", families="groups", trials="held_out")
def _ensemble(scalers: Any, class_count: int, present: Any, groups: _Groups, held_out: dict[str, Floats]) -> Any:
    """Return the parts of a classifier of several groups, with only the members that have a share."""
    is_costly = scalers[OWN].width * (256 + len(groups["own"]) * class_count) >= 2**20
    by_view = [_within(groups, view) if "past" in groups else groups for view in View]
    shares = [_shares(view_groups, held_out, is_costly=is_costly) for view_groups in by_view]
    members = {f"{group} {place}": member for group in groups for place, member in enumerate(groups[group])}
    serving = {name: member for name, member in members.items() if any(name in view_shares for view_shares in shares)}
    return SimpleNamespace(scalers=scalers, mixture=Mixture(class_count, present, serving, shares), outside=None)


def _within(groups: _Groups, view: View) -> _Groups:
    """Return the groups that a view has the blocks for, less those beside which a wider one of their kind stands."""
    wider = {"own-curved": "curved", "past-curved": "curved", "trees": "past-trees"}
    seen = {name: group for name, group in groups.items() if group[0].inputs.view <= view}
    return {name: group for name, group in seen.items() if wider.get(name) not in seen}


def _shares(groups: _Groups, held_out: dict[str, Floats], *, is_costly: bool) -> Shares:
    """Return the likeliest mixture, less the groups and members that the others did as well without."""
    names = [f"{group} {place}" for group, members in groups.items() for place in range(len(members))]
    shares = np.full(len(names), 1 / len(names))
    if held_out:
        likelihoods = np.vstack([held_out[group] for group in groups])
        shares, fit = _likeliest(likelihoods, shares)
        for is_left_out in _candidates_to_drop(groups, shares, likelihoods.shape[1], is_costly=is_costly):
            rest = shares * ~is_left_out
            if rest.any():
                shares_without, fit_without = _likeliest(likelihoods, rest)
                if fit - fit_without < 0.01:
                    shares = shares_without
        shares[shares < 0.04] = 0
    return {name: float(share / shares.sum()) for name, share in zip(names, shares, strict=True) if share}


def _candidates_to_drop(groups: _Groups, shares: Doubles, label_count: int, *, is_costly: bool) -> list[Mask]:
    """Return masks over the members, in the order in which the mixture is tried without them."""
    member_group = np.repeat(list(groups), list(map(len, groups.values())))
    is_worth_pruning = is_costly and label_count >= 200
    has_full_record = label_count == 1_000
    candidates = []
    if is_worth_pruning or has_full_record:
        optional_groups = list(groups)[1:]
        candidates += [member_group == group for group in optional_groups]
    if is_worth_pruning:
        weakest_first = np.argsort(shares)
        candidates += [np.arange(len(shares)) == member for member in weakest_first]
    return candidates


def _likeliest(likelihoods: Floats, shares: Doubles) -> tuple[Doubles, float]:
    """Return shares by EM, in which recent labels weigh more, and their mean log-likelihood."""
    likelihoods, recency = likelihoods + 0.02, 0.5 ** (np.arange(likelihoods.shape[1])[::-1] / 300)
    for _ in range(30):
        shares = shares * (likelihoods @ (recency / (shares @ likelihoods))) + 0.1 * (shares > 0)
        shares /= shares.sum()
    return shares, float(np.average(np.log(shares @ likelihoods), weights=recency))
