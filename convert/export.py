"""From a torch model to a bundle of ONNX graphs, each checked against torch."""

from __future__ import annotations

import copy
import hashlib
import io
import warnings

import onnx
import torch

from duolens.calibration.verification.layers import LAYER_PREFIX
from duolens.convert.checks import TRACE_SIZES, check_outputs, example_inputs, examples, run_graph
from duolens.networks.graphs import Graph, graphs
from duolens.networks.layers import Conv
from duolens.networks.model import Model
from duolens.runtime.model.bundle import OUTPUT_NAMES, Bundle, Manifest
from duolens.runtime.model.graph_rules import check_graph

OPSET = 17
TOLERANCE = 2e-3


def weights_digest(model: Model) -> str:
    digest = hashlib.sha256()
    for _, value in sorted(model.state_dict().items()):
        digest.update(value.cpu().numpy().tobytes())
    return digest.hexdigest()


def export(model: Model, source: str) -> Bundle:
    reference = graphs(copy.deepcopy(model).cpu().eval())
    exported = {}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, graph in reference.items():
            proto = _trace(graph)
            check_graph(proto, name)
            exported[name] = proto.SerializeToString()
        signatures = {name: graph.inputs for name, graph in reference.items()}
        bundle = Bundle(Manifest("fp32", source, weights_digest(model), model.spec, signatures), exported)
        for name, inputs in examples(bundle):
            expected = [output.numpy() for output in reference[name](*map(torch.from_numpy, inputs.values()))]
            check_outputs(name, run_graph(exported[name], inputs), expected, TOLERANCE)
    return bundle


def _trace(graph: Graph) -> onnx.ModelProto:
    inputs, file = _example(graph), io.BytesIO()
    torch.onnx.export(
        graph.eval(),
        inputs,
        file,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=list(graph.inputs),
        output_names=list(OUTPUT_NAMES[: len(graph(*inputs))]),
        dynamic_axes={
            name: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
            for name, shape in graph.inputs.items()
        },
    )
    proto = onnx.load_from_string(file.getvalue())
    _restore_unused_inputs(proto, graph)
    for output in proto.graph.output:  # the tracer records some of the example's sizes here
        for axis, dimension in enumerate(output.type.tensor_type.shape.dim):
            dimension.dim_param = f"{output.name}_{axis}"
    _name_layers(proto, graph)
    return proto


def _restore_unused_inputs(proto: onnx.ModelProto, graph: Graph) -> None:
    """Every model's graph of one name takes the same inputs, whether it needs them or not."""
    present = {value.name for value in proto.graph.input}
    for index, (name, shape) in enumerate(graph.inputs.items()):
        if name not in present:
            proto.graph.input.insert(index, onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))


def _name_layers(proto: onnx.ModelProto, graph: Graph) -> None:
    """Names each learned convolution after its module, which marks it as one that may leave FP32."""
    called: list[str | None] = []
    hooks = [
        layer.register_forward_hook(
            lambda layer, *_, name=name: called.append(name if isinstance(layer, Conv) else None)
        )
        for name, layer in graph.named_modules()
        if isinstance(layer, torch.nn.Conv2d)
    ]
    graph(*_example(graph))
    for hook in hooks:
        hook.remove()
    nodes = [node for node in proto.graph.node if node.op_type == "Conv" and len(node.input) == 3]
    assert len(nodes) == len(called), "each convolution with a bias comes from one module"
    for node, name in zip(nodes, called):
        if name:
            node.name = LAYER_PREFIX + name.removeprefix("network.")


def _example(graph: Graph) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, example_inputs(graph.inputs, TRACE_SIZES).values()))
