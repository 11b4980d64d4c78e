"""FP16 in the graph's types: learned convolutions and what joins them. The image path stays FP32."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from duolens.calibration.verification.examples import CHECK_SIZE, check_outputs, record_examples, run_graph
from duolens.calibration.verification.layers import is_layer, layers_on_squares, prune
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.runtime.model.bundle import Bundle

TOLERANCE = 2e-2
MOST_SUM = float(np.finfo(np.float16).max) / 2  # leaves room for a bias, and for what is added next


def halve_bundle(bundle: Bundle) -> Bundle:
    """Only graphs that can be checked are changed: those that a plan runs."""
    graphs = dict(bundle.graphs)
    for name, feeds in record_examples(bundle.spec, partial(OnnxRuntime, bundle, cuda=False), CHECK_SIZE).items():
        model = onnx.load_from_string(graphs[name])
        if any(map(is_layer, model.graph.node)):
            graphs[name] = to_half(model).SerializeToString()
            check_outputs(name, run_graph(graphs[name], feeds), run_graph(bundle.graphs[name], feeds), TOLERANCE)
    return Bundle(replace(bundle.manifest, precision="fp16"), graphs)


def _bounded_input(layer: onnx.NodeProto, weight: TensorProto, graph: onnx.GraphProto) -> onnx.NodeProto:
    """A node that holds the layer's input under the value at which one of its sums could overflow.

    A square needs it: around a lamp in a clean, dark frame, it passes anything that FP16 can hold.
    """
    largest_gain = max(1, np.abs(numpy_helper.to_array(weight)).sum((1, 2, 3)).max())
    source, bound, bounded = layer.input[0], f"{layer.name}/bound", f"{layer.name}/bounded"
    graph.initializer.append(numpy_helper.from_array(np.array(MOST_SUM / largest_gain, np.float32), bound))
    layer.input[0] = bounded
    return helper.make_node("Min", [source, bound], [bounded], bounded)


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    weights = {initializer.name: initializer for initializer in graph.initializer}
    halves: dict[str, str] = {}
    native: set[str] = set()  # tensors that are computed in FP16
    nodes: list[onnx.NodeProto] = []

    def as_half(name: str) -> str:
        if name not in halves:
            halves[name] = f"{name}/fp16"
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, halves[name]))
            else:
                nodes.append(helper.make_node("Cast", [name], [halves[name]], halves[name], to=TensorProto.FLOAT16))
        return halves[name]

    on_squares = layers_on_squares(model)
    for node in graph.node:
        if node.name in on_squares:
            nodes.append(_bounded_input(node, weights[node.input[1]], graph))
        data_inputs = 1 if node.op_type == "Resize" else len(node.input)
        joins = node.op_type in ("Relu", "Add", "Resize") and native.issuperset(node.input[:data_inputs])
        if not (is_layer(node) or joins):
            nodes.append(node)
            continue
        output = node.output[0]
        node.input[:data_inputs] = [as_half(name) for name in node.input[:data_inputs]]
        node.output[0] = halves[output] = f"{output}/fp16"
        native.add(output)
        nodes += [node, helper.make_node("Cast", [halves[output]], [output], f"{output}/fp32", to=TensorProto.FLOAT)]
    return prune(model, nodes)
