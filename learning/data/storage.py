"""State as plain arrays and JSON. Loading runs no code from the data."""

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


def stored(name: str) -> Callable[[type[_Stored]], type[_Stored]]:
    """Let a dataclass be packed. `name` and its field names are part of the format, so new fields need defaults."""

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
        if type(item) in _NAMES:
            return [_NAMES[type(item)], {field.name: flatten(getattr(item, field.name)) for field in fields(item)}]
        if isinstance(item, dict):
            return ["dict", [[flatten(key), flatten(each)] for key, each in item.items()]]
        if isinstance(item, list | tuple):
            return ["list" if isinstance(item, list) else "tuple", [flatten(each) for each in item]]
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
    tree, archive = _open(data)
    if tree["format"] > FORMAT:
        raise LabelsieveError(f"this was stored in format {tree['format']} by a newer labelsieve; upgrade to read it")

    def build(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, content = node
        match kind:
            case "dict":
                return {build(key): build(each) for key, each in content}
            case "list":
                return [build(each) for each in content]
            case "tuple":
                return tuple(build(each) for each in content)
            case "arrow":
                return arrow_ipc.read_trusted(build(content))["values"].combine_chunks()
            case "bytes":
                return build(content).tobytes()
            case "array":
                return archive[f"arr_{content}"]
        if kind not in _BUILDERS:
            raise LabelsieveError(f"this holds a member stored as {kind!r}; import the module that defines it first")
        values = {_RENAMED.get(kind, {}).get(name, name): build(each) for name, each in content.items()}
        for name in values.keys() & _BY_TASK.get(kind, []):
            values[name] = {TaskKey(key): each for key, each in values[name].items()}
        return _BUILDERS[kind](**values)

    return build(tree["value"])


def _open(data: bytes) -> tuple[Any, Mapping[str, Any]]:
    if not data.startswith(b"{"):
        archive = np.load(io.BytesIO(data), allow_pickle=False)
        return json.loads(archive["tree"].tobytes()), archive
    start = data.index(b"\n") + 1
    tree, arrays = json.loads(data[:start]), {}
    for number, (kind, shape) in enumerate(tree["arrays"]):
        array = arrays[f"arr_{number}"] = (
            np.frombuffer(data, descr_to_dtype(kind), math.prod(shape), start).reshape(shape).copy()
        )
        start += array.nbytes
    return tree, arrays
