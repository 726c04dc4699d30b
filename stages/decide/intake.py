"""Takes the shards' shortlists into a stream: their counts, their candidates, and the labels that came with samples.

A shortlist is what one commit of Score leaves for Decide. An intake is one transaction that takes in all that wait.
"""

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

_PublishedLabel = tuple[str, str, int]
"""A task, a label as it was published, and the edition of its names."""


def take_shortlists(work: StreamWork) -> bool:
    """Take in all of the stream's waiting shortlists, and return whether there were any."""
    taken = False
    for shortlist in work.candidates.take_shortlists():
        taken = True
        _count(work, shortlist)
        _add_candidates(work, shortlist)
        # A file names its classes row by row, so all are read before a set rules any out.
        meanings = [_meanings(work, samples) for samples in shortlist.labelled]
        latest = max((float(np.max(samples.fields["arrived"])) for samples in shortlist.labelled), default=0)
        for samples, by_label in zip(shortlist.labelled, meanings, strict=True):
            _take_labelled(work, samples, by_label, latest)
        for samples in shortlist.covered:
            _take_covered(work, samples)
        for samples in (*shortlist.candidates, *shortlist.labelled):
            _meet_outside_classes(work, samples)
    if taken:
        work.stats.intake = work.stats.intake.shortlists_taken()
        work.count_candidates()
    return taken


def _count(work: StreamWork, shortlist: Shortlist) -> None:
    """Add a shortlist's counts to the stream's. Any new sample brings a removed stream back."""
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
    """Count the shortlist's widths, and add its candidates of the right width to the pool."""
    before, pool = work.widths, work.candidates.pool
    work.count_widths(shortlist.widths)
    widths = work.widths
    if any(before.get(task, width) != width for task, width in widths.items()):
        # Samples that were asked about at the wrong width may come again at the right one.
        work.expect_features()
    pool.keep_widths(widths)
    for candidates in shortlist.candidates:
        if len(fitting := candidates.of_widths(widths)):
            pool.add(fitting)


def _meanings(work: StreamWork, samples: Candidates) -> dict[_PublishedLabel, Target | BadRecord]:
    """Return what each distinct label of these samples means, or why it is refused. New classes are added."""
    by_task: defaultdict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for key, members in samples.rows.members.items():
        labels, editions = (samples.fields[name].take(members).to_pylist() for name in ("label", "edition"))
        by_task[key.task].update(pair for pair in zip(labels, editions, strict=True) if pair[0] is not None)
    meanings: dict[_PublishedLabel, Target | BadRecord] = {}
    for task, counts in by_task.items():
        meanings |= _meanings_in_task(work, task, counts, float(np.min(samples.fields["arrived"])))
    return meanings


def _meanings_in_task(
    work: StreamWork, task: str, counts: Counter[tuple[str, int]], arrived: float
) -> dict[_PublishedLabel, Target | BadRecord]:
    """Do the same for one task, whose samples `counts` has by label and edition."""
    label_counts = Counter[str]()
    for (label, _), count in counts.items():
        label_counts[label] += count
    work.classes(task).meet(label_counts)
    kind = work.kind(task)
    name_counts = kind.name_counts(label_counts)
    junk_reason = None if kind.classes.fixed else not_classes(name_counts)

    def is_junk(name: str, naming: Naming) -> bool:
        return (name_counts[name] < 3 or is_measurement(name)) and kind.classes.find(name, naming) is None

    meanings: dict[_PublishedLabel, Target | BadRecord] = {}
    # A label that joins classes is only seen to once they are known.
    for label, edition in sorted(counts, key=lambda pair: len(split(pair[0], kind.classes.knows)) > 1):
        names = kind.names_in(label)
        is_confirmed = all(name_counts[name] > 1 for name in names)
        naming = Naming(edition, edition, arrived, match_case=True, confirmed=is_confirmed)
        try:
            if junk_reason and any(is_junk(name, naming) for name in names):
                raise BadRecord("too_many_classes", junk_reason)
            meanings[task, label, edition] = kind.parse(label, naming)
        except BadRecord as error:
            meanings[task, label, edition] = error
    return meanings


