"""A member of your own: one class and one row. The mixture gives it the share that it earns on held-out labels.

python examples/custom_member.py
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from labelsieve import MEMBERS, Examples, Member, Sieve, stored


@stored("example-neighbours")
@dataclass(frozen=True)
class NearestNeighbours:
    """Labelled rows vote for their classes, and nearer ones count for more. Its fields are stored with each version."""

    rows: np.ndarray
    votes: np.ndarray
    power: float

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None, power: float) -> Self:
        votes = np.eye(examples.class_count)[examples.labels] * examples.weights[:, None]
        return cls(examples.features, votes, power)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        totals = (cdist(features, self.rows) + 1e-6) ** -self.power @ self.votes
        return totals / totals.sum(axis=1, keepdims=True)


# It gives each row one class, so it stays out of tasks in which a row may have several.
MEMBERS.append(Member("neighbours", NearestNeighbours, options={"power": 24}, suits=lambda task: not task.multi_label))

if __name__ == "__main__":
    pixels, unseen, digits, truth = train_test_split(*load_digits(return_X_y=True), random_state=0, train_size=190)
    sieve = Sieve(rate=0)
    sieve.ask(pixels, label=digits)
    accuracy = np.mean(np.array(sieve.predict(unseen)["label"]) == truth.astype(str))
    print(f"{accuracy:.1%} right, from these members:")
    # A recording has other shares for rows with neighbours. The first are those for a row on its own.
    for name, share in sieve.model.tasks["default"].mixture.shares[0].items():
        print(f"  {name}: {share:.0%}")
