"""What TensorRT 10.3 cannot build, or builds wrongly. Newer parsers accept more, so they are no check."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import TensorProto, numpy_helper

from duolens.runtime.errors import ModelError

MAX_OPSET = 19
MAX_TOP_K = 3840
_UNSUPPORTED_OPS = {
    *("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Col2Im", "Compress", "ConvInteger", "DFT"),
    *("Det", "DynamicQuantizeLinear", "MatMulInteger", "MaxUnpool", "QLinearConv", "QLinearMatMul", "Unique"),
}
_UNSUPPORTED_TYPES = (TensorProto.UINT16, TensorProto.INT16, TensorProto.UINT32, TensorProto.UINT64)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def check_graph(model: onnx.ModelProto, name: str) -> None:
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset > MAX_OPSET:
        raise ModelError(f"the graph {name!r} has opset {opset}. Past {MAX_OPSET}, TensorRT 10 samples grids wrongly.")
    facts = _Facts(onnx.shape_inference.infer_shapes(model).graph)
    for node in model.graph.node:
        for problem in facts.problems(node):
            raise ModelError(f"TensorRT 10.3 cannot run node {node.name!r} ({node.op_type}) of {name!r}: {problem}.")


class _Facts:
    def __init__(self, graph: onnx.GraphProto) -> None:
        values = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
        self.constants = {weight.name: weight for weight in graph.initializer}
        self.constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        self.types = {name: value.elem_type for name, value in values.items()}
        self.types |= {name: tensor.data_type for name, tensor in self.constants.items()}
        self.ranks = {name: len(value.shape.dim) for name, value in values.items() if value.HasField("shape")}
        self.ports = {value.name for value in (*graph.input, *graph.output)}
        self.dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}

    def problems(self, node: onnx.NodeProto) -> Iterator[str]:
        kind, tensors = node.op_type, [name for name in (*node.input, *node.output) if name]
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if kind in _UNSUPPORTED_OPS or node.domain not in ("", "ai.onnx"):
            yield "it has no such operator"
        if kind in ("QuantizeLinear", "DequantizeLinear"):
            yield from self._quantization_problems(node)
        for tensor in tensors:
            if self.types.get(tensor) in _UNSUPPORTED_TYPES:
                yield f"it has no type {TensorProto.DataType.Name(self.types[tensor])}"
            if self.types.get(tensor) == TensorProto.UINT8:
                to_float = kind == "Cast" and any(self.types.get(other) in _FLOATS for other in tensors)
                if not (to_float and tensor in self.ports):
                    yield "UINT8 may only be an input or output, cast at once to or from float"
        if kind == "GridSample" and self.ranks.get(node.input[0], 4) != 4:
            yield "it samples 4-D tensors only"
        if kind == "Resize" and attributes.get("antialias"):
            yield "it resizes without antialiasing"
        count = self.constants.get(node.input[1]) if kind == "TopK" else None
        if count and numpy_helper.to_array(count).max() >= MAX_TOP_K:
            yield f"K must be under {MAX_TOP_K}"

    def _quantization_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        zero = self.constants.get(node.input[2]) if len(node.input) > 2 else None
        if self.types.get(node.input[0]) == TensorProto.INT32:
            yield "a bias must stay float"
        if zero is None or zero.data_type != TensorProto.INT8 or numpy_helper.to_array(zero).any():
            yield "quantization must be signed INT8 with zero point 0"
        scale = self.constants.get(node.input[1])
        if scale and numpy_helper.to_array(scale).size > 1:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            if node.input[0] not in self.constants or axis != 0:
                yield "only weights may have a scale per channel, and only per output channel"
