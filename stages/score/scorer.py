"""Score: predicts every row of a shard, and shortlists what Decide needs to see."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa

from ...labeling.classes import classes_of, takes_sets
from ...learning.data import segments, validation
from ...learning.data.rows import Rows
from ...learning.data.segments import KeySegment
from ...learning.data.storage import stored
from ...learning.data.validation import WidthCounts
from ...learning.graph import recent
from ...learning.graph.context import OWN
from ...learning.graph.graph import UNLABELLED, Edges, Graph
from ...learning.models.model import NO_MODEL, Model, Scores
from ...learning.selection.candidate_pool import POOL_BYTES, utility_of
from ...learning.selection.candidates import Candidates, context_of, draws_of
from ...learning.selection.rare import rarity
from ...schemas import label_sets
from ...schemas.arrays import Floats, Indices, Keys, Mask, largest, no_indices
from ...schemas.codecs.outputs import PREDICTIONS
from ...schemas.identity import text_key, text_keys
from ...schemas.sample_checks import sound_rows
from ...schemas.samples import Fault, Samples, keep, rows_by_task
from ...schemas.settings import StreamSettings
from ...schemas.stats import StreamStats
from ...schemas.tasks import TaskKey

IDS_KEPT = 1_000_000
"""16 MB a shard."""
_SHOWN = ("uri", "text", "source")
_HOT_SHARE = 0.25
"""Of a hot stream, this much of the pool is offered whole after each intake, so that about a pool's worth is in all."""
_CHOICES_A_LABEL = 2
"""With a rate, this many rows are shortlisted for each label that they earn."""


@stored("shortlist")
@dataclass(eq=False)
class Shortlist:
    """What a shard has to tell Decide since its last commit. The counts add to the stream's.

    `labelled` are rows that bring a label, or features for a sample that has a label or a request.
    """

    samples: int = 0
    labelled_samples: int = 0
    reextracted: int = 0
    repeats: int = 0
    batches: int = 0
    shared_batches: list[int] = field(default_factory=list)
    """Keys of the names of those that other shards may have had rows of."""
    unpredicted: int = 0
    widths: WidthCounts = field(default_factory=dict)
    dead_letters: dict[str, int] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    candidates: list[Candidates] = field(default_factory=list)
    labelled: list[Candidates] = field(default_factory=list)

    @property
    def tells_anything(self) -> bool:
        return any(vars(self).values())


@dataclass
class ShardState:
    """`seen` has the content key of each recent id. `offered` counts rows since Decide's intake number `intake`."""

    seen: list[KeySegment] = field(default_factory=list)
    recent: list[Rows] = field(default_factory=list)
    widths: WidthCounts = field(default_factory=dict)
    intake: int = 0
    offered: int = 0
    hot: bool = False
    """Whether more rows came between the last two intakes than the pool holds."""
    room: float = math.inf
    """This shard's share of the pool in rows, at the size of the last ones."""


@dataclass(frozen=True)
class BatchScores:
    """Rows count through the samples given. `unpredicted` has those that met no model, by task key."""

    predictions: pa.RecordBatch
    faults: list[Fault]
    unpredicted: dict[TaskKey, Indices]
    outvoted: dict[tuple[TaskKey, int], Indices]


def final_widths(model: Model, settings: StreamSettings) -> dict[TaskKey, int]:
    """The widths that no count of samples can overrule."""
    return {task: each.width for task, each in model.tasks.items()} | settings.fixed_widths


