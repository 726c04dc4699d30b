"""Takes the shards' shortlists into a stream: their counts, their candidates, and the labels that came with samples."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from pydantic_core import to_json

from ..labeling.classes import not_classes
from ..labeling.labels import Label
from ..learning.data.storage import unpack
from ..learning.selection.candidate_pool import Status
from ..learning.selection.candidates import Candidates
from ..schemas.errors import BadRecord
from ..schemas.events import dead_letter
from ..schemas.label_sets import label_value
from ..schemas.partition import Partition
from ..schemas.records import DeadLetter, Topic
from ..stages.score.scorer import Shortlist
from .database.tables import shortlists
from .stores.streams import StreamTransaction


def take_shortlists(step: StreamTransaction) -> None:
    ours = shortlists.c.stream == step.name
    numbers = step.connection.scalars(sql.select(shortlists.c.number).where(ours).order_by(shortlists.c.number)).all()
    sets: dict[str, list[int]] = {}
    for number in numbers:
        shortlist: Shortlist = unpack(
            step.connection.execute(sql.select(shortlists.c.data).where(shortlists.c.number == number)).scalar_one()
        )
        step.decider.take_in(shortlist, step.now)
        if shortlist.samples:
            step.columns["removed"] = False
        for samples in shortlist.labelled:
            for label in _take_labelled(step, samples):
                sets.setdefault(label.task, []).append(label.key)
        for samples in (*shortlist.candidates, *shortlist.labelled):
            _meet_outside_classes(step, samples)
    # A file names its classes row by row, so a set rules out all that came with it.
    for task, keys in sets.items():
        step.labels.set_known(keys, step.classes(task).state.latest)
    if numbers:
        step.connection.execute(shortlists.delete().where(shortlists.c.number.in_(numbers)))
        step.stats.intakes += 1
        step.changed = True


def new_labels(samples: Candidates, revision: int) -> Iterator[Label]:
    """Rows for the labels table, still without a label."""
    tasks = np.empty(len(samples), object)
    for task, members in samples.rows.members.items():
        tasks[members] = task.task
    times = pa.array(samples.rows.times, from_pandas=True)
    shown = samples.fields["source"], times, samples.fields["uri"], samples.fields["text"]
    columns = samples.rows.keys.tolist(), samples.rows.ids.to_pylist(), tasks, samples.seen_at.tolist()
    for key, name, task, seen_at, source, time, uri, text in zip(
        *columns, *(each.to_pylist() for each in shown), strict=True
    ):
        yield Label(key, name, task, seen_at, source, time, uri, text, revision=revision)


def add_features(step: StreamTransaction, samples: Candidates, labels: dict[int, Label]) -> set[int]:
    """Give these labels the features that they lack, so that Train takes them up. Returns their keys."""
    added = step.labels.add_features(samples, [key for key, label in labels.items() if not label.erased])
    for key in added:
        labels[key].revision = step.revision
    if added and step.stats.awaits_features:
        contents = dict(zip(samples.rows.keys.tolist(), samples.contents.tolist(), strict=True))
        recovered = [each for each in step.requests.find(added).values() if each.content is None]
        for request in recovered:
            request.content = contents[request.key]
        step.requests.put(recovered)
    return added


def _take_labelled(step: StreamTransaction, samples: Candidates) -> list[Label]:
    """Returns the labels that became sets, or other sets."""
    labels = step.labels.find(samples.rows.keys.tolist())
    given = samples.fields["label"].to_pylist()
    offered = list(new_labels(samples, step.revision))
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sample, label in zip(offered, given, strict=True):
        if label is not None:
            counts[sample.task][label] += 1
    meanings = {task: _meanings(step, task, own) for task, own in counts.items()}

    changed, refused, sets = set(), [], []
    for row, (sample, label) in enumerate(zip(offered, given, strict=True)):
        meaning = None if label is None else meanings[sample.task][label]
        if isinstance(meaning, BadRecord):
            refused.append(_letter(step.name, samples, row, sample, meaning))
        elif meaning is not None:
            step.stats.labelled_samples += sample.key not in labels and not samples.odds[row]
            held = labels.setdefault(sample.key, sample)
            if held.task != sample.task and held.label is None and not step.stats.has_task(held.task):
                # It was asked about under a task that has been removed.
                held.task = sample.task
            before = held.label
            if held.task == sample.task and held.publish(meaning, step.stats, step.now):
                changed.add(sample.key)
                sets += [held] if held.label != before and step.classes(held.task).multi_label else []
        if (bare := labels.get(sample.key)) and not (bare.erased or bare.source or bare.uri or bare.text):
            # A label that was imported by id alone learns here what its sample looks like.
            bare.source, bare.time, bare.uri, bare.text = sample.source, sample.time, sample.uri, sample.text
            changed.update([sample.key] if sample.source or sample.uri or sample.text else [])
    step.refuse(refused)
    changed |= add_features(step, samples, labels)
    step.put_labels(labels[key] for key in changed)
    step.pool.mark(np.array(list(labels), np.int64), Status.LABELLED)
    return sets


def _letter(stream: str, samples: Candidates, row: int, sample: Label, error: BadRecord) -> DeadLetter:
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


def _meanings(step: StreamTransaction, task: str, counts: Counter[str]) -> dict[str, str | BadRecord]:
    classes = step.classes(task)
    classes.meet(counts)
    names = classes.member_counts(counts)
    junk = None if classes.fixed else not_classes(names)
    meanings: dict[str, str | BadRecord] = {}
    # A label that joins classes is only seen to once they are known.
    for label in sorted(counts, key=lambda label: len(classes.split(label)) > 1):
        try:
            own = classes.member_counts({label: 1})
            if junk and any(names[name] < 3 and classes.find(name, match_case=True) is None for name in own):
                raise BadRecord("too_many_classes", junk)
            meanings[label] = classes.label(label, match_case=True, confirmed=all(names[name] > 1 for name in own))
        except BadRecord as error:
            meanings[label] = error
    return meanings


def _meet_outside_classes(step: StreamTransaction, samples: Candidates) -> None:
    """Samples that bring probabilities make a first version at once, with no label."""
    for name, column in samples.rows.outside.items():
        for task, members in samples.rows.members.items():
            classes = step.classes(task.task)
            if name not in classes.state.outside and not np.isnan(column[members]).all():
                with suppress(BadRecord):
                    classes.state.outside[name] = classes.name(name, confirmed=False)
                    step.stats.fit_soon()
