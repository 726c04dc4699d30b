"""Predicts a shard's rows, and shortlists what Decide needs to see."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa

from ...labeling.classes import LATEST, classes_of
from ...labeling.kinds import task_kind
from ...learning.columns.stream_columns import StreamColumns, Widths
from ...learning.data import validation
from ...learning.data.rows import Rows
from ...learning.graph import recent
from ...learning.graph.context import is_from_neighbours
from ...learning.graph.graph import UNLABELLED, Edges, Graph
from ...learning.models.event_evidence import evidence_of
from ...learning.models.model import NO_MODEL, Model
from ...learning.models.scores import Scores
from ...learning.selection.candidate_pool import POOL_BYTES, utility_of
from ...learning.selection.candidates import Candidates, context_of, draws_of
from ...learning.selection.rare import rarity
from ...schemas.arrays import Floats, Indices, Keys, Mask, largest, no_indices
from ...schemas.codecs.outputs import PREDICTIONS
from ...schemas.identity import text_keys
from ...schemas.sample_checks import sound_rows
from ...schemas.samples import Fault, Samples, keep
from ...schemas.samples import widths as widths_of
from ...schemas.settings import StreamSettings
from ...schemas.tasks import TaskKey
from ..periods.chunks import KeptSamples, has_surroundings
from ..periods.covers import free_time
from ..ports import StreamView
from .given import foreign_probabilities, with_labels, without_probabilities
from .state import ShardState, Shortlist

_log = logging.getLogger(__name__)
_SHOWN = ("uri", "text", "source")
_HOT_SHARE = 0.25
"""A shard is hot if more rows came before the last intake than its share of the pool holds.

