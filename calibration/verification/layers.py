"""The learned convolutions of an ONNX graph: finding, counting and swapping them."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable

import onnx
from onnx import helper

LAYER_PREFIX = "layer:"
EQUALIZED = "/equalized"  # ends the name of a layer's input whose channels are scaled for rounding
_PRECISION_OPS = ("QuantizeLinear", "DequantizeLinear", "Cast")


def is_layer(node: onnx.NodeProto) -> bool:
    return node.op_type == "Conv" and node.name.startswith(LAYER_PREFIX)


def layer_names(model: onnx.ModelProto) -> list[str]:
    return [node.name for node in model.graph.node if is_layer(node)]


def layers_on_squares(model: onnx.ModelProto) -> list[str]:
    """The layers that read an energy, whose few largest values dwarf the ones that matter."""
    squares: set[str] = set()
    for node in model.graph.node:
        is_square = node.op_type == "Mul" and node.input[0] == node.input[1]
        if is_square or (node.op_type == "Cast" and node.input[0] in squares):
            squares.add(node.output[0])
    return [node.name for node in model.graph.node if is_layer(node) and node.input[0] in squares]


def prune(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> onnx.ModelProto:
    """A copy of `model` with these nodes, less whatever no output needs."""
    needed, kept = {output.name for output in model.graph.output}, []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    weights = {weight.name: weight for weight in model.graph.initializer if weight.name in needed}
    ports = model.graph.input, model.graph.output
    graph = helper.make_graph(kept[::-1], model.graph.name, *ports, list(weights.values()))
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def transplant(reference: onnx.ModelProto, deployed: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """The float graph `reference`, with the named layers as `deployed` has them: weights, rounding and all."""
    model = copy.deepcopy(reference)
    producers = {output: node for node in deployed.graph.node for output in node.output}
    weights = {weight.name: weight for weight in deployed.graph.initializer}
    deployed_layers = {node.name: node for node in deployed.graph.node if node.name in names}
    nodes: list[onnx.NodeProto] = []

    def borrow(tensor: str, owner: str, source: str) -> str:
        """Copies the casts, scalings and Q/DQ nodes that lead to `tensor`, reading from `source` in the float graph."""
        renamed = f"{owner}/{tensor}"
        if tensor in weights:
            model.graph.initializer.append(weights[tensor])
            model.graph.initializer[-1].name = renamed
        elif tensor in producers and (producers[tensor].op_type in _PRECISION_OPS or tensor.endswith(EQUALIZED)):
            node = copy.deepcopy(producers[tensor])
            node.input[:] = [borrow(name, f"{renamed}/{index}", source) for index, name in enumerate(node.input)]
            node.output[0] = node.name = renamed
            nodes.append(node)
        else:
            return source
        return renamed

    for node in model.graph.node:
        if node.name not in deployed_layers:
            nodes.append(node)
            continue
        layer, output = deployed_layers[node.name], node.output[0]
        node.input[:] = [borrow(*pair) for pair in zip(layer.input, [node.name] * 3, node.input)]
        is_half = layer.input[1] in weights and weights[layer.input[1]].data_type == onnx.TensorProto.FLOAT16
        if is_half:
            nodes.append(helper.make_node("Cast", node.input[:1], [f"{output}/in"], to=onnx.TensorProto.FLOAT16))
            node.input[0], node.output[0] = f"{output}/in", f"{output}/out"
        nodes.append(node)
        if is_half:
            nodes.append(helper.make_node("Cast", node.output, [output], to=onnx.TensorProto.FLOAT))
    return prune(model, nodes)


def int8_layers(model: onnx.ModelProto) -> set[str]:
    dequantized = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    return {node.name for node in model.graph.node if is_layer(node) and dequantized.issuperset(node.input[:2])}
