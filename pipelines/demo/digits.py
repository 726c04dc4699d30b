"""The demo's data: the handwritten digits that ship with scikit-learn."""

import base64
import io
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.image import imsave
from sklearn.datasets import load_digits

from ...learning.models.model import Model
from ...learning.models.predictor import SamplePredictor
from ...schemas.arrays import Floats, Indices

CREDIT = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository)"
CLASSES = tuple("0123456789")
BATCH_SIZE = 50
_STREAMED = 1_300
_SIDE = 8
_DARKEST = 16
_ZOOM = 24


@dataclass(frozen=True, eq=False)
class Digits:
    """The digits, split into the rows that are streamed and those that the job never sees. `features` is (rows, 64)."""

    features: Floats
    labels: list[str]
    streamed: Indices
    held_out: Indices

    @classmethod
    def load(cls, seed: int) -> Self:
        features, labels = load_digits(return_X_y=True)
        order = np.random.default_rng(seed).permutation(len(labels))
        return cls(features.astype(np.float32), labels.astype(str).tolist(), order[:_STREAMED], order[_STREAMED:])

    @property
    def truth(self) -> dict[str, str]:
        return dict(zip(self.ids(np.arange(len(self.labels))), self.labels, strict=True))

    def batches(self) -> list[Indices]:
        return np.split(self.streamed, len(self.streamed) // BATCH_SIZE)

    def ids(self, rows: Indices) -> list[str]:
        return [f"digit-{row}" for row in rows]

    def picture(self, row: int) -> str:
        """Return a data URI of the digit, enlarged so that a person can read it."""
        pixels = np.pad(self.features[row].reshape(_SIDE, _SIDE), 1).repeat(_ZOOM, 0).repeat(_ZOOM, 1)
        png = io.BytesIO()
        imsave(png, pixels, vmin=0, vmax=_DARKEST, cmap="gray_r", format="png")
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"

    def accuracy(self, model: Model) -> float:
        """Return a model's accuracy on the held-out digits."""
        predicted = SamplePredictor(model).predict(self.features[self.held_out])
        return float(np.mean([label == self.labels[row] for label, row in zip(predicted, self.held_out, strict=True)]))
