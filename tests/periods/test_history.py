"""Whatever people do to periods, in whatever order, each window's label is that of a plain reference."""

import itertools
import random
from collections import Counter
from contextlib import suppress

import pytest

from labelsieve import LabelsieveError
from labelsieve.schemas.records import Topic
from tests.events.support import record
from tests.operators.support import command
from tests.periods.support import SENSOR, START, answer, import_periods, labels_by_time, send_readings
from tests.support.ledgers import copy_database

STEPS = {
    "send": 2, "mark": 8, "label": 2, "withdraw": 1, "import_log": 2, "retract": 2, "rename": 1, "merge": 1,
    "erase": 2, "restart": 1, "back_up": 1, "restore": 2,
}  # fmt: skip


class Reference:
    """Times are whole windows. An act is its place in the order of acts, who did it, and a class by time."""

    def __init__(self):
        self.names, self.merged = dict(enumerate("abcd")), {}
        self.order, self.votes, self.imports, self.erased = itertools.count(), {}, [], set()

    def marks_of(self, asked):
        """The later of two annotators stands."""
        votes = sorted(self.votes[asked].values())
        return max((order for order, _ in votes), default=-1), {t: c for _, own in votes for t, c in own.items()}

    def label(self, time, *, as_asked):
        """A window that was asked about takes no label from another's answer."""
        marks = [own for _, own in sorted(map(self.marks_of, [time] if as_asked else self.votes), key=lambda e: e[0])]
        said = [own[time] for own in (*marks, *(own for _, own in self.imports)) if time in own]
        found = said[-1] if said and time not in self.erased else None
        while found in self.merged:
            found = self.merged[found]
        return self.names.get(found)

    def labels(self, times, *, after_recut=False):
        found = {time: self.label(time, as_asked=time in self.votes and not after_recut) for time in times}
        return {time: name for time, name in found.items() if name}


