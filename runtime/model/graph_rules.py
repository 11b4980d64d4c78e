"""Checks a graph against what TensorRT 10.3 is known to build rightly. Newer parsers accept more, so are no check."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from duolens.runtime.errors import ModelError
from duolens.runtime.model import operators
from duolens.runtime.model.branches import without_squeeze_branches

MAX_OPSET = 19
MAX_TOP_K = 3840
MAX_RANK = 8
_STANDARD_DOMAINS = ("", "ai.onnx")


def check_graph(model: onnx.ModelProto, name: str) -> None:
    """Judges the graph as the engine builder hands it to TensorRT, which is without its squeeze branches."""
    opset = max(entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS)
    if opset > MAX_OPSET:
        raise ModelError(f"the graph {name!r} has opset {opset}. Past {MAX_OPSET}, TensorRT 10 samples grids wrongly.")
    graph = onnx.shape_inference.infer_shapes(without_squeeze_branches(model)).graph
    rules = _Rules(graph)
    for node in graph.node:
        for problem in rules.problems(node):
            raise ModelError(f"TensorRT 10.3 cannot run node {node.name!r} ({node.op_type}) of {name!r}: {problem}.")


class _Rules:
    def __init__(self, graph: onnx.GraphProto) -> None:
        values = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
        self.constants = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = np.asarray(_value(node.attribute[0]))
            elif node.op_type == "Identity" and node.input[0] in self.constants:  # how torch shares equal weights
                self.constants[node.output[0]] = self.constants[node.input[0]]
        self.types = {name: value.elem_type for name, value in values.items() if value.elem_type}
        self.types |= {weight.name: weight.data_type for weight in graph.initializer}
        self.ranks = {name: len(value.shape.dim) for name, value in values.items() if value.HasField("shape")}
        self.ports = {value.name for value in (*graph.input, *graph.output)}

    def problems(self, node: onnx.NodeProto) -> Iterator[str]:
        if node.op_type not in operators.OPERATORS or node.domain not in _STANDARD_DOMAINS:
            yield "it is known to take no such operator"
            return
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            yield from self._quantization_problems(node)
        yield from self._tensor_problems(node)
        yield from self._option_problems(node)

    def _tensor_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        tensors = (*node.input, *node.output)
        types = {name: self.types[name] for name in tensors if name in self.types}
        is_float_cast = node.op_type == "Cast" and not operators.FLOATS.isdisjoint(types.values())
        for name, kind in types.items():
            if kind not in operators.ALL_TYPES:
                yield f"it has no type {TensorProto.DataType.Name(kind)}"
            if kind == TensorProto.UINT8 and not (is_float_cast and name in self.ports):
                yield "UINT8 may only be an input or output, cast at once to or from float"
        first = types.get(_input(node, 0))
        if first and first not in operators.OPERATORS[node.op_type]:
            yield f"this operator takes no {TensorProto.DataType.Name(first)}"
        if any(self.ranks.get(name, 0) > MAX_RANK for name in tensors):
            yield f"a tensor has at most {MAX_RANK} axes"
        if node.op_type == "GridSample" and self.ranks.get(node.input[0], 4) != 4:
            yield "it samples 4-D tensors only"

    def _option_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        kind, attributes = node.op_type, _attributes(node)
        for name, choices in operators.ATTRIBUTE_CHOICES.get(kind, {}).items():
            if name in attributes and attributes[name] not in choices:
                yield f"{name} must be {' or '.join(map(str, choices))}, not {attributes[name]}"
        if kind in operators.POOLS and any(step != 1 for step in attributes.get("dilations", ())):
            yield "it pools without dilation"
        if kind in operators.ONE_OUTPUT_ONLY and any(node.output[1:]):
            yield "it gives only this operator's first output"
        axes = _input(node, operators.AXES_INPUT[kind]) if kind in operators.AXES_INPUT else ""
        if axes and axes not in self.constants:
            yield "the axes must be constant"
        if kind == "TopK" and np.max(self.constants.get(_input(node, 1), 0)) >= MAX_TOP_K:
            yield f"K must be under {MAX_TOP_K}"

    def _quantization_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        zero_point = self.constants.get(_input(node, 2))
        if self.types.get(node.input[0]) == TensorProto.INT32:
            yield "a bias must stay float"
        if zero_point is None or zero_point.dtype != np.int8 or zero_point.any():
            yield "quantization must be signed INT8 with zero point 0"
        is_per_channel = np.size(self.constants.get(node.input[1], 1)) > 1
        if is_per_channel and (node.input[0] not in self.constants or _attributes(node).get("axis", 1) != 0):
            yield "only weights may have a scale per channel, and only per output channel"


def _input(node: onnx.NodeProto, index: int) -> str:
    """Empty for an input that is left out."""
    return node.input[index] if index < len(node.input) else ""


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: _value(attribute) for attribute in node.attribute}


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
