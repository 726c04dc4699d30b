"""A strategy of your own, tried against random picks in the ask-and-answer loop.

python examples/custom_strategy.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from labelsieve import Pool, Quota, Sieve, Strategy


class LeastConfident:
    """Asks where the likeliest class is least likely."""

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> np.ndarray:
        confidence = pool.measure(lambda task: pool.scores.probabilities[task].max(axis=1))
        # With a rate, `count` gives what the rate allows; without one, as many as we say deserve a label.
        return np.argsort(confidence)[: quota.count(int((confidence < 0.6).sum()))]


def trial(name: str, strategy: str | Strategy) -> None:
    pixels, unseen, digits, truth = train_test_split(*load_digits(return_X_y=True), random_state=0)
    sieve = Sieve(strategy=strategy, rate=0.1)
    bought = 0
    for rows in np.array_split(np.arange(len(pixels)), 10):
        requests = sieve.ask(pixels[rows], id=rows).requests
        sieve.answer({request["sample_id"]: digits[int(request["sample_id"])] for request in requests})
        bought += len(requests)
    accuracy = np.mean(np.array(sieve.predict(unseen)["label"]) == truth.astype(str))
    print(f"{name}: {accuracy:.1%} right with {bought} labels")


if __name__ == "__main__":
    trial("least confident", LeastConfident())
    trial("random", "random")