class Story:
    def __init__(self, job, seed):
        self.job, self.chance, self.reference = job, random.Random(seed), Reference()
        self.seconds, self.offered, self.renamed = 0, {}, 0
        self.send()
        self.run()
        # Each class has a period that nothing touches, so that it stays in use.
        import_periods(job, *((2 * n, 2 * n + 2, name) for n, name in self.reference.names.items()), annotator="di")
        self.reference.imports.append(("di", {2 * n: n for n in self.reference.names}))
        self.run()
        self.back_up()

    def send(self):
        send_readings(self.job, 120, START + self.seconds)
        self.seconds += 120

    def some_request(self):
        asked = self.chance.choice(sorted(self.offered.keys() - self.reference.erased)[:5])
        return asked, *self.offered[asked], self.chance.choice(["ann", "bob"])

    def mark(self):
        asked, request, names, who = self.some_request()
        times = range(int(request["start"] - START), int(request["end"] - START) + 1, 2)
        edges = sorted(self.chance.sample(times, min(len(times), self.chance.randint(2, 4))))
        drawn = [(start, end, self.chance.choice(sorted(names))) for start, end in itertools.pairwise(edges)]
        periods = [{"start": START + start, "end": START + end, "label": names[each]} for start, end, each in drawn]
        answer(self.job, request, annotator=who, periods=periods)
        marks = {time: each for start, end, each in drawn for time in range(start, end, 2)}
        self.reference.votes[asked][who] = next(self.reference.order), marks

    def label(self):
        asked, request, names, who = self.some_request()
        # A repeat would not count as a later act.
        if who not in self.reference.votes[asked] and not self.job.stats().retracted_answers:
            answer(self.job, request, annotator=who, label=names[chosen := self.chance.choice(sorted(names))])
            self.reference.votes[asked][who] = next(self.reference.order), {asked: chosen}

    def withdraw(self):
        asked, request, _, who = self.some_request()
        answer(self.job, request, annotator=who, status="withdrawn")
        self.reference.votes[asked].pop(who, None)

    def import_log(self):
        """It may reach past the readings that have come."""
        starts = self.chance.sample(range(10, self.seconds + 20, 2), 2)
        rows = [
            (at, at + n, self.chance.choice(sorted(self.reference.names)))
            for at, n in zip(starts, (4, 14), strict=True)
        ]
        import_periods(self.job, *((a, b, self.reference.names[each]) for a, b, each in rows), annotator="cy")
        self.reference.imports += [("cy", dict.fromkeys(range(a, b, 2), each)) for a, b, each in reversed(rows)]

    def retract(self):
        who = self.chance.choice(["ann", "bob", "cy"])
        with suppress(LabelsieveError):
            command(self.job, "answers", "retract", "--annotator", who)
        for votes in self.reference.votes.values():
            votes.pop(who, None)
        self.reference.imports = [each for each in self.reference.imports if each[0] != who]

    def rename(self):
        number, self.renamed = self.chance.choice(sorted(self.reference.names)), self.renamed + 1
        command(self.job, "classes", "rename", self.reference.names[number], f"name {self.renamed}")
        self.reference.names[number] = f"name {self.renamed}"

    def merge(self):
        if len(names := self.reference.names) > 2:
            gone, kept = self.chance.sample(sorted(names), 2)
            command(self.job, "classes", "merge", names.pop(gone), "--into", names[kept])
            self.reference.merged[gone] = kept

    def erase(self):
        windows = {row["time"] - START: row["id"] for row in self.job.rows(Topic.SAMPLES)}
        time = self.chance.choice(sorted(windows.keys() - self.offered.keys() - {0, 2, 4, 6}))
        command(self.job, "labels", "erase", "--id", windows[time])
        self.reference.erased.add(time)

    def restart(self):
        self.job.restart(shards=self.chance.randint(1, 2))

    def back_up(self):
        copy_database(self.job.settings.home / "ledger.db", self.job.settings.home / "backup.db")

    def restore(self):
        self.job.restart()
        copy_database(self.job.settings.home / "backup.db", self.job.settings.home / "ledger.db")

    def run(self):
        self.job.run()
        for request in self.job.requests:
            if (asked := int(request["time"] - START)) not in self.offered:
                assert not self.reference.label(asked, as_asked=False)
                self.offered[asked], self.reference.votes[asked] = (request, dict(self.reference.names)), {}
        assert labels_by_time(self.job) == self.reference.labels(range(0, self.seconds, 2))
        assert max(Counter(each["sample_id"] for each in self.job.requests).values()) == 1
        assert (self.job.stats().spent, self.job.stats().fit_error, self.job.dead_letters) == (
            len(self.offered),
            None,
            [],
        )

    def check_record(self, labels, window=2):
        """Each labelled window lies in one event, of its label, and an erased one adds to none."""
        events = [(e["start"] - START, e["end"] - START, e["label"], e["samples"]) for e in record(self.job)]
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(events))
        found = {time: [name for start, end, name, _ in events if start <= time < end] for time in labels}
        assert found == {time: [name] for time, name in labels.items()}
        assert sum(each[3] for each in events) * window <= self.seconds - 2 * len(self.reference.erased)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))])
def test_windows_follow_the_history_of_their_periods(make_job, seed):
    job = make_job(sensor=SENSOR, surroundings=5, rate=0.05, max_open=1_000, learner="softmax")
    story = Story(job, seed)
    for step in [*story.chance.choices(list(STEPS), list(STEPS.values()), k=25 if seed else 10), "restore"]:
        print(step)
        getattr(story, step)()
        story.run()
    story.check_record(story.reference.labels(range(0, story.seconds, 2)))
    job.restart(sensor=SENSOR | {"window": 1})
    job.run()
    expected = story.reference.labels(range(0, story.seconds, 2), after_recut=True)
    expected = {time + half: name for time, name in expected.items() for half in (0, 1)}
    assert labels_by_time(job, "sensor-1s") == expected
    story.check_record(expected, window=1)
