"""`labelsieve select`: from a fixed pool and its labels so far, the next rows to label.

This is the archive mode of Paul et al., section 4.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from ..labeling.classes import Naming
from ..labeling.file_labels import blank_kinds, check_labels
from ..learning.data.validation import contents_of
from ..learning.models.scores import Scores
from ..learning.selection.duplicates import distinct
from ..learning.selection.select import Plan, select
from ..learning.selection.strategies.protocol import Quota
from ..learning.selection.strategies.registry import strategy_for
from ..schemas.arrays import Indices, Mask, no_indices
from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import NONE_OF_THESE
from ..schemas.samples import Samples
from ..schemas.settings import StreamSettings
from ..stages.decide.plan import FIRST_ROUND, round_size
from .file_samples import with_labels
from .sieve import Sieve

_FEWEST_TO_STOP = 100
"""A model from fewer labels can be sure of itself only because it has not met every class."""


class Round(NamedTuple):
    """The rows to label next, as a sheet, and how the pool stands.

    `bits` is the joint entropy per unlabelled row, or None while a task has no model. A round is `settled` if that is
    low enough to stop.
    """

    picks: pa.Table
    labelled: int
    unlabelled: int
    bits: float | None
    settled: bool


@dataclass(frozen=True)
class Archive:
    """A pool of samples and the answers so far.

    `answers` are by sample id, overrule the pool's own labels, and are None for rows that were skipped.
    """

    pool: Samples
    answers: Mapping[str, str | None]
    settings: StreamSettings

    def next_round(self, threshold: float, count: int | None, most: int | None = None) -> Round:
        """Fit on the labels so far and pick `count` rows, but never over `most`, or none if under `threshold` bits.

        Without `count` the strategy decides, up to half as many as are labelled, since it learns between rounds.
        """
        # As in Sieve, so that the picks do not depend on the machine's cores.
        with threadpool_limits(1):
            return self._round(threshold, count, most)

    def _round(self, threshold: float, count: int | None, most: int | None) -> Round:
        """Pick the next rows, or none once there are enough labels and the doubt is under `threshold` bits a row."""
        scores, has_label, is_skipped = self._scored()
        is_free = ~has_label & ~is_skipped
        labelled = int(has_label.sum())
        all_tasks_have_models = len(scores.probabilities) == len(scores.graph.rows.members)
        bits = None
        if all_tasks_have_models and is_free.any():
            bits = joint_entropy(scores) / (len(is_free) - labelled)
        settled = bits is not None and bits < threshold and labelled >= _FEWEST_TO_STOP

        limit = 0 if settled else self._within_caps(count or round_size(labelled), most, is_free)
        picks = self._pick(scores, is_free, Quota(limit, count is not None or self.settings.rate is not None))
        if len(picks) < min(limit, FIRST_ROUND):
            picks = self._pick(scores, is_free, Quota(min(limit, FIRST_ROUND), True))
        return Round(self._sheet(scores, picks), labelled, int(is_free.sum()), bits, settled)

    def _within_caps(self, wanted: int, most: int | None, is_free: Mask) -> int:
        """Return how many of the `wanted` picks the settings allow, counting all rounds together."""
        settings, spent = self.settings, int((~is_free).sum())
        caps = [wanted, most, settings.max_open]
        if settings.max_labels is not None:
            caps.append(settings.max_labels - spent)
        if settings.rate is not None:
            caps.append(math.ceil(round(settings.rate * len(is_free), 9)) - spent)
        return max(min(cap for cap in caps if cap is not None), 0)

    def _pick(self, scores: Scores, is_free: Mask, quota: Quota) -> Indices:
        """Return the rows that the strategy picks among the free ones, never two with the same features."""
        candidates = distinct(contents_of(scores.graph.rows), is_free)
        plan = Plan(quota, candidates, candidates, ~is_free, np.zeros(len(is_free), np.float32))
        rng = np.random.default_rng([self.settings.seed, int((~is_free).sum())])
        picks_by_reason = select(scores, strategy_for(self.settings), plan, rng)
        return np.sort(np.concatenate([no_indices(), *picks_by_reason.values()]))

    def _scored(self) -> tuple[Scores, Mask, Mask]:
        """Return the scores of a model of all labels, the rows that have a label, and those that were skipped."""
        ids = self.pool["id"].to_pylist()
        if unknown := self.answers.keys() - set(ids):
            raise LabelsieveError(f"{len(unknown):,} labels are for ids not in the pool, such as {min(unknown)!r}")
        tasks = self.pool["task"].to_pylist()
        names = [self.answers.get(name, label) for name, label in zip(ids, self.pool["label"].to_pylist(), strict=True)]
        check_labels(zip(tasks, names, strict=True), self.settings)
        kinds = blank_kinds(zip(tasks, names, strict=True), self.settings)
        for row, name in enumerate(names):
            if name is not None:
                kind = kinds[tasks[row]][0]
                names[row] = kind.text(kind.parse(name, Naming(match_case=ids[row] not in self.answers)))
        samples = with_labels(self.pool, pa.array(names, pa.string()))
        sieve = Sieve(self.settings, rate=0)
        if faults := sieve.ask(samples).faults:
            raise LabelsieveError(f"sample {ids[faults[0].row]!r}: {faults[0].detail}")
        if error := sieve.stats.fit_error:
            raise LabelsieveError(f"the fit failed: {error}")
        skipped = np.array([self.answers.get(sample_id, "") is None for sample_id in ids])
        return sieve.scores(sieve.rows(samples), samples), np.asarray(samples["label"].is_valid()), skipped

    def _sheet(self, scores: Scores, picks: Indices) -> pa.Table:
        """Return the picked rows as a table to fill in, with the model's guesses."""
        rows = self.pool.take(picks)
        shown = [name for name in ("uri", "text", "source", "time") if self.pool[name].null_count < len(self.pool)]
        columns = {"sample_id": rows["id"], "label": pa.nulls(len(picks), pa.string()), "task": rows["task"]}
        suggested = scores.predictions(len(self.pool))[0].take(picks)
        if scores.model.multi_label:
            sets = scores.sets(len(self.pool)).take(picks).to_pylist()
            cells = [None if names is None else "; ".join(names) or NONE_OF_THESE for names in sets]
            suggested = pc.coalesce(suggested, pa.array(cells, pa.string()))
        return pa.table(columns | {name: rows[name] for name in shown} | {"suggested": suggested})


def joint_entropy(scores: Scores) -> float:
    """Return Eq. 2, in bits: the rows' entropies less the mutual information along the edges."""
    inference = scores.inference
    row_entropy = sum(float(scores.entropy(task, of_beliefs=True).sum()) for task in scores.probabilities)
    return max(
        row_entropy - sum(float(inference.mutual_information(relation).sum()) for relation in inference.edges), 0
    )
