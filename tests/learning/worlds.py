"""Small labelled worlds, and a loop that answers every request from them."""

from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np

from labelsieve import Pool, Sieve
from labelsieve.learning.data.rows import Rows
from labelsieve.learning.graph.graph import Graph
from labelsieve.learning.models.scores import Scores
from labelsieve.schemas.sample_input import to_samples

CENTRES = np.random.default_rng(7).normal(size=(6, 8))

_TRUTH = WeakKeyDictionary()


def points(count, seed, *, classes=3, spread=0.5, run=1):
    """Features and classes. Each class lasts for `run` rows."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count).repeat(run)[:count]
    return CENTRES[labels] + spread * rng.normal(size=(count, 8)), labels


def learn(sieve, features, labels, **columns):
    """One batch, with every request answered. Returns the requests."""
    first = sieve.stats.samples
    requests = sieve.ask(features, id=np.arange(first, first + len(labels)), **columns).requests
    truth = _TRUTH.setdefault(sieve, {})
    truth.update(zip(map(str, range(first, first + len(labels))), labels, strict=True))
    sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in requests})
    return requests


def accuracy(sieve, features, labels, **columns):
    return np.mean(np.array(sieve.predict(features, **columns)["label"].to_pylist()) == labels.astype(str))


@contextmanager
def restored(table):
    """Lets a test change a list such as MEMBERS, and puts its rows back afterwards."""
    rows = table.copy()
    try:
        yield table
    finally:
        table[:] = rows


def families(count, seed, *, labelled=False, spread=1.2):
    """Scenes in a recording, each with two objects whose class mostly follows the scene's."""
    rng = np.random.default_rng(seed)
    features, classes = points(count, seed, spread=spread, run=2)
    rows = []
    for n, (vector, number) in enumerate(zip(features, classes, strict=True)):
        scene = f"{seed}-{n}"
        rows.append(
            {"id": scene, "task": "scene", "features": vector, "source": str(seed), "time": n, "label": f"s{number}"}
        )
        for child in range(2):
            kind = (number + (rng.random() < 0.1)) % 2
            vector = CENTRES[3 + kind, :4] + spread * rng.normal(size=4)
            rows.append(
                {"id": f"{scene}-{child}", "task": "object", "features": vector, "parent": scene, "label": f"o{kind}"}
            )
    return [row if labelled else row | {"label": None} for row in rows]


def family_model(**settings):
    sieve = Sieve(rate=0, **settings)
    sieve.ask(families(80, 0, labelled=True))
    return sieve.model


def pool_of(model, rows, candidates=None):
    graph = Graph.of(Rows.of(to_samples(rows)[0]))
    return Pool(Scores(model, graph), np.arange(len(graph)) if candidates is None else candidates)