def with_published(graph: Graph, samples: Samples, model: Model, label_of: Callable[[str, str], str | None]) -> Graph:
    """With the labels that came with `samples`, its first rows. `label_of` takes a task and a label as it was given."""
    if samples["label"].null_count == len(samples):
        return graph
    labels, sets = graph.labels.copy(), dict[int, str]()
    for task, rows in graph.rows.members.items():
        if task in model.tasks:
            rows = rows[rows < len(samples)]
            given = samples["label"].take(rows).dictionary_encode()
            texts = [*(label_of(task.task, label) for label in given.dictionary.to_pylist()), None]
            codes = np.asarray(given.indices.fill_null(-1))
            numbers: dict[tuple[str, ...], int] = {
                (name,): number for number, name in enumerate(model.tasks[task].classes)
            }
            meanings = [numbers.get(label_sets.members(text), UNLABELLED) for text in texts]
            if model.tasks[task].multi_label:
                meanings = [UNLABELLED if text is None else 0 for text in texts]
                sets |= {row: text for row, code in zip(rows.tolist(), codes, strict=True) if (text := texts[code])}
            labels[rows] = np.array(meanings)[codes]
    return replace(graph, labels=labels, sets=sets)


@dataclass
class Scorer:
    """One of a stream's `shards`, with the version that serves and the stream's counts as Decide last left them.

    `known` tells which sample keys have a label or a request.
    """

    stream: str
    settings: StreamSettings
    state: ShardState
    model: Model
    stats: StreamStats
    known: Callable[[Keys], Mask]
    shards: int = 1
    shortlist: Shortlist = field(default_factory=Shortlist)

    def __post_init__(self) -> None:
        self._final = final_widths(self.model, self.settings)
        self._classes = cache(lambda task: classes_of(task, self.stats, self.settings))
        if self.state.intake != self.stats.intakes:
            self.state.hot = self.state.offered > min(self.settings.pool_rows / self.shards, self.state.room)
            self.state.intake, self.state.offered = self.stats.intakes, 0

    @property
    def widths(self) -> dict[TaskKey, int]:
        return validation.commonest_widths(self.state.widths) | self._final

    def count_widths(self, samples: Samples) -> None:
        """Call it for new samples before they are scored."""
        counts, before = validation.count_widths(samples), self.widths
        validation.add_widths(self.state.widths, counts, self._final)
        validation.add_widths(self.shortlist.widths, counts, self._final)
        widths = self.widths
        sizes = {task: sum(own.values()) for task, own in self.state.widths.items()}
        if any(
            before.get(task, width) != width and 2 * sizes[task] > sum(sizes.values()) for task, width in widths.items()
        ):
            # Most ids came at a width that is now overruled, and may come again at the right one.
            self.state.seen = []
        if before != widths or self.settings.tasks:
            self.state.recent = [
                rows
                for rows in self.state.recent
                if all(widths.get(task) == own.shape[1] for task, own in rows.features.items())
            ]

    def score(
        self, batch: str, samples: Samples, origin: Mapping[str, pa.Array], *, again: bool = False
    ) -> BatchScores:
        """`origin` has columns that say where each row came from, for Decide's dead letters.

        With `again` the rows were taken in before: they are predicted and offered, and nothing is counted.
        """
        faults, outvoted = validation.misfits(samples, self.widths, self._final)
        numbers = np.flatnonzero(sound_rows(len(samples), faults))
        samples = keep(samples, sound_rows(len(samples), faults))
        rows = Rows.of(samples)
        contents, keys = validation.contents_of(rows), validation.seen_keys(rows.keys, rows.members)
        remembered, twice, reused = validation.met_before(keys, contents, self.state.seen)
        wanted = ~(twice | reused) if again else ~(remembered | twice)
        labelled = np.asarray(samples["label"].is_valid())
        known = self._known(rows)
        if not again:
            detail = "this id was reused: the stream has already seen it with other features"
            faults += [Fault(row, "id_reused", detail) for row in numbers[reused].tolist()]
            repeats = ~wanted & ~reused
            self.shortlist.repeats += int(repeats.sum())
        else:
            repeats = np.zeros(len(rows), bool)
        relabelled = np.flatnonzero(repeats & (labelled | known))

        everything = samples, rows, contents, numbers
        if not wanted.all():
            samples, rows = samples.filter(wanted), rows.take(np.flatnonzero(wanted))
            contents, keys, numbers = contents[wanted], keys[wanted], numbers[wanted]
            labelled, known = labelled[wanted], known[wanted]
        result = BatchScores(pa.RecordBatch.from_pylist([], PREDICTIONS), faults, {}, outvoted)
        if len(rows):
            scores = self.scores(rows, samples)
            with_sets = takes_sets((key.task for key in self.state.widths), self.stats, self.settings)
            result = replace(result, predictions=scores.table(self.stream, batch, samples, with_sets=with_sets))
            result.unpredicted.update(
                {task: numbers[own] for task, own in rows.members.items() if task not in scores.probabilities}
            )
            sheet = self._candidates(scores, samples, rows, contents)
            self._offer(batch, sheet, scores, ~(labelled | known))
            # A label that is read again was applied the first time, and may have been corrected since.
            if len(given := np.flatnonzero(known if again else labelled | known)):
                self._pass_on(sheet, scores, given, samples["label"], origin, numbers, with_labels=not again)
            self.state.offered += len(rows)
            if not again:
                self.shortlist.shared_batches += [text_key(batch)] if self.shards > 1 else []
                reextracted = self._under_another_extractor(rows)
                self.shortlist.reextracted += int(reextracted.sum())
                self._remember(rows, keys, contents, labelled | reextracted)
        if len(relabelled):
            samples, rows, contents, numbers = everything
            scores = Scores(NO_MODEL, Graph(rows, Edges.none(), np.full(len(rows), UNLABELLED)))
            sheet = self._candidates(scores, samples, rows, contents)
            # Odds of 0 mark a repeat, whose first label takes back the credit that its sample earned.
            self._pass_on(replace(sheet, odds=0 * sheet.odds), scores, relabelled, samples["label"], origin, numbers)
        return result

    def scores(self, rows: Rows, labelled: Samples | None = None) -> Scores:
        """The model's view of some rows, which come first in its graph. Nothing is remembered.

        `labelled` are the same rows, with any labels that came with them.
        """
        fitting = [
            each
            for each in self.state.recent
            if all(own.shape[1] == rows.features.get(task, own).shape[1] for task, own in each.features.items())
        ]
        joined, edges = recent.with_neighbours(fitting, rows) if self.settings.context else (rows, Edges.none())
        known = self.model.known_labels(joined) if len(joined) > len(rows) else np.full(len(rows), UNLABELLED)
        known[: len(rows)] = UNLABELLED
        graph = Graph(joined, edges, known)
        if labelled is not None:
            graph = with_published(
                graph, labelled, self.model, lambda task, label: self._classes(task).find_label(label)
            )
        return Scores(self.model, graph)

    def restore_recent(self, samples: Samples) -> None:
        """For rows that were committed before a crash, which may have come before the recent rows were saved."""
        faults, _ = validation.misfits(samples, self.widths, self._final)
        rows = Rows.of(keep(samples, sound_rows(len(samples), faults)))
        remembered, twice, reused = validation.met_before(
            validation.seen_keys(rows.keys, rows.members), validation.contents_of(rows), self.state.seen
        )
        held = np.isin(rows.keys, np.concatenate([no_indices(), *(each.keys for each in self.state.recent)]))
        self._remember_recent(rows.take(np.flatnonzero(remembered & ~(twice | reused | held))))

    def take_shortlists(self) -> list[Shortlist]:
        """The first has the counts and labels. Wide candidates go on in further ones."""
        shortlist, self.shortlist = self.shortlist, Shortlist()
        fitting = [own for each in shortlist.candidates if len(own := each.of_widths(self.widths))]
        pieces = Candidates.concat(fitting).split() if fitting else []
        shortlist.candidates = pieces[:1]
        return [shortlist, *(Shortlist(candidates=[each]) for each in pieces[1:])] if shortlist.tells_anything else []

    def remembers(self, samples: Samples) -> Mask:
        keys = validation.seen_keys(text_keys(samples["id"]), rows_by_task(samples))
        return segments.look_up(self.state.seen, keys)[0]

    def _known(self, rows: Rows) -> Mask:
        """Looking costs time, and is of use only if a labelled sample can lack these features."""
        tasks = {*self.stats.widths, *self.state.widths}
        if self.stats.awaits_features or len({key.task for key in tasks}) < len(tasks):
            return self.known(rows.keys)
        return np.zeros(len(rows), bool)

    def _under_another_extractor(self, rows: Rows) -> Mask:
        found = np.zeros(len(rows), bool)
        for task, members in rows.members.items():
            for other in self.state.widths:
                if other != task and other.task == task.task:
                    keys = rows.keys[members] ^ validation.extractor_salt(other.extractor)
                    found[members] |= segments.look_up(self.state.seen, keys)[0]
        return found

    def _candidates(self, scores: Scores, samples: Samples, rows: Rows, contents: Keys) -> Candidates:
        """Every row, still without its context."""
        utility = np.zeros(len(scores.graph), np.float32)
        for task, probabilities in scores.probabilities.items():
            rare = rarity(scores.scaled[task][OWN], probabilities, self.model.tasks[task])
            utility[scores.graph.rows.members[task]] = np.maximum(
                utility_of(probabilities, self.model.tasks[task]), rare
            )
        return Candidates(
            rows,
            {task: {} for task in rows.members},
            {name: samples[name] for name in _SHOWN},
            contents,
            self.stats.samples + self.shards * (self.state.offered + np.arange(len(rows))),
            draws_of(rows.keys, self.settings.seed),
            np.ones(len(rows), np.float32),
            utility[: len(rows)],
        )

    def _offer(self, batch: str, sheet: Candidates, scores: Scores, free: Mask) -> None:
        """All rows while they would fit the pool. Then a falling share, as in reservoir sampling."""
        self.state.room = min(self.settings.pool_rows, POOL_BYTES * len(sheet) / sheet.nbytes) / self.shards
        room = self.state.room * (_HOT_SHARE if self.state.hot else 1)
        share = max(room / (self.state.offered + len(sheet)), _CHOICES_A_LABEL * (self.settings.rate or 0))
        if share < 1:
            uniform = self.settings.strategy == "random" or not scores.probabilities
            odds: Floats = np.full(len(sheet), share if uniform else share / 2, np.float32)
            hard = largest(np.where(free, sheet.utility, -1), 0 if uniform else math.ceil(share / 2 * len(sheet)))
            wanted = sheet.draws < odds
            wanted[hard] = True
            sheet, free = replace(sheet, odds=odds), free & wanted
        if len(rows := np.flatnonzero(free)):
            taken = sheet.take(rows)
            fields = taken.fields | {"batch": pa.repeat(batch, len(rows))}
            self.shortlist.candidates.append(replace(taken, context=context_of(scores, rows), fields=fields))

    def _pass_on(
        self,
        sheet: Candidates,
        scores: Scores,
        rows: Indices,
        labels: pa.Array,
        origin: Mapping[str, pa.Array],
        numbers: Indices,
        *,
        with_labels: bool = True,
    ) -> None:
        taken = sheet.take(rows)
        fields = taken.fields | {name: column.take(numbers[rows]) for name, column in origin.items()}
        fields["label"] = labels.take(rows) if with_labels else pa.nulls(len(rows), pa.string())
        self.shortlist.labelled.append(replace(taken, context=context_of(scores, rows), fields=fields))

    def _remember(self, rows: Rows, keys: Keys, contents: Keys, without_credit: Mask) -> None:
        self.state.seen = segments.remember(self.state.seen, keys, contents, IDS_KEPT)
        self._remember_recent(rows)
        self.shortlist.samples += len(rows)
        self.shortlist.labelled_samples += int(without_credit.sum())
        self.shortlist.batches += 1

    def _remember_recent(self, rows: Rows) -> None:
        if self.settings.context:
            self.state.recent = recent.remember(self.state.recent, rows, -(-self.settings.recent_rows // self.shards))
