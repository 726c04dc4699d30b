"""Whatever people do to a job, in whatever order, its labels are those of a plain reference."""

import json
import random
from collections import Counter
from contextlib import suppress

import pytest

from labelsieve import LabelsieveError
from labelsieve.schemas.records import Topic
from tests.labels.reference import Reference
from tests.operators.support import as_json, command
from tests.support.data import NAMES, blobs
from tests.support.labels import exported
from tests.support.ledgers import copy_database

RATE = 0.3
STEPS = {
    "publish": 2, "answer": 9, "republish": 2, "import_labels": 3, "retract": 2, "rename": 2, "merge": 1, "drop": 1,
    "erase": 2, "backfill": 1, "run": 3, "restart": 1, "back_up": 1, "restore": 2, "hold_out": 2, "promote": 1,
}  # fmt: skip


class Story:
    """Each step is done to both the job and the reference."""

    def __init__(self, job, seed, multi_label):
        self.job, self.chance, self.reference = job, random.Random(seed), Reference(NAMES, multi_label)
        self.samples, self.read, self.offered = {}, set(), {}
        self.old_names, self.erased_sources = [], set()
        self.home = job.settings.home
        # Each class has a label that nothing touches, so that it stays on offer.
        for number, sample in enumerate(blobs(len(NAMES), first=9_000)[0]):
            job.publish([sample | {"label": self.spelt({number})}], "first", parts=len(NAMES), part=number)
            self.reference.send(sample["id"], "publication", "", {number})
        self.publish()
        self.run()
        self.back_up()

    def spelt(self, classes, names=None):
        own = sorted((names or self.reference.names)[each] for each in classes)
        return own if self.reference.multi_label else own[0]

    def some_classes(self, names):
        size = self.chance.randint(1, min(2, len(names))) if self.reference.multi_label else 1
        return frozenset(self.chance.sample(sorted(names), size))

    def some_samples(self, among, most=4):
        """Mostly the same few, so that steps meet."""
        left = sorted(set(among) - self.reference.erased, key=lambda each: (each not in self.offered, each))[:10]
        return self.chance.sample(left, min(len(left), self.chance.randint(1, most)))

    def publish(self):
        samples, _ = blobs(12, first=len(self.samples), classes=5, source=f"camera {len(self.samples)}")
        self.samples |= {
            each["id"]: each | {"text": f"words on {each['id']}.", "time": n} for n, each in enumerate(samples)
        }
        self.job.publish([self.samples[each["id"]] for each in samples], str(len(self.samples)))

    def answer(self):
        """Under the names that the request offered, however long ago that was."""
        who = self.chance.choice(["ann", "bob"])
        for sample in self.some_samples(self.offered):
            request, names = self.offered[sample]
            classes = self.some_classes(names)
            self.job.answer([request], {sample: self.spelt(classes, names)}, annotator=who)
            self.reference.send(sample, "vote", who, classes)

    def republish(self):
        for sample in self.some_samples(self.read, 2):
            classes = self.some_classes(self.reference.names)
            self.job.publish([self.samples[sample] | {"label": self.spelt(classes)}], f"{self.chance.random()}")
            self.reference.send(sample, "publication", "", classes)

    def import_labels(self):
        who, path = self.chance.choice(["cy", "di"]), self.home.parent / "import.jsonl"
        given = {sample: self.some_classes(self.reference.names) for sample in self.some_samples(self.read)}
        if given:
            rows = [{"id": sample, "label": self.spelt(own), "annotator": who} for sample, own in given.items()]
            path.write_text("\n".join(map(json.dumps, rows)))
            command(self.job, "labels", "import", path)
        for sample, classes in given.items():
            self.reference.import_label(sample, who, classes)

    def hold_out(self):
        path, rows = self.home.parent / "holdout.jsonl", []
        for sample in blobs(3, first=5_000 + len(self.reference.held))[0]:
            classes = self.some_classes(self.reference.names)
            rows.append(sample | {"label": self.spelt(classes)})
            self.reference.hold_out(sample["id"], classes)
        path.write_text("\n".join(map(json.dumps, rows)))
        command(self.job, "holdout", "add", path)

    def promote(self):
        command(self.job, "models", "promote", as_json(self.job, "models", "list")[-1]["version"])

    def retract(self):
        who, samples = (
            self.chance.choice(["ann", "bob", "cy"]),
            self.chance.choice([[], self.some_samples(self.offered)]),
        )
        # Nobody may have that name yet.
        with suppress(LabelsieveError):
            command(self.job, "answers", "retract", "--annotator", who, *(f"--id={each}" for each in samples))
        self.reference.retract(who, samples)

    def rename(self):
        """Often to what was another class's name."""
        names = self.reference.names
        free = [each for each in self.old_names if each not in names.values()]
        number, new = self.chance.choice(sorted(names)), self.chance.choice([*free, f"name {len(self.old_names)}"])
        command(self.job, "classes", "rename", names[number], new)
        self.old_names.append(names[number])
        names[number] = new

    def merge(self):
        if len(names := self.reference.names) > 2:
            gone, kept = self.chance.sample(sorted(names), 2)
            command(self.job, "classes", "merge", names[gone], "--into", names[kept])
            self.old_names.append(names[gone])
            self.reference.merge(gone, kept)

    def drop(self):
        if len(names := self.reference.names) > 2:
            command(self.job, "classes", "drop", names[gone := self.chance.choice(sorted(names))])
            self.reference.drop(gone)

    def erase(self):
        for sample in self.some_samples(self.chance.choice([self.samples, self.samples.keys() - self.read]), 1):
            source = self.samples[sample]["source"]
            if self.chance.random() < 0.3:
                command(self.job, "labels", "erase", "--source", source)
                self.erased_sources.add(source)
                self.reference.erased |= {name for name, each in self.samples.items() if each["source"] == source}
            else:
                command(self.job, "labels", "erase", "--id", sample)
                self.reference.erased.add(sample)

    def backfill(self):
        self.run()
        command(self.job, "backfill")
        before = len(self.job.predictions)
        self.run()
        again, labels = {row["id"]: row for row in self.job.predictions[before:]}, self.reference.labels()
        assert self.read - self.reference.erased <= again.keys()
        assert not again.keys() & self.reference.erased
        if not self.reference.multi_label:
            known = set(self.job.versions[-1]["classes"]["default"])
            assert [name for name, own in labels.items() if own <= known and {again[name]["label"]} != own] == []

    def run(self):
        before = {request["request_id"] for request in self.job.requests}
        self.job.run()
        self.reference.read()
        self.read = set(self.samples)
        for request in self.job.requests:
            if request["request_id"] not in before:
                assert request["sample_id"] not in self.reference.erased
                self.offered[request["sample_id"]] = request, dict(self.reference.names)
        self.check()

    def restart(self):
        shards = self.chance.randint(1, 2)
        self.job.restart(shards=shards, worker_memory_mb=1_000 if shards > 1 else 1)

    def back_up(self):
        copy_database(self.home / "ledger.db", self.home / "backup.db")

    def restore(self):
        self.job.restart()
        copy_database(self.home / "backup.db", self.home / "ledger.db")
        self.run()

    def check(self):
        def as_sets(rows):
            return {row["id"]: set(row["label"]) if self.reference.multi_label else {row["label"]} for row in rows}

        assert as_sets(exported(self.job).values()) == self.reference.labels()
        assert as_sets(as_json(self.job, "holdout", "list")) == self.reference.held_out()
        bought = Counter(request["sample_id"] for request in self.job.requests)
        assert max(bought.values()) == 1
        assert not bought.keys() & self.reference.held.keys()
        assert len(bought) == self.job.stats().spent <= RATE * (len(self.samples) + len(self.reference.held)) + 1
        assert as_json(self.job, "status")["streams"]["s"]["fit_error"] is None
        stored = b"".join(path.read_bytes() for name in ("ledger", "topics") for path in self.home.glob(f"{name}.db*"))
        assert [each for each in self.reference.erased if f"words on {each}.".encode() in stored] == []
        assert (
            not {row["source"] for topic in (Topic.PREDICTIONS, Topic.EVENTS) for row in self.job.rows(topic)}
            & self.erased_sources
        )
        assert {letter["reason"] for letter in self.job.rows(Topic.DEAD_LETTERS)} <= {"unknown_class"}


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, *range(3, 24)))])
def test_labels_follow_their_history(make_job, seed):
    multi_label = seed % 3 == 2
    job = make_job(rate=RATE, max_open=1_000, learner="softmax", tasks={"default": {"multi_label": multi_label}})
    story = Story(job, seed, multi_label)
    for step in [*story.chance.choices(list(STEPS), list(STEPS.values()), k=40), "run", "restore"]:
        print(step)
        getattr(story, step)()
    assert story.reference.labels()
