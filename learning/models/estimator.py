"""A scikit-learn classifier as the learner, on a row's own features. It is stored with skops, never pickled."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.learning_settings import LearningSettings
from ..data.marks import PRESENT, mark_weights
from ..data.scaling import Scaler
from ..data.storage import stored
from .examples import LEAST_WEIGHT, Examples
from .probability import over_all_classes, softmax

_INNER_TYPES = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.ConstantKernel",
    "sklearn.gaussian_process.kernels.Product",
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]
"""Parts of scikit-learn's own classifiers that skops does not trust unasked. No other type is ever loaded."""
_DECISION_SHARPNESS = 3
"""Decision values of ±1 then give probabilities about as sure as a linear model's."""


@stored("scikit-learn")
@dataclass(frozen=True, eq=False)
class Estimator:
    """Holds a classifier of features that are multiplied by `scale`. For sets, each class has its own.

    It knows the classes that are `present` out of `class_count`, as one that takes no weights may leave some out.
    """

    archive: bytes
    scale: float
    class_count: int
    present: Indices

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None, *, settings: LearningSettings, scale: float) -> Self:
        """Fit the classifier that the settings name. It always starts afresh."""
        from skops.io import dumps

        features, present = examples.features * np.float32(scale), np.arange(examples.class_count)
        if examples.multi_label:
            by_class = zip(
                examples.targets.T == PRESENT, mark_weights(examples.targets, examples.weights).T, strict=True
            )
            fitted = [
                _fitted(features, is_present.astype(np.int64), weights, settings) for is_present, weights in by_class
            ]
        else:
            fitted = _fitted(features, examples.labels, examples.weights, settings)
            present = np.asarray(fitted.classes_, np.int64)
        result = cls(dumps(fitted), scale, examples.class_count, present)
        # A version that cannot be loaded or cannot predict must fail now, while the last one still serves.
        result.probabilities(examples.features[:2])
        return result

    @cached_property
    def _loaded(self) -> Any:
        from skops.io import loads
        from skops.io.exceptions import UntrustedTypesFoundException

        try:
            return loads(self.archive, trusted=_INNER_TYPES)
        except UntrustedTypesFoundException as error:
            raise LabelsieveError(f"learner: this classifier is not safe to load. {error}") from None

    def probabilities(self, features: Floats) -> Floats:
        """Return (rows, classes) probabilities for scaled (rows, columns) features."""
        loaded, features = self._loaded, features * np.float32(self.scale)
        if isinstance(loaded, list):
            probabilities = np.column_stack(
                [_probabilities(classifier, features) @ classifier.classes_ for classifier in loaded]
            )
        else:
            probabilities = _probabilities(loaded, features)
        return over_all_classes(probabilities, self.present, self.class_count)


def unit_scale(scaler: Scaler) -> float:
    """Return the factor that gives each scaled column, and not each row, the unit size that scikit-learn expects."""
    return 1 if scaler.sparse else float(np.sqrt(scaler.width))


def _fitted(features: Floats, labels: Indices, weights: Floats, settings: LearningSettings) -> Any:
    """Return the settings' classifier fitted, or one that always gives the same answer if there is only one class."""
    from sklearn.dummy import DummyClassifier
    from sklearn.utils.validation import has_fit_parameter

    estimator = _build(settings)
    weighted = has_fit_parameter(estimator, "sample_weight")
    kept = slice(None) if weighted else weights >= LEAST_WEIGHT * weights.max()
    if len(np.unique(labels[kept])) < 2:
        return DummyClassifier().fit(features, labels, weights)
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(features[kept], labels[kept], **{"sample_weight": weights.astype(np.float64)} if weighted else {})
    return estimator


def _probabilities(estimator: Any, features: Floats) -> Floats:
    """Return a fitted classifier's probabilities of the classes that it knows.

    A classifier without probabilities, such as an SVM, gets a softmax of its decision values.
    """
    with warnings.catch_warnings(action="ignore"):
        if hasattr(estimator, "predict_proba"):
            return np.asarray(np.nan_to_num(estimator.predict_proba(features), nan=1 / len(estimator.classes_)))
        decisions = np.float32(_DECISION_SHARPNESS) * estimator.decision_function(features).astype(np.float32)
        return softmax(decisions if decisions.ndim == 2 else np.column_stack([0 * decisions, decisions]), 1)


def check_estimator(settings: LearningSettings) -> None:
    """Refuse an unknown name or option now, rather than at the first fit."""
    estimator = _build(settings)
    if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
        raise LabelsieveError(f"learner: {settings.learner} gives neither probabilities nor decision values")


def _build(settings: LearningSettings) -> Any:
    """Return the unfitted, seeded classifier that `learner` and `learner_options` describe."""
    package, _, name = settings.learner.rpartition(".")
    if name not in _classifiers() or package.partition(".")[0] not in ("", "sklearn"):
        raise LabelsieveError(
            f"learner: choose ensemble, softmax or a scikit-learn classifier such as SVC (got {settings.learner!r})"
        )
    try:
        estimator = _classifiers()[name](**settings.learner_options)
        estimator._validate_params()
    except (TypeError, ValueError) as error:
        raise LabelsieveError(f"learner_options: {error}") from None
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=settings.seed % 2**32)
    return estimator


@cache
def _classifiers() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators("classifier"))
