"""Takes the shards' shortlists into a stream: their counts, their candidates, and the labels that came with samples."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache

import numpy as np
from pydantic_core import to_json

from ...labeling.classes import Naming
from ...labeling.history import Act, Entry, History, Sample, with_publication
from ...labeling.names import is_measurement, not_classes, split
from ...labeling.stats.record import added
from ...labeling.targets import Target
from ...learning.data.validation import add_widths
from ...learning.selection.candidate_pool import Status
from ...learning.selection.candidates import Candidates
from ...schemas.elements import dead_letter
from ...schemas.errors import BadRecord
from ...schemas.label_sets import label_value
from ...schemas.partition import Partition
from ...schemas.records import DeadLetter, Topic
from ..label_update import LabelUpdate, label_covered, samples_of
from ..score.state import Shortlist
from ..work import StreamWork

_Given = tuple[str, str, int]
"""A task, a label as it was published, and the edition of its names."""


def take_shortlists(work: StreamWork) -> bool:
    """Returns whether there were any."""
    taken = False
    for shortlist in work.candidates.take_shortlists():
        taken = True
        _count(work, shortlist)
        _add_candidates(work, shortlist)
        # A file names its classes row by row, so all are read before a set rules any out.
        meanings = [_meanings(work, samples) for samples in shortlist.labelled]
        latest = max((float(np.max(samples.fields["arrived"])) for samples in shortlist.labelled), default=0)
        for samples, own in zip(shortlist.labelled, meanings, strict=True):
            _take_labelled(work, samples, own, latest)
        for samples in shortlist.covered:
            _take_covered(work, samples)
        for samples in (*shortlist.candidates, *shortlist.labelled):
            _meet_outside_classes(work, samples)
    if taken:
        work.stats.intake = work.stats.intake.shortlists_taken()
        work.count_candidates()
    return taken


def _count(work: StreamWork, shortlist: Shortlist) -> None:
    stats = work.stats
    intake = stats.intake.samples_arrived(
        shortlist.samples,
        labelled=shortlist.labelled_samples,
        reextracted=shortlist.reextracted,
        repeated=shortlist.repeats,
    )
    intake = intake.batches_arrived(shortlist.batches, shortlist.shared_batches, shortlist.seconds, work.now)
    stats.intake = intake.predictions_made(
        shortlist.predicted, unknown=shortlist.unknown, unpredicted=shortlist.unpredicted
    )
    stats.dead_letters = added(stats.dead_letters, shortlist.dead_letters)
    if shortlist.samples:
        stats.controls = stats.controls.stream_revived()


def _add_candidates(work: StreamWork, shortlist: Shortlist) -> None:
    before, pool = work.widths, work.candidates.pool
    counts = {task: dict(own) for task, own in work.stats.intake.widths.items()}
    add_widths(counts, shortlist.widths, work.final_widths)
    work.stats.intake = work.stats.intake.widths_counted(counts)
    widths = work.widths
    if any(before.get(task, width) != width for task, width in widths.items()):
        # Samples that were asked about at the wrong width may come again at the right one.
        work.expect_features()
    pool.keep_widths(widths)
    for candidates in shortlist.candidates:
        if len(fitting := candidates.of_widths(widths)):
            pool.add(fitting)


def _meanings(work: StreamWork, samples: Candidates) -> dict[_Given, Target | BadRecord]:
    found: dict[_Given, Target | BadRecord] = {}
    by_task: defaultdict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for key, members in samples.rows.members.items():
        given = zip(*(samples.fields[name].take(members).to_pylist() for name in ("label", "edition")), strict=True)
        by_task[key.task].update(each for each in given if each[0] is not None)
    for task, own in by_task.items():
        counts = Counter[str]()
        for (label, _), count in own.items():
            counts[label] += count
        work.classes(task).meet(counts)
        kind, arrived = work.kind(task), float(np.min(samples.fields["arrived"]))
        names = kind.name_counts(counts)
        junk = None if kind.classes.fixed else not_classes(names)
        # A label that joins classes is only seen to once they are known.
        for label, edition in sorted(own, key=lambda each: len(split(each[0], kind.classes.knows)) > 1):
            named = kind.names_in(label)
            naming = Naming(edition, edition, arrived, match_case=True, confirmed=all(names[n] > 1 for n in named))
            try:
                if junk and any(
                    (names[name] < 3 or is_measurement(name)) and kind.classes.find(name, naming) is None
                    for name in named
                ):
                    raise BadRecord("too_many_classes", junk)
                found[task, label, edition] = kind.parse(label, naming)
            except BadRecord as error:
                found[task, label, edition] = error
    return found


def _take_labelled(
    work: StreamWork, samples: Candidates, meanings: dict[_Given, Target | BadRecord], latest: float
) -> None:
    """A set rules out the classes that had come by the time `latest`."""
    update, refused, repaid = LabelUpdate(work, samples.rows.keys.tolist()), [], 0
    kinds = cache(work.kind)
    known = cache(lambda task: kinds(task).classes.known_by(latest))

    @cache
    def published(
        before: History, task: str, meaning: Target, unknown: tuple[str, ...], arrived: float, offset: int, edition: int
    ) -> History:
        """A message's rows of one class share one history."""
        target = kinds(task).ruling_out(meaning, known(task), unknown)
        entry = Entry(Act.PUBLICATION, target, "", (arrived, offset), arrived, edition)
        return with_publication(before, entry, kinds(task))

    names = "label", "unknown_classes", "edition", "arrived", "offset", "repeat"
    columns = (samples.fields[name].to_pylist() for name in names)
    for row, (sample, label, unknown, edition, arrived, offset, repeat) in enumerate(
        zip(samples_of(samples), *columns, strict=True)
    ):
        held = update.samples.get(sample.key)
        update.describe(sample)
        if label is None or (held and held.task != sample.task):
            continue
        if isinstance(meaning := meanings[sample.task, label, edition], BadRecord):
            refused.append(_letter(work.name, samples, row, sample, meaning))
            continue
        before = held.history if held else ()
        history = published(before, sample.task, meaning, tuple(unknown or ()), arrived, offset, edition)
        if history != before:
            update.add(sample).history = history
            repaid += repeat and not held
    update.add_features(samples)
    update.save()
    work.refuse(refused)
    work.stats.intake = work.stats.intake.labelled_for_free(repaid)
    work.candidates.pool.mark(np.array(list(update.samples), np.int64), Status.LABELLED)