def _take_labelled(
    work: StreamWork, samples: Candidates, meanings: dict[_PublishedLabel, Target | BadRecord], latest: float
) -> None:
    """Add published labels to their samples' histories, and store the features that samples lack.

    A set rules out the classes that had come by the time `latest`.
    """
    update, refused, late_labels = LabelUpdate(work, samples.rows.keys.tolist()), [], 0
    kinds = cache(work.kind)
    known = cache(lambda task: kinds(task).classes.known_by(latest))

    @cache
    def published(
        before: History, task: str, meaning: Target, unknown: tuple[str, ...], arrived: float, offset: int, edition: int
    ) -> History:
        """Return a history with a publication. It is cached, as a message's rows of one class share one."""
        target = kinds(task).ruling_out(meaning, known(task), unknown)
        entry = Entry(Act.PUBLICATION, target, "", (arrived, offset), arrived, edition)
        return with_publication(before, entry, kinds(task))

    names = "label", "unknown_classes", "edition", "arrived", "offset", "repeat"
    columns = (samples.fields[name].to_pylist() for name in names)
    for row, (sample, label, unknown, edition, arrived, offset, repeat) in enumerate(
        zip(samples_of(samples), *columns, strict=True)
    ):
        stored = update.samples.get(sample.key)
        update.describe(sample)
        if label is None or (stored and stored.task != sample.task):
            continue
        meaning = meanings[sample.task, label, edition]
        if isinstance(meaning, BadRecord):
            refused.append(_letter(work.name, samples, row, sample, meaning))
            continue
        before = stored.history if stored else ()
        history = published(before, sample.task, meaning, tuple(unknown or ()), arrived, offset, edition)
        if history != before:
            update.add(sample).history = history
            late_labels += repeat and not stored
    update.add_features(samples)
    update.save()
    work.refuse(refused)
    work.stats.intake = work.stats.intake.labelled_for_free(late_labels)
    work.candidates.pool.mark(np.array(list(update.samples), np.int64), Status.LABELLED)


def _take_covered(work: StreamWork, samples: Candidates) -> None:
    """Label the samples that lie in time which has been asked about or labelled.

    Labels that come this way to a task without a model are fitted before it would buy a cold start.
    """
    revision = work.stats.changes.revision
    if len(fitting := samples.of_widths(work.widths)):
        label_covered(work, fitting)
    if work.stats.changes.revision != revision and not fitting.rows.members.keys() <= work.final_widths.keys():
        work.fit_soon()


def _letter(stream: str, samples: Candidates, row: int, sample: Sample, error: BadRecord) -> DeadLetter:
    """Return the dead letter for a sample's label.

    The sample itself has been taken in, so its payload needs only what tells that it is the same one.
    """
    partition, offset, place, label = (samples.fields[n][row].as_py() for n in ("partition", "offset", "row", "label"))
    task, members = next((task, rows) for task, rows in samples.rows.members.items() if row in rows)
    features = samples.rows.features[task][np.searchsorted(members, row)].tolist()
    fields = {name: getattr(sample, name) for name in ("task", "source", "time", "uri", "text")}
    fields |= {"extractor": task.extractor or None, "label": label_value(label), "features": features}
    payload = to_json({"stream": stream, "id": sample.sample_id} | fields)
    origin = Partition(Topic.SAMPLES, partition), offset
    return dead_letter(
        error.reason, error.detail, *origin, payload, stream=stream, sample_id=sample.sample_id, row=place
    )


def _meet_outside_classes(work: StreamWork, samples: Candidates) -> None:
    """Add the classes that samples' own `probabilities` name.

    Samples that bring probabilities make a first version at once, with no label.
    """
    for name, column in samples.rows.outside.items():
        for task, members in samples.rows.members.items():
            classes = work.classes(task.task)
            if name not in classes.table.outside and not np.isnan(column[members]).all():
                with suppress(BadRecord):
                    classes.note_outside(name, classes.meaning(classes.take(name, Naming(confirmed=False))))
                    work.fit_soon()
