"""One model version, ready to use without a job."""

from collections.abc import Sequence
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
        self.model, self.stream = model, stream

    @property
    def model(self) -> Model:
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model, self._narrow = model, NarrowModel.of(model)

    def __repr__(self) -> str:
        return f"<Predictor of version {self.version}: {self.classes}>"

    @property
    def version(self) -> int:
        return self.model.version

    @property
    def classes(self) -> dict[str, list[str]]:
        """By task, in the order of `probabilities`."""
        return {task.task: list(each.classes) for task, each in self.model.tasks.items()}

    @property
    def columns(self) -> dict[str, list[str]]:
        """By task, the names of its features. A task of bare vectors has none."""
        return {task.task: list(each.names) for task, each in self.model.columns.items()}

    def predict(self, data: Any, **columns: Any) -> list[Any]:
        """A class for each row, or in a multi-label task a list of them. A bad row raises an error."""
        table = self.table(data, **columns)
        _refuse([Fault(row, "", error) for row, error in enumerate(table["error"].to_pylist()) if error])
        labels = table["label"].to_pylist()
        if not self.model.multi_label:
            return list(labels)
        return [
            several if one is None else one for one, several in zip(labels, table["labels"].to_pylist(), strict=True)
        ]

    def probabilities(self, data: Any, **columns: Any) -> Floats:
        """(rows, classes), for rows of one task. A bad row raises an error."""
        samples, faults = self._checked(data, columns)
        _refuse(faults)
        tasks = list(rows_by_task(samples))
        if len(tasks) != 1:
            raise LabelsieveError(f"probabilities are for rows of one task, and these have {len(tasks)}")
        return self._narrow.scores(Rows.of(samples)).predicted(tasks[0])

    def table(self, data: Any, **columns: Any) -> pa.Table:
        """`id`, `task`, `label`, `confidence`, `model_version`, `error`, `novelty`, `unknown`, `source` and `time`.

        A bad row has an `error` in place of a label. A model with a multi-label task adds `labels`.
        """
        return self._table(data, columns, for_events=False)

    def table_with_evidence(self, data: Any, **columns: Any) -> pa.Table:
        """Return `table`, with the further columns that events are decoded from."""
        return self._table(data, columns, for_events=True)

    def _table(self, data: Any, columns: dict[str, Any], *, for_events: bool) -> pa.Table:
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
        samples, faults = to_samples(data, **columns)
        samples, tasks = self.model.assign_task(samples), self.model.tasks
        found = {fault.row: fault for fault in faults}
        sound = sound_rows(len(samples), faults)
        rows, (vectors, unfit) = np.flatnonzero(sound), self.model.encoded(keep(samples, sound))
        found |= {int(rows[row]): replace(fault, row=int(rows[row])) for row, fault in unfit.items()}
        places = pa.array(sound.cumsum() - 1, mask=~sound)
        samples = with_column(samples, "features", vectors["features"].take(places) if faults else vectors["features"])
        width = widths(samples)
        known = ", ".join(task.description for task in tasks) or "none"
        for task, rows in rows_by_task(samples).items():
            for row in (rows[width[rows] != tasks[task].width] if task in tasks else rows).tolist():
                detail = (
                    f"the task {task.description} has {tasks[task].width} features, but this sample has {width[row]}"
                    if task in tasks
                    else f"the model has no task {task.description}; it has {known}"
                )
                found.setdefault(row, Fault(row, "wrong_width" if task in tasks else "unknown_task", detail))
        return samples, [found[row] for row in sorted(found)]


def _refuse(faults: Sequence[Fault]) -> None:
    if faults:
        raise LabelsieveError(f"row {faults[0].row}: {faults[0].detail}")