def _take_covered(work: StreamWork, samples: Candidates) -> None:
    """Labels that come this way to a task without a model are fitted before it would buy a cold start."""
    revision = work.stats.changes.revision
    if len(fitting := samples.of_widths(work.widths)):
        label_covered(work, fitting)
    if work.stats.changes.revision != revision and not fitting.rows.members.keys() <= work.final_widths.keys():
        work.fit_soon()


def _letter(stream: str, samples: Candidates, row: int, sample: Sample, error: BadRecord) -> DeadLetter:
    """The sample itself has been taken in, so its payload needs only what tells that it is the same one."""
    partition, offset, place, label = (samples.fields[n][row].as_py() for n in ("partition", "offset", "row", "label"))
    task, members = next((task, own) for task, own in samples.rows.members.items() if row in own)
    features = samples.rows.features[task][np.searchsorted(members, row)].tolist()
    fields = {name: getattr(sample, name) for name in ("task", "source", "time", "uri", "text")}
    fields |= {"extractor": task.extractor or None, "label": label_value(label), "features": features}
    payload = to_json({"stream": stream, "id": sample.sample_id} | fields)
    origin = Partition(Topic.SAMPLES, partition), offset
    return dead_letter(
        error.reason, error.detail, *origin, payload, stream=stream, sample_id=sample.sample_id, row=place
    )


def _meet_outside_classes(work: StreamWork, samples: Candidates) -> None:
    """Samples that bring probabilities make a first version at once, with no label."""
    for name, column in samples.rows.outside.items():
        for task, members in samples.rows.members.items():
            classes = work.classes(task.task)
            if name not in classes.table.outside and not np.isnan(column[members]).all():
                with suppress(BadRecord):
                    classes.note_outside(name, classes.meaning(classes.take(name, Naming(confirmed=False))))
                    work.fit_soon()
