"""Stores state as plain arrays and JSON. Loading runs no code from the data.

Model versions and the stages' state go into the ledger through `pack`, and come back through `unpack`.
"""

import io
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, get_args

import numpy as np
import pyarrow as pa
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ...schemas.codecs import arrow_ipc
from ...schemas.errors import LabelsieveError
from ...schemas.tasks import TaskKey

FORMAT = 4

_Stored = TypeVar("_Stored")
_Builder = TypeVar("_Builder", bound=Callable[..., Any])
_BUILDERS: dict[str, Callable[..., Any]] = {}
_NAMES: dict[type, str] = {}
_RENAMED: dict[str, dict[str, str]] = {}
_BY_TASK: dict[str, list[str]] = {}
"""By stored name, the fields that are dicts by task. JSON makes plain text of their keys."""


def stored(name: str) -> Callable[[type[_Stored]], type[_Stored]]:
    """Return a class decorator that lets a dataclass be stored, as the model of a `Member` must be.

    Its fields may hold numpy arrays of numbers, Arrow arrays, bytes, numbers, text, None and other stored dataclasses,
    and dicts, lists and tuples of those. Nothing is pickled, so a program must import the class before it loads a
    version that holds one.

    Args:
        name: What the class is called in stored data. No other class may have it. The name and the field names must
            stay as they are once a version holds them, and any new field needs a default.
    """

    def register(cls: type[_Stored]) -> type[_Stored]:
        _BUILDERS[name], _NAMES[cls] = cls, name
        _BY_TASK[name] = [field for field, kind in cls.__annotations__.items() if get_args(kind)[:1] == (TaskKey,)]
        return cls

    return register


def is_stored(cls: type) -> bool:
    """Return whether a class is under `@stored`."""
    return cls in _NAMES


def formerly_stored(name: str, **renamed: str) -> Callable[[_Builder], _Builder]:
    """Let a function build what an earlier format stored as `name`, given its fields. Some may have been `renamed`."""

    def register(build: _Builder) -> _Builder:
        _BUILDERS[name], _RENAMED[name] = build, renamed
        return build

    return register


def pack(value: Any, *, npz: bool = True) -> bytes:
    """Pack stored dataclasses, dicts, lists, tuples, numpy and Arrow arrays, bytes and JSON scalars.

    Without `npz`, it is a line of JSON and then the arrays' bytes, which is several times as quick to write and read.
    """
    arrays: list[Any] = []

    def flatten(item: Any) -> Any:
        """Return an item as JSON, with each array set aside in `arrays` and replaced by its number."""
        if type(item) in _NAMES:
            return [_NAMES[type(item)], {field.name: flatten(getattr(item, field.name)) for field in fields(item)}]
        if isinstance(item, dict):
            return ["dict", [[flatten(key), flatten(entry)] for key, entry in item.items()]]
        if isinstance(item, list | tuple):
            return ["list" if isinstance(item, list) else "tuple", [flatten(entry) for entry in item]]
        if isinstance(item, pa.Array):
            return ["arrow", flatten(arrow_ipc.write(pa.record_batch([item], ["values"])))]
        if isinstance(item, bytes):
            return ["bytes", flatten(np.frombuffer(item, np.uint8))]
        if isinstance(item, np.ndarray):
            arrays.append(item)
            return ["array", len(arrays) - 1]
        return item.item() if isinstance(item, np.generic) else item

    tree = {"format": FORMAT, "value": flatten(value)}
    if not npz:
        tree["arrays"] = [[dtype_to_descr(array.dtype), array.shape] for array in arrays]
        return b"".join([json.dumps(tree).encode(), b"\n", *(array.ravel().view(np.uint8).data for array in arrays)])
    archive = io.BytesIO()
    np.savez(archive, *arrays, tree=np.frombuffer(json.dumps(tree).encode(), np.uint8), allow_pickle=False)
    return archive.getvalue()


def unpack(data: bytes) -> Any:
    """Return the value that `pack` stored, in this format or an earlier one."""
    tree, archive = _open(data)
    if tree["format"] > FORMAT:
        raise LabelsieveError(f"this was stored in format {tree['format']} by a newer labelsieve; upgrade to read it")

    def build(node: Any) -> Any:
        """Return the value that a node of the JSON stands for."""
        if not isinstance(node, list):
            return node
        kind, content = node
        match kind:
            case "dict":
                return {build(key): build(entry) for key, entry in content}
            case "list":
                return [build(entry) for entry in content]
            case "tuple":
                return tuple(build(entry) for entry in content)
            case "arrow":
                return arrow_ipc.read_trusted(build(content))["values"].combine_chunks()
            case "bytes":
                return build(content).tobytes()
            case "array":
                return archive[f"arr_{content}"]
        if kind not in _BUILDERS:
            raise LabelsieveError(f"this holds a member stored as {kind!r}; import the module that defines it first")
        values = {_RENAMED.get(kind, {}).get(name, name): build(entry) for name, entry in content.items()}
        for name in values.keys() & _BY_TASK.get(kind, []):
            values[name] = {TaskKey(key): entry for key, entry in values[name].items()}
        return _BUILDERS[kind](**values)

    return build(tree["value"])


def _open(data: bytes) -> tuple[Any, Mapping[str, Any]]:
    """Return the JSON tree of packed data, and its arrays by name."""
    if not data.startswith(b"{"):
        archive = np.load(io.BytesIO(data), allow_pickle=False)
        return json.loads(archive["tree"].tobytes()), archive
    start = data.index(b"\n") + 1
    tree, arrays = json.loads(data[:start]), {}
    for number, (kind, shape) in enumerate(tree["arrays"]):
        array = np.frombuffer(data, descr_to_dtype(kind), math.prod(shape), start).reshape(shape).copy()
        arrays[f"arr_{number}"] = array
        start += array.nbytes
    return tree, arrays
