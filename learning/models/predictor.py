"""Predicts samples with one model version, outside any job.

The public `Predictor` in `features/predictor.py` adds raw data and events to this.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Floats
from ...schemas.codecs.outputs import LABELS
from ...schemas.errors import LabelsieveError
from ...schemas.sample_checks import sound_rows
from ...schemas.sample_input import to_samples
from ...schemas.samples import Fault, Samples, keep, rows_by_task, widths, with_column
from ..data.rows import Rows
from ..events.evidence import EVIDENCE
from .event_evidence import evidence_of, with_evidence
from .model import Model
from .narrowing import NarrowModel


class SamplePredictor:
    """The part of the public `Predictor` that takes samples."""

    def __init__(self, model: Model, stream: str = "") -> None:
        """Wrap one model version.

        Args:
            model: The version, such as `Sieve.model`.
            stream: The stream's name, which events carry.
        """
        self.model, self.stream = model, stream

    @property
    def model(self) -> Model:
        """The version that predicts."""
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model, self._narrow = model, NarrowModel.of(model)

    def __repr__(self) -> str:
        return f"<Predictor of version {self.version}: {self.classes}>"

    @property
    def version(self) -> int:
        """The number of the version within its stream, or 0 before any fit."""
        return self.model.version

    @property
    def classes(self) -> dict[str, list[str]]:
        """By task, the names of its classes, in the order of `probabilities`."""
        return {task.task: list(model.classes) for task, model in self.model.tasks.items()}

    @property
    def columns(self) -> dict[str, list[str]]:
        """By task, the names of its features. A task of bare vectors has none."""
        return {task.task: list(columns.names) for task, columns in self.model.columns.items()}

    def predict(self, data: Any, **columns: Any) -> list[Any]:
        """Return the most likely class of each row.

        Args:
            data: A (rows, width) array, a data frame, Arrow data, a dict of columns or a list of dicts.
            columns: Other fields of the samples, such as `task=`, `source=` or `time=` (in seconds): one value, or one
                for each row. A `Predictor` also takes `raw=True`, for data as its `samples` takes them.

        Returns:
            A class name for each row, in their order. A row of a multi-label task has a list of names.

        Raises:
            LabelsieveError: If any row cannot be predicted, as for a wrong width. `table` marks such rows instead.
        """
        table = self.table(data, **columns)
        _refuse([Fault(row, "", error) for row, error in enumerate(table["error"].to_pylist()) if error])
        labels = table["label"].to_pylist()
        if not self.model.multi_label:
            return list(labels)
        return [
            several if one is None else one for one, several in zip(labels, table["labels"].to_pylist(), strict=True)
        ]

    def probabilities(self, data: Any, **columns: Any) -> Floats:
        """Return the calibrated probability of each class, for rows that are all of one task.

        Args:
            data, columns: As for `predict`.

        Returns:
            A (rows, classes) array, with the columns in the order of `classes[task]`. A row adds up to 1, except in a
            multi-label task, where each class has a chance of its own. The more a row is unlike all that were labelled,
            the closer its probabilities are to even.

        Raises:
            LabelsieveError: If any row cannot be predicted, or the rows are of several tasks.
        """
        samples, faults = self._checked(data, columns)
        _refuse(faults)
        tasks = list(rows_by_task(samples))
        if len(tasks) != 1:
            raise LabelsieveError(f"probabilities are for rows of one task, and these have {len(tasks)}")
        return self._narrow.scores(Rows.of(samples)).predicted(tasks[0])

    def table(self, data: Any, **columns: Any) -> pa.Table:
        """Return a prediction for each row, in their order, as `labelsieve predict` writes them.

        Args:
            data, columns: As for `predict`.

        Returns:
            A table with these columns:

            - `id`, `task`, `source`, `time`: From the sample. Rows without ids are numbered from 0.
            - `label`: The most likely class. In a multi-label task it is null, and the column `labels` has a list.
            - `confidence`: The chance that the prediction is right, from 0 to 1.
            - `novelty`, `unknown`: How unlike all labelled samples the row is, from 0 to 1, and whether that is over a
              half. Both are null if the model cannot tell.
            - `model_version`: The `version`.
            - `error`: Why the row has no prediction, or null.
        """
        return self._table(data, columns, for_events=False)

    def table_with_evidence(self, data: Any, **columns: Any) -> pa.Table:
        """Return `table` with the further columns that events are decoded from. It is for labelsieve's own use."""
        return self._table(data, columns, for_events=True)

    def _table(self, data: Any, columns: dict[str, Any], *, for_events: bool) -> pa.Table:
        """Predict the sound rows, and lay their predictions and the others' faults out in the order of the input."""
        samples, faults = self._checked(data, columns)
        sound, evidence = sound_rows(len(samples), faults), pa.RecordBatch.from_pylist([], EVIDENCE)
        labels, confidence = pa.array([], pa.string()), pa.array([], pa.float32())
        sets, novelty, unknown = pa.array([], LABELS.type), confidence, pa.array([], pa.bool_())
        if sound.any():
            scores = self._narrow.scores(Rows.of(keep(samples, sound)))
            labels, confidence = scores.predictions(int(sound.sum()))
            sets = scores.sets(int(sound.sum()))
            novelty, unknown = scores.novelties(int(sound.sum()))
            evidence = evidence_of(scores, int(sound.sum())) if for_events else evidence
        # Each row's place among the sound rows and among the faults, or null.
        good, bad = (pa.array(mask.cumsum() - 1, mask=~mask) for mask in (sound, ~sound))
        table = pa.table(
            {
                "id": samples["id"],
                "task": samples["task"],
                "label": labels.take(good),
                **({"labels": sets.take(good)} if self.model.multi_label else {}),
                "confidence": confidence.take(good),
                "model_version": pa.repeat(self.version, len(samples)),
                "error": pa.array([fault.detail for fault in faults], pa.string()).take(bad),
                "novelty": novelty.take(good),
                "unknown": unknown.take(good),
                "source": samples["source"],
                "time": samples["time"],
            }
        )
        return with_evidence(table, evidence.take(good)) if for_events else table

    def _checked(self, data: Any, columns: dict[str, Any]) -> tuple[Samples, list[Fault]]:
        """Return the samples as the vectors that the model takes, and the first fault of each bad row, in order."""
        samples, faults = to_samples(data, **columns)
        samples = self.model.assign_task(samples)
        sound = sound_rows(len(samples), faults)
        encoded, column_faults = self.model.encoded(keep(samples, sound))
        vectors = encoded["features"]
        if faults:
            vectors = vectors.take(pa.array(sound.cumsum() - 1, mask=~sound))
        samples = with_column(samples, "features", vectors)

        by_row, rows = {fault.row: fault for fault in faults}, np.flatnonzero(sound)
        for place, fault in column_faults.items():
            row = int(rows[place])
            by_row[row] = replace(fault, row=row)
        for fault in self._task_faults(samples):
            by_row.setdefault(fault.row, fault)
        return samples, [by_row[row] for row in sorted(by_row)]

    def _task_faults(self, samples: Samples) -> Iterator[Fault]:
        """Yield a fault for each row whose task the model lacks, or has at another width."""
        tasks, width = self.model.tasks, widths(samples)
        for task, rows in rows_by_task(samples).items():
            if task in tasks:
                wanted = tasks[task].width
                for row in rows[width[rows] != wanted].tolist():
                    detail = f"the task {task.description} has {wanted} features, but this sample has {width[row]}"
                    yield Fault(row, "wrong_width", detail)
            else:
                known = ", ".join(key.description for key in tasks) or "none"
                detail = f"the model has no task {task.description}; it has {known}"
                yield from (Fault(row, "unknown_task", detail) for row in rows.tolist())


def _refuse(faults: Sequence[Fault]) -> None:
    if faults:
        raise LabelsieveError(f"row {faults[0].row}: {faults[0].detail}")
