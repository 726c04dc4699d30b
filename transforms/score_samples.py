"""ScoreSamples and PseudoLabel: Score's maths in a pipeline without a ledger."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import apache_beam as beam
import numpy as np
from apache_beam.ml.inference.base import ModelHandler, RunInference

from ..learning.columns.stream_columns import StreamColumns, Widths
from ..learning.data.rows import Rows
from ..learning.data.storage import pack, unpack
from ..learning.graph.graph import Graph
from ..learning.models.model import NO_MODEL, Model
from ..learning.models.predictor import SamplePredictor
from ..learning.models.scores import Scores
from ..learning.training.pseudo_labels import pseudo_labels
from ..ledger.models import load_model
from ..schemas.arrays import Mask
from ..schemas.elements import Batch
from ..schemas.errors import NoModelYet
from ..schemas.label_sets import label_value
from ..schemas.learning_settings import LearningSettings
from ..schemas.sample_checks import sound_rows
from ..schemas.samples import Samples, keep, rows_by_task, widths
from ..stages.score.given import with_labels


@dataclass(frozen=True, eq=False)
class Scored:
    """A batch, and what a model makes of its `samples`. The `refused` are not of their task's width."""

    batch: Batch
    samples: Samples
    refused: Samples
    scores: Scores

    def predictions(self) -> list[dict[str, Any]]:
        """Return a dict for each sample: `stream`, `batch`, `id`, `task`, `label`, `confidence`, `model_version`.

        Refused samples come last, with a null label. A model with a multi-label task adds `labels`.
        """
        stream, name = self.batch.stream, self.batch.name
        unknown = {"label": None, "confidence": None, "model_version": self.scores.model.version}
        unknown |= {"labels": None} if self.scores.model.multi_label else {}
        refused = self.refused.select(["id", "task"]).to_pylist()
        return [
            *self.scores.table(stream, name, self.samples).to_pylist(),
            *({"stream": stream, "batch": name} | row | unknown for row in refused),
        ]


class ScoreSamples(beam.PTransform):
    """Predicts each batch: `(stream, Batch)` pairs from WindowByBatch in, one `Scored` out for each.

    `Scored.predictions()` gives a dict for each sample. It runs through Beam's RunInference and keeps no state, so
    links count only within a batch.

    Args:
        model: A `Predictor` from `load_model`, or `Sieve.model`. Without one every label is null, and SelectSamples
            makes a cold start.
    """

    def __init__(self, model: Model | SamplePredictor | None = None) -> None:
        super().__init__()
        self._handler = _Handler(pack(model.model if isinstance(model, SamplePredictor) else model or NO_MODEL))

    @classmethod
    def following(
        cls, source: str | os.PathLike[str] | None = None, *, stream: str | None = None, every: float = 10
    ) -> Self:
        """Return a transform that scores with a job's serving version, and takes up each new one.

        Args:
            source, stream: Where the model is, as for `load_model`. Labels are null until the stream has one.
            every: The seconds after which each worker looks for a new version.
        """
        made = cls()
        made._handler = _Handler(pack(NO_MODEL), (source, stream, every))
        return made

    def expand(self, batches: Any) -> Any:
        return batches | beam.Values() | RunInference(self._handler)


class PseudoLabel(beam.PTransform):
    """Finds the samples whose neighbours make their label sure: `Scored` in, a dict out for each such sample.

    A dict has `stream`, `batch`, `id`, `task` and `label`. It keeps no state.

    Args:
        confidence: The probability that a class needs once the neighbours' have been propagated, over 0.5 and up to 1.
    """

    def __init__(self, confidence: float = 0.9) -> None:
        super().__init__()
        self._confidence = LearningSettings(teacher_confidence=confidence).teacher_confidence

    def expand(self, scored: Any) -> Any:
        return scored | beam.FlatMap(_pseudo_label, self._confidence)


@dataclass
class _Serving:
    model: Model
    next_look: float = 0


class _Handler(ModelHandler):
    def __init__(self, packed: bytes, followed: tuple[Any, str | None, float] | None = None) -> None:
        super().__init__()
        self._packed = packed
        self._followed = followed

    def load_model(self) -> _Serving:
        return _Serving(unpack(self._packed))

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"min_batch_size": 1, "max_batch_size": 1}

    def get_num_bytes(self, batch: Sequence[Batch]) -> int:
        return sum(piece.samples.nbytes for element in batch for piece in element.pieces)

    def run_inference(self, batch: Sequence[Batch], model: _Serving, inference_args: Any = None) -> list[Scored]:
        if self._followed and time.monotonic() >= model.next_look:
            source, stream, every = self._followed
            with suppress(NoModelYet):
                model.model = load_model(source, stream=stream).model
            model.next_look = time.monotonic() + every
        return [_score(element, model.model) for element in batch]


def _score(batch: Batch, model: Model) -> Scored:
    received = model.assign_task(batch.samples)
    # A task that has no model yet takes its columns from the batch.
    known = Widths(model.widths)
    columns = StreamColumns.of(model.columns).meeting(received.filter(_lacks_model(received, model)), known)
    received, unfit = columns.encoded(received, known)
    fitting = (widths(received) == model.wanted_widths(received)) & sound_rows(len(received), list(unfit.values()))
    samples = keep(received, fitting)
    graph = with_labels(Graph.of(Rows.of(samples)), samples, model)
    return Scored(batch, samples, received.filter(~fitting), Scores(model, graph))


def _lacks_model(samples: Samples, model: Model) -> Mask:
    lacking = np.zeros(len(samples), bool)
    for task, rows in rows_by_task(samples).items():
        lacking[rows] = task not in model.tasks
    return lacking


def _pseudo_label(scored: Scored, confidence: float) -> Iterator[dict[str, Any]]:
    batch, scores = scored.batch, scored.scores
    for task in scores.probabilities:
        (places, targets), model = pseudo_labels(scores, task, confidence), scores.model.tasks[task]
        ids = scores.graph.rows.ids.take(scores.graph.rows.members[task][places]).to_pylist()
        for sample_id, text in zip(ids, model.kind.texts(targets, model.classes).to_pylist(), strict=True):
            label = label_value(text)
            yield {"stream": batch.stream, "batch": batch.name, "id": sample_id, "task": task.task, "label": label}
