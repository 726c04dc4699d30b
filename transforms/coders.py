"""How the job's elements cross from one worker to another."""

import io
import pickle
from typing import Any

import apache_beam as beam
import pyarrow as pa

from ..schemas.samples import SCHEMA, Samples

_NAMES = SCHEMA.get_field_index("feature_names")
_PLAIN = SCHEMA.set(_NAMES, pa.field("feature_names", pa.int32()))
"""A serialized batch leaves out its dictionaries."""


class Element:
    """Stands for any of the job's own elements in a type hint."""


def _reduce_samples(samples: Samples) -> Any:
    """Pickle samples as one buffer. Arrow's own way, column by column with the schema, costs more than the rows."""
    names = samples["feature_names"]
    plain = samples.set_column(_NAMES, "feature_names", names.indices)
    return _read_samples, (pickle.PickleBuffer(plain.serialize()), names.dictionary.to_pylist())


def _read_samples(data: bytes, names: list[str]) -> Samples:
    plain = pa.ipc.read_record_batch(pa.py_buffer(data), _PLAIN)
    column = pa.DictionaryArray.from_arrays(plain[_NAMES], pa.array(names, pa.string()))
    return plain.set_column(_NAMES, "feature_names", column)


class _ElementCoder(beam.coders.Coder):
    """Only the job's own stages write these bytes, and nothing stores them."""

    def encode(self, value: Any) -> bytes:
        pickler = pickle.Pickler(encoded := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = {pa.RecordBatch: _reduce_samples}
        pickler.dump(value)
        return encoded.getvalue()

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        # Beam's counters would otherwise encode elements that never leave the process, at a tenth of the job's time.
        return 0


beam.coders.registry.register_coder(Element, _ElementCoder)
