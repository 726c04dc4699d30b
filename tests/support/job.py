"""The job's real Beam graph, on real topics and a real ledger, with a clock that tests can move."""

import json
import time

from labelsieve import Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.pipelines.streaming import InProcessJob
from labelsieve.schemas.codecs.outputs import rows_of
from labelsieve.schemas.elements import Message
from labelsieve.schemas.records import Topic


class Job:
    """With `background`, it fits on a thread and paces Decide, as `run` does without `--until-idle`."""

    def __init__(self, home, *, background=False, **settings):
        self.background = background
        self.settings = Settings(home=home, **settings)
        self.skipped_seconds = 0
        self.topics = open_topics(self.settings)
        self.ledger = Ledger(self.settings, create=True)
        self.truth = {}
        self._running = None

    def clock(self):
        return time.time() + self.skipped_seconds

    def restart(self, **changes):
        """Lose everything in memory."""
        if self._running:
            self._running.close()
        self._running = None
        if changes:
            self.settings = Settings(**self.settings.model_dump() | changes)
            self.ledger.database.close()
            self.ledger = Ledger(self.settings, create=True)

    def close(self):
        self.restart()
        self.topics.close()
        self.ledger.database.close()

    def send(self, topic, *values):
        encoded = [value if isinstance(value, bytes) else json.dumps(value).encode() for value in values]
        self.topics.send([Message(topic, None, value) for value in encoded])

    def publish(self, samples, batch="b", stream="s", **envelope):
        self.send(Topic.SAMPLES, {"stream": stream, "batch": batch, "samples": samples, **envelope})

    def answer(self, requests, truth, **fields):
        self.send(
            Topic.LABELS, *({"request_id": r["request_id"], "label": truth[r["sample_id"]], **fields} for r in requests)
        )

    def run(self, until="idle"):
        """What `run --until-idle` does."""
        self._running = self._running or InProcessJob(self.settings, live=self.background, clock=self.clock)
        self._running.run(until)

    def live(self, seconds=1):
        """Let time pass for a running job, which closes only the batches that are due."""
        self.run("caught_up")
        if seconds > 1:
            self.skipped_seconds += seconds
            self.run("caught_up")

    def rows(self, topic):
        return [row for record in self.topics.read(topic) for row in rows_of(record.value)]

    @property
    def requests(self):
        return self.rows(Topic.LABEL_REQUESTS)

    @property
    def open_requests(self):
        return list(self.ledger.open_requests())

    @property
    def predictions(self):
        return self.rows(Topic.PREDICTIONS)

    @property
    def standing(self):
        """The prediction that stands for each id."""
        return {row["id"]: row for row in sorted(self.predictions, key=lambda row: row["model_version"])}

    @property
    def versions(self):
        return self.rows(Topic.MODEL_VERSIONS)

    @property
    def dead_letters(self):
        return self.rows(Topic.DEAD_LETTERS)

    def stats(self, stream="s"):
        return next(row.stats.counts() for row in self.ledger.streams() if row.name == stream)

    def learn(self, samples, truth, batch="b", stream="s"):
        """One whole turn of the loop with a vendor who is prompt and right."""
        self.truth |= truth
        self.publish(samples, batch, stream)
        self.run()
        self.answer([each for each in self.open_requests if each["sample_id"] in self.truth], self.truth)
        self.run()
