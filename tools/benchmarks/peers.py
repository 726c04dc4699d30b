"""scikit-activeml under replay's protocol: the same batches, budget and vendor, over scikit-learn models."""

import warnings

import numpy as np
import pyarrow as pa
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Falcun, RandomSampling
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import Normalizer, StandardScaler

from labelsieve.learning.data.rows import Rows
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.quality import Quality
from labelsieve.pipelines.replay.replay import Replay
from labelsieve.pipelines.replay.vendor import Flaws, Vendor

LEARNERS = {
    "linear": lambda sparse: LogisticRegression(C=10 if sparse else 1, max_iter=300, class_weight="balanced"),
    "forest": lambda _: RandomForestClassifier(class_weight="balanced", random_state=0),
}


class _Task:
    """The peer is given what we are not: the class list, and a scaler fitted on all train rows."""

    def __init__(self, features, labels, learner):
        sparse = features.shape[1] > 200 and np.count_nonzero(features) < 0.15 * features.size
        self.scaler = (Normalizer() if sparse else StandardScaler()).fit(features)
        self.features = self.scaler.transform(features)
        self.classes = sorted(set(labels) - {None})
        self.labels = np.full(len(features), np.nan)
        self.classifier = SklearnClassifier(
            LEARNERS[learner](sparse), classes=np.arange(len(self.classes)), random_state=0
        )

    def fitted(self):
        known = ~np.isnan(self.labels)
        return self.classifier.fit(self.features[known], self.labels[known])

    def pick(self, strategy, places, count):
        if len(set(self.labels[~np.isnan(self.labels)])) < 2:
            found = RandomSampling(random_state=strategy.random_state).query(
                self.features[places], self.labels[places], batch_size=count
            )
        else:
            found = strategy.query(
                self.features[places], self.labels[places], self.fitted(), fit_clf=False, batch_size=count
            )
        return places[found]


def peer_quality(dataset: Dataset, learner: str, rate: float, flaws: Flaws, seed: int, batches: int = 20) -> Quality:
    """Falcun's picks among all rows so far, as ours are. Each task spends `rate` of its own rows."""
    train, test = Rows.of(dataset.train), Rows.of(dataset.test)
    ids, truth = np.array(train.ids.to_pylist()), np.array(dataset.train_labels)
    tasks = {task: _Task(train.features[task], truth[members], learner) for task, members in train.members.items()}
    homes = {each: (task, place) for task, members in train.members.items() for place, each in enumerate(ids[members])}
    vendor, bought = Vendor(dataset, flaws, seed), np.zeros(len(train), bool)

    def deliver(batch):
        for sample_id, label in vendor.answers(batch).items():
            task, place = homes[sample_id]
            tasks[task].labels[place] = np.nan if label is None else tasks[task].classes.index(label)

    with warnings.catch_warnings(action="ignore"):
        for batch, rows in enumerate(np.array_split(np.arange(len(train)), batches)):
            asked = []
            for task, members in train.members.items():
                places = np.flatnonzero((members <= rows[-1]) & ~bought[members])
                count = int(np.ceil(rate * (members <= rows[-1]).sum()) - bought[members].sum())
                if count > 0:
                    picked = members[tasks[task].pick(Falcun(random_state=seed * batches + batch), places, count)]
                    bought[picked] = True
                    asked += ids[picked].tolist()
            vendor.take(batch, asked)
            deliver(batch)
        for batch in vendor.still_due():
            deliver(batch)
        names = np.empty(len(test), object)
        for task, members in test.members.items():
            each = tasks[task]
            guesses = each.fitted().predict(each.scaler.transform(test.features[task])).astype(int)
            names[members] = np.array(each.classes, object)[guesses]
    return Replay(dataset).quality(pa.table({"label": names}))
