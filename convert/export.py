"""From a torch model to a bundle of ONNX graphs, each checked against torch."""

from __future__ import annotations

import copy
import hashlib
import io
import warnings
from collections import Counter
from collections.abc import Collection
from functools import cached_property, partial

import onnx
import torch
from torch import Tensor

from duolens.calibration.verification.examples import (
    CHECK_SIZE,
    TRACE_SIZE,
    Feed,
    Size,
    check_outputs,
    record_examples,
    run_graph,
)
from duolens.calibration.verification.layers import LAYER_PREFIX
from duolens.networks.graph import Graph
from duolens.networks.layers import Conv
from duolens.networks.model import Model
from duolens.runtime.backends.pytorch import Torch
from duolens.runtime.errors import ModelError
from duolens.runtime.model.bundle import Bundle, Manifest
from duolens.runtime.model.graph_rules import check_graph

OPSET = 17
TOLERANCE = 2e-3
_ONNX_TYPES = {"uint8": onnx.TensorProto.UINT8, "float32": onnx.TensorProto.FLOAT}


def weights_digest(model: Model) -> str:
    digest = hashlib.sha256()
    for _, value in sorted(model.state_dict().items()):
        digest.update(value.cpu().numpy().tobytes())
    return digest.hexdigest()


def export(model: Model, source: str) -> Bundle:
    return Bundle(Manifest("fp32", source, weights_digest(model), model.spec), export_graphs(model))


def export_graphs(model: Model, only: Collection[str] | None = None) -> dict[str, bytes]:
    """Each graph of `model` as ONNX, or `only` those of these names."""
    reference = copy.deepcopy(model).cpu().eval()
    graphs = [graph for graph in reference.graphs() if only is None or graph.spec.name in only]
    exported = {}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        to_trace, to_check = (example_feeds(reference, size) for size in (TRACE_SIZE, CHECK_SIZE))
        for graph in graphs:
            name = graph.spec.name
            largest = max(to_trace[name], key=lambda feed: sum(array.size for array in feed.values()))
            proto = _trace(graph, _tensors(largest))
            check_graph(proto, name)
            exported[name] = proto.SerializeToString()
            expected = [output.numpy() for feed in to_check[name] for output in graph(*_tensors(feed))]
            check_outputs(name, run_graph(exported[name], to_check[name]), expected, TOLERANCE)
    return exported


def example_feeds(model: Model, size: Size) -> dict[str, list[Feed]]:
    """Inputs for every graph: its own example if it brings one, or what the model's plans give it."""
    weights = TorchModel(model)
    feeds = record_examples(weights.spec, partial(Torch, weights, cuda=False), size)
    for graph in model.graphs():
        name = graph.spec.name
        if graph.example:
            feeds[name] = [dict(zip(graph.spec.inputs, graph.example(size.height, size.width), strict=True))]
        elif name not in feeds:
            raise ModelError(
                f"no plan runs the graph {name!r} on the sample rigs. Check its role, or give it an example."
            )
    return feeds


def _tensors(feed: Feed) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, feed.values()))


def _trace(graph: Graph, inputs: tuple[Tensor, ...]) -> onnx.ModelProto:
    spec, file = graph.spec, io.BytesIO()
    torch.onnx.export(
        graph.eval(),
        inputs,
        file,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=list(spec.inputs),
        output_names=list(spec.onnx_outputs),
        dynamic_axes={
            name: {axis: size for axis, size in enumerate(tensor.shape) if isinstance(size, str)}
            for name, tensor in spec.inputs.items()
        },
    )
    proto = onnx.load_from_string(file.getvalue())
    _restore_unused_inputs(proto, graph)
    for output in proto.graph.output:  # the tracer records some of the example's sizes here
        for axis, dimension in enumerate(output.type.tensor_type.shape.dim):
            dimension.dim_param = f"{output.name}_{axis}"
    _name_layers(proto, graph, inputs)
    return proto


def _restore_unused_inputs(proto: onnx.ModelProto, graph: Graph) -> None:
    """A graph takes every input that it declares, whether it needs them or not."""
    present = {value.name for value in proto.graph.input}
    for index, (name, tensor) in enumerate(graph.spec.inputs.items()):
        if name not in present:
            value = onnx.helper.make_tensor_value_info(name, _ONNX_TYPES[tensor.dtype], tensor.shape)
            proto.graph.input.insert(index, value)


def _name_layers(proto: onnx.ModelProto, graph: Graph, inputs: tuple[Tensor, ...]) -> None:
    """Names each learned convolution after its module, which marks it as one that may leave FP32."""
    names = {layer: name.removeprefix("network.") for name, layer in graph.named_modules()}
    called: list[torch.nn.Module] = []
    hooks = [
        layer.register_forward_hook(lambda layer, *_: called.append(layer))
        for layer in names
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None
    ]
    graph(*inputs)
    for hook in hooks:
        hook.remove()
    nodes = [node for node in proto.graph.node if node.op_type == "Conv" and len(node.input) == 3]
    if len(nodes) != len(called):
        raise ModelError(
            f"the graph {graph.spec.name!r} has {len(nodes)} convolutions with a bias, but calls {len(called)} such "
            "modules. Each must be a module, and count towards an output."
        )
    calls: Counter[torch.nn.Module] = Counter()
    for node, layer in zip(nodes, called):
        if isinstance(layer, Conv):
            calls[layer] += 1  # ONNX Runtime refuses two nodes of one name
            node.name = LAYER_PREFIX + names[layer] + (f"#{calls[layer]}" if calls[layer] > 1 else "")


class TorchModel:
    """A model in memory, in whichever form a backend asks for."""

    is_checkpoint = True

    def __init__(self, model: Model, name: str | None = None) -> None:
        self.model, self.name, self.spec = model, name or type(model).__name__, model.spec

    def modules(self) -> dict[str, Graph]:
        """Of a copy, because a backend moves them to its device."""
        return {graph.spec.name: graph for graph in copy.deepcopy(self.model).graphs()}

    def bundle(self) -> Bundle:
        return self._bundle

    @cached_property
    def _bundle(self) -> Bundle:
        return export(self.model, self.name)
