"""ONNX nodes, written as arithmetic."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSET = 20
"""The first that matches strings against a pattern."""


@dataclass
class Builder:
    """Gathers the nodes, constants and inputs of one ONNX graph."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)

    def input(self, name: str, kind: int, width: int) -> "Tensor":
        """Declare a (rows, width) input of an ONNX element type, and return it."""
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return Tensor(self, name)

    def op(self, operator: str, *operands: Any, **attributes: Any) -> "Tensor":
        """Add a node, and return its output.

        An operand that is not a Tensor becomes a constant. A Python float becomes a float32.
        """
        names = [operand.name if isinstance(operand, Tensor) else self._constant(operand) for operand in operands]
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return Tensor(self, output)

    def model(self, outputs: dict[str, tuple["Tensor", list[Any]]], metadata: dict[str, str]) -> onnx.ModelProto:
        """Return the finished model, given each output's tensor and shape by its name."""
        ends = [helper.make_node("Identity", [tensor.name], [name]) for name, (tensor, _) in outputs.items()]
        shapes = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, (_, shape) in outputs.items()
        ]
        graph = helper.make_graph([*self.nodes, *ends], "labelsieve", self.inputs, shapes, self.constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="labelsieve")
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


@dataclass(frozen=True)
class Tensor:
    """A (rows, columns) value in a graph. Each operation on it adds a node."""

    builder: Builder
    name: str

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.builder.op(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.builder.op("Sub", other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.op("MatMul", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.op("Greater", other)

    def columns(self, places: Any) -> "Tensor":
        return self.op("Gather", np.asarray(places, np.int64), axis=1)

    def beside(self, *others: "Tensor") -> "Tensor":
        """Return its columns, and then those of the others."""
        return self.op("Concat", *others, axis=1)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.op("Max", low).op("Min", high)

    def where(self, chosen: Any, other: Any) -> "Tensor":
        """Return `chosen` where it is true, and `other` elsewhere."""
        return self.op("Where", chosen, other)

    def reduce(self, how: str = "Sum") -> "Tensor":
        """Return the (rows, 1) reduction over the columns. `how` ends the operator's name, as in ReduceSum."""
        return self.op(f"Reduce{how}", np.array([1], np.int64))

    def cast(self, kind: type = np.float32) -> "Tensor":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))
