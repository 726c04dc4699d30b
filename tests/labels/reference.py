"""What the manual says that a stream's labels are, with no storage, topics or editions. A label is a set of classes."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count


@dataclass
class Said:
    how: str
    who: str
    classes: frozenset
    at: int
    retracted: bool = False


class Reference:
    """Classes are numbered, and `names` has those that are left."""

    def __init__(self, names, multi_label):
        self.names = dict(enumerate(names))
        self.multi_label = multi_label
        self.erased = set()
        self.held = {}
        self._merged_into = {}
        self._dropped_at = {}
        self._said = defaultdict(list)
        self._unread = []
        self._time = count()

    def merge(self, gone, kept):
        self._merged_into[gone] = kept
        del self.names[gone]

    def drop(self, gone):
        self._dropped_at[gone] = next(self._time)
        del self.names[gone]

    def send(self, sample, how, who, classes):
        """A vote or a publication. One that repeats its sender's last is nothing new."""
        classes = self._meant(classes) - self._dropped_at.keys()
        sent = [*self._said[sample], *(said for each, said in self._unread if each == sample)]
        last = [said for said in sent if (said.how, said.who) == (how, who)][-1:]
        if (classes or self.multi_label) and not (last and self._meant(last[0].classes) == classes):
            self._unread.append((sample, Said(how, who, classes, next(self._time))))

    def read(self):
        for sample, said in self._unread:
            self._said[sample].append(said)
        self._unread.clear()

    def import_label(self, sample, who, classes):
        if self.label(sample) != classes:
            self._said[sample].append(Said("import", who, classes, next(self._time)))

    def hold_out(self, sample, classes):
        self.held[sample] = Said("holdout", "", classes, next(self._time))

    def retract(self, who, samples=None):
        for sample in samples or list(self._said):
            for said in self._standing(sample):
                said.retracted |= said.who == who

    def label(self, sample):
        """The last import, or else the last word. What a dropped import had overruled does not come back."""
        standing = self._standing(sample)
        if imports := [said for said in standing if said.how == "import"]:
            if (label := self._left(imports[-1])) is not None:
                return label
            [dropped] = self._meant(imports[-1].classes)
            standing = [said for said in standing if said.how != "import" and said.at > self._dropped_at[dropped]]
        return self._left(standing[-1]) if standing else None

    def labels(self):
        return self._named({sample: self.label(sample) for sample in self._said})

    def held_out(self):
        return self._named({sample: self._left(said) for sample, said in self.held.items()})

    def _named(self, found):
        return {sample: {self.names[each] for each in own} for sample, own in found.items() if own is not None}

    def _standing(self, sample):
        said = [] if sample in self.erased else self._said[sample]
        last = {(each.how, each.who): each for each in said}
        return [
            each for each in said if not each.retracted and (each.how == "import" or last[each.how, each.who] is each)
        ]

    def _meant(self, classes):
        while classes & self._merged_into.keys():
            classes = {self._merged_into.get(each, each) for each in classes}
        return frozenset(classes)

    def _left(self, said):
        left = self._meant(said.classes) - self._dropped_at.keys()
        return left if left or self.multi_label else None