Of a hot shard, this much of the pool is offered whole after each intake, so that about a pool's worth is in all.
"""
_CHOICES_A_LABEL = 2
"""With a rate, this many rows are shortlisted for each label that they earn."""
_REUSED = "this id was reused: the stream has already seen it with other features"
_FOREIGN = "its probabilities name classes that no other sample or label does, so it was predicted without them"


@dataclass
class BatchScores:
    """Holds what scoring some samples gave. Row numbers count through those samples.

    `other_widths` has the rows that were refused for their width, and `unpredicted` those that met no model.
    """

    faults: list[Fault]
    other_widths: dict[tuple[TaskKey, int], Indices]
    predictions: pa.RecordBatch = field(default_factory=lambda: pa.RecordBatch.from_pylist([], PREDICTIONS))
    evidence: pa.RecordBatch | None = None
    """For the events of the rows that were predicted, if any has a source."""
    unpredicted: dict[TaskKey, Indices] = field(default_factory=dict)


@dataclass(frozen=True)
class _Input:
    """Rows of the right width. `numbers` are their places among those given, which `origin` has columns for."""

    samples: Samples
    rows: Rows
    contents: Keys
    numbers: Indices
    origin: Mapping[str, pa.Array]

    @property
    def labelled(self) -> Mask:
        return np.asarray(self.samples["label"].is_valid())

    def keeping(self, wanted: Mask) -> "_Input":
        if wanted.all():
            return self
        samples, rows = keep(self.samples, wanted), self.rows.take(np.flatnonzero(wanted))
        return _Input(samples, rows, self.contents[wanted], self.numbers[wanted], self.origin)


def final_widths(model: Model, settings: StreamSettings) -> dict[TaskKey, int]:
    """Return the widths that no count of samples can overrule."""
    return model.widths | settings.fixed_widths


class Scorer:
    """Scores rows for one of a stream's `shards`, and gathers its shortlist. It changes `state` as it goes."""

    def __init__(self, stream: StreamView, state: ShardState, shards: int) -> None:
        self.stream, self.state, self.shards = stream, state, shards
        self.settings, self.model, self.stats = stream.settings, stream.model, stream.stats.model_copy()
        self.shortlist = Shortlist()
        self._final = final_widths(self.model, self.settings)
        self._columns = stream.columns.read()
        self._kinds = cache(lambda task: task_kind(classes_of(task, self.stats, self.settings)))
        if state.intake != self.stats.intake.intakes:
            state.hot = state.offered > min(self.settings.pool_rows / shards, state.room)
            state.intake, state.offered = self.stats.intake.intakes, 0

    @property
    def widths(self) -> dict[TaskKey, int]:
        """Each task's number of features: the final one, or else the commonest on this shard."""
        return validation.commonest_widths(self.state.widths) | self._final

    @property
    def takes_sets(self) -> bool:
        """Whether any of the stream's tasks is multi-label."""
        by_settings = (self.settings.is_multi_label(key.task) for key in self.state.widths)
        return any(table.multi_label for table in self.stats.classes.values()) or any(by_settings)

    def count_widths(self, samples: Samples) -> None:
        """Count the widths of new samples. Call it before they are scored."""
        self._meet_columns(samples)
        samples, unfit = self.encoded(samples)
        if unfit:
            samples = keep(samples, widths_of(samples) > 0)
        counts, before = validation.count_widths(samples), self.widths
        validation.add_widths(self.state.widths, counts, self._final)
        validation.add_widths(self.shortlist.widths, counts, self._final)
        widths = self.widths
        # Ids that came at a width which is now overruled may come again at the right one.
        for task in [task for task, width in before.items() if widths.get(task) != width]:
            self.state.seen.forget(task)
        self._forget_other_widths()

    def encoded(self, samples: Samples) -> tuple[Samples, dict[int, Fault]]:
        """Return the samples as bare vectors, and a fault for each row that lacks its task's columns."""
        return self._columns.encoded(samples, self._known_widths)

    def score(self, batches: pa.Array, samples: Samples, origin: Mapping[str, pa.Array]) -> BatchScores:
        """Drop the repeats among new records, and predict and shortlist the rest.

        `batches` has each row's batch name, and the columns of `origin` say which record it came from.
        """
        checked, result = self._checked(samples, origin)
        seen = self.state.seen.meet(checked.rows, checked.contents)
        result.faults += [Fault(row, "id_reused", _REUSED) for row in checked.numbers[seen.reused].tolist()]
        new, known = ~(seen.remembered | seen.twice), self._lacks_features(checked.rows)
        repeats = ~new & ~seen.reused
        self.shortlist.repeats += int(repeats.sum())
        if new.any():
            fresh = checked.keeping(new)
            batches = batches.take(fresh.numbers)
            scores, candidates = self._predict(batches, fresh, known[new], result)
            self._offer(batches, candidates, scores, ~(fresh.labelled | known[new]))
            self._pass_on(fresh, candidates, scores, fresh.labelled | known[new], fresh.samples["label"])
            self._pass_on_covered(fresh, candidates, scores)
            self._keep(candidates)
            self._remember(batches, fresh, seen.forgotten[new])
        # A repeat is not predicted again, but it may bring a label, or the features that one lacks.
        relabelled = repeats & (checked.labelled | known)
        if relabelled.any():
            scores = Scores(NO_MODEL, Graph(checked.rows, Edges.none(), np.full(len(checked.rows), UNLABELLED)))
            candidates = self._candidates(scores, checked.samples, checked.rows, checked.contents)
            self._pass_on(checked, candidates, scores, relabelled, checked.samples["label"], repeat=True)
        return result

    def score_again(self, batches: pa.Array, samples: Samples, origin: Mapping[str, pa.Array]) -> BatchScores:
        """Predict and offer rows that were taken in before. Nothing is counted, and their labels were applied then."""
        checked, result = self._checked(samples, origin, again=True)
        seen = self.state.seen.meet(checked.rows, checked.contents)
        checked = checked.keeping(~(seen.twice | seen.reused))
        if len(checked.rows):
            known, batches = self.stream.has_samples(checked.rows.keys), batches.take(checked.numbers)
            scores, candidates = self._predict(batches, checked, known, result)
            self._offer(batches, candidates, scores, ~(checked.labelled | known))
            self._pass_on(
                checked, candidates, scores, self._lacks_features(checked.rows), pa.nulls(len(known), pa.string())
            )
            self._pass_on_covered(checked, candidates, scores)
            self.state.offered += len(known)
        return result

    def scores(
        self,
        rows: Rows,
        labelled: Samples | None = None,
        known: Keys | None = None,
        edition: int = LATEST,
        *,
        live: bool = False,
    ) -> Scores:
        """Return the model's view of some rows, which come first in its graph. Nothing is remembered.

        `labelled` are the same rows, with any labels that came with them. The ledger's stand for the `known` keys.
        """
        fitting = [
            segment
            for segment in self.state.recent
            if all(
                features.shape[1] == rows.features.get(task, features).shape[1]
                for task, features in segment.features.items()
            )
        ]
        joined, edges = recent.with_neighbours(fitting, rows) if self.settings.context else (rows, Edges.none())
        labels = self.model.known_labels(joined) if len(joined) > len(rows) else np.full(len(rows), UNLABELLED)
        labels[: len(rows)] = UNLABELLED
        graph = Graph(joined, edges, labels, live=live)
        if labelled is not None and self.model.tasks:
            standing = None if known is None else self.stream.standing_labels(known)
            graph = with_labels(graph, labelled, self.model, self._kinds, standing, edition)
        return Scores(self.model, graph)

    def covered(self, rows: Rows, sources: pa.Array) -> Mask:
        """Return which rows touch time that has been asked about or labelled."""
        if not self.stats.periods.covers_time:
            return np.zeros(len(rows), bool)
        return free_time(self.stream.labels, self.stream.chunks, rows, sources).touches

    def restore_recent(self, samples: Samples) -> None:
        """Put rows that were committed before a crash back among the recent rows, which are saved less often."""
        checked, _ = self._checked(samples, {}, again=True)
        seen = self.state.seen.meet(checked.rows, checked.contents)
        is_recent = np.isin(
            checked.rows.keys, np.concatenate([no_indices(), *(segment.keys for segment in self.state.recent)])
        )
        self._remember_recent(
            checked.rows.take(np.flatnonzero(seen.remembered & ~(seen.twice | seen.reused | is_recent)))
        )

    def take_shortlist(self) -> Shortlist:
        """Return the shortlist so far, less candidates of an overruled width, and begin a new one."""
        shortlist, self.shortlist = self.shortlist, Shortlist()
        fitting = list(filter(len, (part.of_widths(self.widths) for part in shortlist.candidates)))
        return replace(shortlist, candidates=Candidates.concat(fitting).split() if fitting else [])

    @property
    def _known_widths(self) -> Widths:
        """The widths that any shard has met, as others may know a task that this one does not."""
        return Widths(self._final, self.stats.intake.widths | self.state.widths)

    def _meet_columns(self, samples: Samples) -> None:
        """Store any column names and categories that these samples are the first to bring."""

        def meeting(known: StreamColumns) -> StreamColumns:
            return known.meeting(samples, self._known_widths)

        if meeting(self._columns) is not self._columns:
            before, self._columns = self._columns.at(self.widths), self.stream.columns.change(meeting)
            for task, columns in self._columns.at(self.widths).items():
                if task not in before and columns.adopted:
                    _log.info(
                        "stream %r: the task %s takes the names %.200s",
                        self.stream.name,
                        task.description,
                        columns.names,
                    )

    def _checked(
        self, samples: Samples, origin: Mapping[str, pa.Array], *, again: bool = False
    ) -> tuple[_Input, BatchScores]:
        """Return the rows that can be scored, and a result with the others' faults. `again`, nothing is counted."""
        samples, unfit = self.encoded(samples)
        faults, other_widths = validation.misfits(samples, self.widths, self._final)
        faults = [unfit.get(fault.row, fault) for fault in faults]
        sound = sound_rows(len(samples), faults)
        samples, numbers = keep(samples, sound), np.flatnonzero(sound)
        foreign = foreign_probabilities(samples, self.stats.classes, Counter() if again else self.state.named)
        if foreign.any():
            samples = without_probabilities(samples, foreign)
            if not again:
                faults += [Fault(row, "unknown_class", _FOREIGN) for row in numbers[foreign].tolist()]
        rows = Rows.of(samples)
        return _Input(samples, rows, validation.contents_of(rows), numbers, origin), BatchScores(faults, other_widths)

    def _predict(
        self, batches: pa.Array, checked: _Input, known: Mask, result: BatchScores
    ) -> tuple[Scores, Candidates]:
        """Put the rows' predictions into `result`, and return their scores and the rows as candidates."""
        edition = checked.origin["edition"][checked.numbers[-1]].as_py()
        scores = self.scores(checked.rows, checked.samples, checked.rows.keys[known], edition)
        result.predictions = scores.table(self.stream.name, batches, checked.samples, with_sets=self.takes_sets)
        if checked.samples["source"].null_count < len(checked.samples):
            result.evidence = evidence_of(scores, len(checked.samples))
        members = checked.rows.members.items()
        result.unpredicted = {task: checked.numbers[rows] for task, rows in members if task not in scores.probabilities}
        return scores, self._candidates(scores, checked.samples, checked.rows, checked.contents)

    def _lacks_features(self, rows: Rows) -> Mask:
        """Return the rows that may give a label or a request its features. Mostly none can, which saves looking."""
        keys = {*self.stats.intake.widths, *self.state.widths}
        if self.stats.changes.awaits_features or len({key.task for key in keys}) < len(keys):
            return self.stream.has_samples(rows.keys)
        return np.zeros(len(rows), bool)

    def _under_another_extractor(self, rows: Rows) -> Mask:
        """Return the rows whose ids the shard has seen before, with another extractor's features."""
        was_seen = np.zeros(len(rows), bool)
        for task, members in rows.members.items():
            for other in self.state.widths:
                if other != task and other.task == task.task:
                    was_seen[members] |= self.state.seen.has(rows.keys[members], other.extractor)
        return was_seen

    def _candidates(self, scores: Scores, samples: Samples, rows: Rows, contents: Keys) -> Candidates:
        """Return every row as a candidate, still without its context."""
        utility = np.zeros(len(scores.graph), np.float32)
        for task, probabilities in scores.probabilities.items():
            model, members = self.model.tasks[task], scores.graph.rows.members[task]
            rare = rarity(scores.remoteness[members], probabilities, model)
            utility[members] = np.maximum(utility_of(probabilities, model), rare)
        return Candidates(
            rows,
            {task: {} for task in rows.members},
            {name: samples[name] for name in _SHOWN},
            contents,
            self.stats.intake.samples + self.shards * (self.state.offered + np.arange(len(rows))),
            draws_of(rows.keys, self.settings.seed),
            np.ones(len(rows), np.float32),
            utility[: len(rows)],
        )

    def _offer(self, batches: pa.Array, candidates: Candidates, scores: Scores, free: Mask) -> None:
        """Shortlist `free` rows for the pool: all while they would fit, then a falling share, as in reservoir sampling.

        Half of that share is drawn at random, and half is the rows of most utility, where there is a model to tell.
        """
        self.state.room = self._room_in_pool(candidates, scores)
        room = self.state.room * (_HOT_SHARE if self.state.hot else 1)
        share = max(room / (self.state.offered + len(candidates)), _CHOICES_A_LABEL * (self.settings.rate or 0))
        if share < 1:
            at_random = self.settings.strategy == "random" or not scores.probabilities
            candidates, free = _thinned(candidates, free, share, at_random=at_random)
        rows = np.flatnonzero(free)
        if len(rows):
            taken = candidates.take(rows)
            fields = taken.fields | {"batch": batches.take(rows)}
            self.shortlist.candidates.append(replace(taken, context=context_of(scores, rows), fields=fields))

    def _room_in_pool(self, candidates: Candidates, scores: Scores) -> float:
        """Return how many such rows, with their context, fit into this shard's share of the pool."""
        context_blocks = max(sum(map(is_from_neighbours, blocks)) for blocks in scores.blocks.values())
        row_bytes = candidates.nbytes / len(candidates) * (1 + context_blocks)
        return min(self.settings.pool_rows, POOL_BYTES / row_bytes) / self.shards

    def _pass_on(
        self,
        checked: _Input,
        candidates: Candidates,
        scores: Scores,
        wanted: Mask,
        labels: pa.Array,
        *,
        repeat: bool = False,
    ) -> None:
        """Shortlist the `wanted` rows for their labels or features.

        The first label of a `repeat` takes back the credit that its sample earned.
        """
        if len(rows := np.flatnonzero(wanted)):
            taken = candidates.take(rows)
            fields = taken.fields | {
                name: column.take(checked.numbers[rows]) for name, column in checked.origin.items()
            }
            fields |= {"label": labels.take(rows), "unknown_classes": checked.samples["unknown_classes"].take(rows)}
            fields["repeat"] = pa.repeat(repeat, len(rows))
            self.shortlist.labelled.append(replace(taken, context=context_of(scores, rows), fields=fields))

    def _pass_on_covered(self, checked: _Input, candidates: Candidates, scores: Scores) -> None:
        """Shortlist the rows that lie in time which has been asked about or labelled."""
        if len(rows := np.flatnonzero(self.covered(checked.rows, checked.samples["source"]))):
            self.shortlist.covered.append(replace(candidates.take(rows), context=context_of(scores, rows)))

    def _keep(self, candidates: Candidates) -> None:
        """Keep the rows for a while, since a request for one of them shows its neighbours."""
        if self.settings.shown_each_way and len(rows := np.flatnonzero(has_surroundings(candidates.rows))):
            self.stream.chunks.add_recent(
                KeptSamples.of(candidates if len(rows) == len(candidates) else candidates.take(rows))
            )

    def _remember(self, batches: pa.Array, new: _Input, forgotten: Mask) -> None:
        """Count new rows, and remember their ids and features.

        The ids of `forgotten` rows, from an old batch, would push out those that are about to come again too.
        """
        reextracted, shortlist = self._under_another_extractor(new.rows), self.shortlist
        self.state.seen.add(new.rows, new.contents, ~forgotten)
        self.state.offered += len(new.rows)
        self._remember_recent(new.rows)
        shortlist.samples += int((~forgotten).sum())
        shortlist.repeats += int(forgotten.sum())
        shortlist.reextracted += int((reextracted & ~forgotten).sum())
        shortlist.labelled_samples += int(((new.labelled | reextracted) & ~forgotten).sum())
        names = batches.unique()
        shortlist.batches += len(names)
        if self.shards > 1:
            shortlist.shared_batches += text_keys(names).tolist()

    def _remember_recent(self, rows: Rows) -> None:
        if len(held_out := self.stream.rules.held_out):
            rows = rows.take(np.flatnonzero(~np.isin(rows.keys, held_out)))
        if self.settings.context or self.settings.spreads_labels:
            self._forget_other_widths()
            self.state.recent = recent.remember(self.state.recent, rows, -(-self.settings.recent_rows // self.shards))

    def _forget_other_widths(self) -> None:
        """Drop the recent rows of overruled widths. A model may fix another than this shard's commonest."""
        widths = self.widths
        self.state.recent = [
            rows
            for rows in self.state.recent
            if all(widths.get(task) == features.shape[1] for task, features in rows.features.items())
        ]


def _thinned(candidates: Candidates, free: Mask, share: float, *, at_random: bool) -> tuple[Candidates, Mask]:
    """Return the candidates with their odds of being drawn, and the `free` rows that make up a `share` of them.

    Unless all are drawn `at_random`, half of the share is the rows of most utility.
    """
    odds: Floats = np.full(len(candidates), share if at_random else share / 2, np.float32)
    is_wanted = candidates.draws < odds
    most_useful = 0 if at_random else math.ceil(share / 2 * len(candidates))
    is_wanted[largest(np.where(free, candidates.utility, -1), most_useful)] = True
    return replace(candidates, odds=odds), free & is_wanted
