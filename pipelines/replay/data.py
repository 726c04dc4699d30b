"""Labelled data for a replay: rows to stream and rows to test on, with the labels kept apart from both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...labeling.file_labels import with_sets
from ...learning.data.rows import Rows
from ...schemas.arrays import Mask
from ...schemas.errors import LabelsieveError
from ...schemas.identity import NO_KEY
from ...schemas.label_sets import is_set
from ...schemas.samples import Samples, to_mask
from ...schemas.settings import StreamSettings
from ..file_samples import sound_samples, with_labels

_HELD_OUT = 0.25
_FEWEST_SOURCES = 4
_VALIDATION = ["val", "valid", "validation", "dev"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Train and test samples without their labels, and those labels apart. `held_out` says how they were split."""

    train: Samples
    test: Samples
    train_labels: list[str | None]
    test_labels: list[str | None]
    held_out: str
    warnings: list[str]

    @classmethod
    def of(cls, table: pa.Table, seed: int = 0, settings: StreamSettings | None = None) -> Self:
        """Split a table of samples, by its `split` column if it has one. Bad rows are left out, with a warning."""
        samples, kept, warnings = sound_samples(table)
        if "split" in table.column_names and table["split"].null_count < len(table):
            train, test = _given_split(table["split"].filter(kept))
            held_out = "the file's split column"
            if unused := int((~train & ~test).sum()):
                warnings.append(f"{unused:,} validation rows were left out")
        else:
            test, held_out = _hold_out(Rows.of(samples), np.random.default_rng(seed))
            train = ~test
        given = samples["task"].to_pylist(), samples["label"].to_pylist()
        labels = pa.array(with_sets(*given, settings or StreamSettings()), pa.string())
        if not train.any():
            raise LabelsieveError("there are no train rows to replay")
        if labels.filter(train).null_count == train.sum():
            raise LabelsieveError("replay needs a label column with the train rows' labels, to play the vendor")
        hidden = with_labels(samples, pa.nulls(len(samples), pa.string()))
        return cls(
            hidden.filter(train),
            hidden.filter(test),
            labels.filter(train).to_pylist(),
            labels.filter(test).to_pylist(),
            held_out,
            warnings,
        )

    @cached_property
    def multi_label_tasks(self) -> set[str]:
        labels = zip(self.train["task"].to_pylist(), self.train_labels, strict=True)
        return {task for task, label in labels if is_set(label)}

    @property
    def scorable(self) -> bool:
        """Whether any test row has a label."""
        return any(label is not None for label in self.test_labels)


def _given_split(column: pa.ChunkedArray) -> tuple[Mask, Mask]:
    """Return the train rows and the test rows that a `split` column names."""
    split = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string()))).fill_null("")
    train, test, unused = (
        to_mask(pc.is_in(split, pa.array(names))) for names in (["train", "training"], ["test", "testing"], _VALIDATION)
    )
    if len(odd := np.flatnonzero(~(train | test | unused))):
        raise LabelsieveError(f"split: must be train or test in every row (got {split[odd[0]].as_py()!r:.80})")
    return train, test


def _hold_out(rows: Rows, rng: np.random.Generator) -> tuple[Mask, str]:
    """Choose a quarter of the rows to test on, and say how.

    Neighbours in time are near copies, and children share their parent's scene, so they stay on one side.
    """
    timed = (rows.sources != NO_KEY) & ~np.isnan(rows.times)
    sources, source_of = np.unique(rows.sources, return_inverse=True)
    if timed.all() and len(np.unique(rows.times)) > len(sources):
        if len(sources) >= _FEWEST_SOURCES:
            return _quarter_of(source_of, rng), "a random quarter of the sources"
        cuts = np.array([np.quantile(rows.times[source_of == source], 1 - _HELD_OUT) for source in range(len(sources))])
        return rows.times > cuts[source_of], "the last quarter of each source"
    family = np.where(rows.parents != NO_KEY, rows.parents, rows.keys)
    return _quarter_of(np.unique(family, return_inverse=True)[1], rng), "a random quarter of the rows"


def _quarter_of(groups: np.ndarray, rng: np.random.Generator) -> Mask:
    """Return the rows of a random quarter of the groups, which are numbered from 0."""
    count = groups.max() + 1
    return np.asarray(rng.permutation(count)[groups] < round(_HELD_OUT * count))
