"""SelectSamples: Decide's picks in a pipeline without a ledger."""

import math
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from pydantic import ValidationError

from ..learning.data.validation import contents_of
from ..learning.selection.duplicates import distinct
from ..learning.selection.select import Plan, select
from ..learning.selection.strategies.protocol import Quota, Strategy
from ..learning.selection.strategies.registry import strategy_for
from ..schemas.errors import LabelsieveError, describe
from ..schemas.identity import text_key
from ..schemas.settings import StreamSettings
from .score_samples import Scored

_PICKED = ReadModifyWriteStateSpec("picked", beam.coders.BooleanCoder())


class SelectSamples(beam.PTransform):
    """`Scored` to a dict for each sample worth a label: its `stream`, `batch`, `reason` and fields, without features.

    As in the job, a task without a model gets a cold start. The `reason` is `cold_start`, `audit` or `informative`.
    Samples that have a label are never picked, and a vector is picked once in a stream and Beam window, which keeps
    one flag of state for each.

    Args:
        strategy: The name of a strategy, as in the setting `strategy`, or a `Strategy` of your own.
        rate: The share of each batch's unlabelled samples to pick, from 0 to 1. By default the strategy decides.
        seed: The same seed and batches give the same picks.
        audit_share: The share of the samples to pick at random, to measure accuracy.
    """

    def __init__(
        self, strategy: str | Strategy = "auto", *, rate: float | None = None, seed: int = 0, audit_share: float = 0.02
    ) -> None:
        super().__init__()
        named = {"strategy": strategy} if isinstance(strategy, str) else {}
        try:
            self._settings = StreamSettings.model_validate(
                {"rate": rate, "seed": seed, "audit_share": audit_share} | named
            )
        except ValidationError as error:
            raise LabelsieveError(describe(error)) from None
        self._strategy = strategy_for(self._settings) if isinstance(strategy, str) else strategy

    def expand(self, scored: Any) -> Any:
        picks = scored | beam.FlatMap(_select, self._strategy, self._settings).with_output_types(tuple[str, Any])
        return picks | beam.ParDo(_OnceFn())


class _OnceFn(beam.DoFn):
    def process(self, pick: tuple[str, Any], picked: Any = beam.DoFn.StateParam(_PICKED)) -> Iterator[Any]:
        if not picked.read():
            picked.write(True)
            yield pick[1]


def _select(scored: Scored, strategy: Strategy, settings: StreamSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a batch's picks, each after the key by which its vector is picked only once."""
    batch, scores, samples = scored.batch, scored.scores, scored.samples
    contents, labelled = contents_of(scores.graph.rows), np.asarray(samples["label"].is_valid())
    free, rate = distinct(contents, ~labelled), settings.rate
    limit = len(samples) if rate is None else math.ceil(round(rate * int((~labelled).sum()), 9))
    quota = Quota(min(limit, int(free.sum())), rate is not None)
    plan = Plan(quota, free, free, labelled, free.astype(np.float32), audit_share=settings.audit_share or 0)
    rng = np.random.default_rng([settings.seed, text_key(batch.name) % 2**64])
    shown = samples.drop_columns(["features", "label", "probabilities", "feature_names", "categories"])
    for reason, rows in select(scores, strategy, plan, rng).items():
        for content, row in zip(contents[rows].tolist(), shown.take(rows).to_pylist(), strict=True):
            yield f"{content} {batch.stream}", {"stream": batch.stream, "batch": batch.name, "reason": reason} | row
