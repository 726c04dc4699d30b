"""Predicts the samples of a file, for `labelsieve predict`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ...learning.events.evidence import EVIDENCE
from ...learning.models.predictor import SamplePredictor
from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import window_seconds
from ..columns import Columns
from .batches import in_batches
from .known import known_of
from .linked_parts import with_predictions
from .reader import FAULT, PLACE, read_rows, with_extractor

_LOG = logging.getLogger(__name__)
_FAULTS_KEPT = 10


@dataclass
class Outcome:
    """What `predict_file` has met so far: its rows, how many were bad, and the first few reasons."""

    rows: int = 0
    bad: int = 0
    first_faults: list[str] = field(default_factory=list)
    for_events: list[pa.Table] | None = None
    """If it is a list, it gathers the predictions with their evidence."""


def predict_file(
    predictor: SamplePredictor, path: Path, columns: Columns, extractor: str | None, outcome: Outcome
) -> Iterator[pa.Table]:
    """Yield tables with a prediction for each of the file's rows, in order, and count them in `outcome`.

    `extractor`, if given, replaces the file's own. Raises LabelsieveError if no row suits the model.
    """
    of_windows = any(window_seconds(task.extractor) for task in predictor.model.tasks)
    hint = ". If these are raw readings, give --raw" if of_windows else ""
    parts = _parts(predictor, path, columns, extractor)
    for samples, table in with_predictions(predictor, parts, for_events=outcome.for_events is not None):
        errors = pc.coalesce(samples[FAULT], table["error"])
        faults = pc.binary_join_element_wise(samples[PLACE], errors, ": ").drop_null()
        outcome.first_faults += faults[: _FAULTS_KEPT - len(outcome.first_faults)].to_pylist()
        if outcome.for_events is not None:
            if table["source"].null_count == len(table) or table["time"].null_count == len(table):
                flags = "--source-column and --time-column"
                raise LabelsieveError(f"{path}: events need a source and a time; see {flags}{hint}")
            outcome.for_events.append(table.filter(errors.is_null()))
            table = table.drop_columns(EVIDENCE.names)
        outcome.rows += len(table)
        outcome.bad += len(faults)
        if outcome.bad == outcome.rows:
            raise LabelsieveError(f"{path}: no row suits the model; {outcome.first_faults[0]}{hint}")
        # Widened as it is, 0.9 would be written 0.8999999761581421.
        rounded = {name: pc.round(table[name].cast(pa.float64()), 6) for name in ("confidence", "novelty")}
        yield pa.table(dict(zip(table.column_names, table.columns, strict=True)) | rounded | {"error": errors})
    if not outcome.rows:
        raise LabelsieveError(f"{path}: there are no samples in it")


def _parts(predictor: SamplePredictor, path: Path, columns: Columns, extractor: str | None) -> Iterator[pa.Table]:
    """Yield the file's samples in batches, read by the model's columns and without their labels."""
    known = known_of(predictor.model.columns, predictor.model.widths, extractor)
    rows = read_rows(path, replace(columns, known=known, uses_labels=False))
    for number, samples in enumerate(in_batches(with_extractor(rows, extractor), limits.BATCH_ROWS)):
        if "feature_names" in samples.column_names and not (predictor.columns or number):
            _LOG.warning(
                f"{path}: the model has no column names, so the file must have its columns in the model's order"
            )
        if "extractor" not in samples.column_names:
            _check_one_extractor(predictor, path)
        yield samples.drop_columns(["label"] if "label" in samples.column_names else [])


def _check_one_extractor(predictor: SamplePredictor, path: Path) -> None:
    """Raise if a task has several extractors, as features of the same width from another would get confident, wrong
    labels.
    """
    tasks = predictor.model.tasks
    if len({key.task for key in tasks}) < len(tasks):
        names = ", ".join(map(repr, dict.fromkeys(key.extractor for key in tasks)))
        raise LabelsieveError(f"{path}: say what made its features with --extractor; the model has {names}")
