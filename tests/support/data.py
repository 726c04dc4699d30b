"""Small synthetic samples whose true labels are known."""

import numpy as np

NAMES = ("ant", "bee", "cat", "dog", "elk")


def blobs(count, *, first=0, classes=3, width=8, spread=0.6, seed=0, **fields):
    """JSON samples around one centre per class, and their labels by id."""
    centres = np.random.default_rng(99).normal(size=(len(NAMES), width))
    rng = np.random.default_rng([seed, first])
    labels = rng.integers(classes, size=count)
    features = (centres[labels] + spread * rng.normal(size=(count, width))).astype(np.float32)
    samples = [{"id": f"s{first + n}", "features": row.tolist(), **fields} for n, row in enumerate(features)]
    return samples, {sample["id"]: NAMES[label] for sample, label in zip(samples, labels, strict=True)}
