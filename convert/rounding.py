"""Ways to lose less in eight bits. They follow from what each layer reads of the calibration's frames.

Channels are equalized as in SmoothQuant (Xiao et al. 2023), and weights are rounded as in GPTQ (Frantar et al. 2023).
"""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from duolens.calibration.verification.examples import Feed
from duolens.calibration.verification.layers import EQUALIZED, is_layer, prune
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.pipeline import thread_count

LEAST_PEAK = 1 / 16  # of the largest; a channel that was quiet in calibration may be loud on other frames
STRENGTH = 0.75  # 1 would even out the inputs wholly, and leave all unevenness to the weights
DAMPING = 1e-3  # of the channels' mean power, added to each
LARGEST_CODE = 127
TINY = 1e-12


class Channels(NamedTuple):
    """Of one tensor, over all feeds."""

    peaks: np.ndarray
    products: np.ndarray  # (C, C): the sums of each two channels' products


def center_inputs(model: onnx.ModelProto, feeds: list[Feed]) -> onnx.ModelProto:
    """The same function, with each image that layers read moved to the middle of its range.

    Light is positive, so it would leave half of the signed codes unused. The layers' biases undo the move.
    """
    model = copy.deepcopy(model)
    weights, readers, moves = _weights(model), _readers(model), []
    for source in (name for name in feeds[0] if name in readers and all(map(_bias_can_undo_a_move, readers[name]))):
        lowest, highest = (end([end(feed[source], (0, 2, 3)) for feed in feeds], 0) for end in (np.min, np.max))
        middle, target = (lowest + highest) / 2, f"{source}/centered{EQUALIZED}"
        _store(model, f"{target}/middle", middle[None, :, None, None])
        moves.append(helper.make_node("Sub", [source, f"{target}/middle"], [target], target))
        for layer in readers[source]:
            weight, bias = (weights[name] for name in layer.input[1:])
            layer.input[0], layer.input[2] = target, f"{layer.name}/centered bias"
            _store(model, layer.input[2], bias + (weight * _by_weight(middle, weight)).sum((1, 2, 3)))
    return prune(model, [*moves, *model.graph.node])


def _bias_can_undo_a_move(layer: onnx.NodeProto) -> bool:
    """Padding would not move with the image."""
    return len(layer.input) == 3 and not any(any(fact.ints) for fact in layer.attribute if fact.name == "pads")


def measure_channels(model: onnx.ModelProto, feeds: list[Feed]) -> dict[str, Channels]:
    """For each tensor that a layer reads."""
    probe, tensors = copy.deepcopy(model), list(_readers(model))
    del probe.graph.output[:]
    for name in tensors:
        sizes, peaks, products = (f"{name}/{what}" for what in ("sizes", "peaks", "products"))
        probe.graph.node.extend(
            [
                helper.make_node("Abs", [name], [sizes]),
                helper.make_node("ReduceMax", [sizes], [peaks], axes=[0, 2, 3], keepdims=0),
                helper.make_node("Einsum", [name, name], [products], equation="nahw,nbhw->ab"),
            ]
        )
        probe.graph.output.extend(helper.make_tensor_value_info(o, TensorProto.FLOAT, None) for o in (peaks, products))
    session = open_session(probe.SerializeToString(), {}, thread_count(None))
    found = list(zip(*(session.run(None, feed) for feed in feeds)))
    return {
        name: Channels(np.max(peaks, 0), np.array(products, np.float64).sum(0))
        for name, peaks, products in zip(tensors, found[::2], found[1::2])
    }


def equalize(model: onnx.ModelProto, channels: dict[str, Channels]) -> tuple[onnx.ModelProto, dict[str, Channels]]:
    """The same function, with each layer's input scaled so that its channels share one range well; and those inputs."""
    model = copy.deepcopy(model)
    weights, readers, nodes, scaled = _weights(model), _readers(model), [], {}
    for node in model.graph.node:
        if is_layer(node) and (source := node.input[0]) in readers:
            layers, (peaks, products), target = readers[source], channels[source], source + EQUALIZED
            says = np.max([_says(weights[layer.input[1]], len(peaks)) for layer in layers], 0)
            factors = (_floored(says) ** (1 - STRENGTH) / _floored(peaks) ** STRENGTH).astype(np.float32)
            _store(model, f"{target}/factors", factors[None, :, None, None])
            nodes.append(helper.make_node("Mul", [source, f"{target}/factors"], [target], target))
            for layer in layers:
                weight = weights[layer.input[1]]
                layer.input[:2] = target, f"{layer.name}/equalized weight"
                _store(model, layer.input[1], weight / _by_weight(factors, weight))
            scaled[target] = Channels(peaks * factors, products * np.outer(factors, factors))
        nodes.append(node)
    return prune(model, nodes), scaled


def round_weights_again(rounded: onnx.ModelProto, exact: onnx.ModelProto, channels: dict[str, Channels]) -> None:
    """Lets each weight of `rounded` make up for the errors of those before it, as far as their inputs are alike.

    Rounded one by one, a filter that should give nothing for a flat colour would let the colour through.
    """
    weights, stored = _weights(exact), {weight.name: weight for weight in rounded.graph.initializer}
    producers = {node.output[0]: node for node in rounded.graph.node}
    dequantizers = {node.name: producers[node.input[1]] for node in rounded.graph.node if is_layer(node)}
    for layer in filter(is_layer, exact.graph.node):
        weight, products = weights[layer.input[1]], channels[layer.input[0]].products
        codes, steps = (stored.get(name) for name in dequantizers[layer.name].input[:2])
        if codes and steps and weight.shape[1] == len(products):  # stored already rounded, and not in groups
            in_steps = weight / numpy_helper.to_array(steps).reshape(-1, 1, 1, 1)
            codes.CopyFrom(numpy_helper.from_array(_round_with_feedback(in_steps, products), codes.name))


def _round_with_feedback(weight: np.ndarray, products: np.ndarray) -> np.ndarray:
    damped = products + (DAMPING * products.diagonal().mean() + TINY) * np.eye(len(products))
    shares = np.linalg.cholesky(np.linalg.inv(damped))
    wanted, codes = weight.astype(np.float64), np.empty(weight.shape, np.int8)
    for channel in range(len(products)):
        codes[:, channel] = np.rint(wanted[:, channel]).clip(-LARGEST_CODE, LARGEST_CODE)
        error = (wanted[:, channel] - codes[:, channel]) / shares[channel, channel]
        wanted -= error[:, None] * shares[:, channel, None, None]
    return codes


def _readers(model: onnx.ModelProto) -> dict[str, list[onnx.NodeProto]]:
    readers = defaultdict(list)
    for layer in filter(is_layer, model.graph.node):
        readers[layer.input[0]].append(layer)
    return dict(readers)


def _weights(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    tensors = {weight.name: weight for weight in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant":
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in tensors:  # how the exporter writes equal weights
            tensors[node.output[0]] = tensors[node.input[0]]
    layers = filter(is_layer, model.graph.node)
    return {name: numpy_helper.to_array(tensors[name]) for layer in layers for name in layer.input[1:]}


def _store(model: onnx.ModelProto, name: str, values: np.ndarray) -> None:
    model.graph.initializer.append(numpy_helper.from_array(values, name))


def _says(weight: np.ndarray, inputs: int) -> np.ndarray:
    """Each input channel's largest weight, as a share of its filter's largest."""
    sizes = np.abs(weight).max((2, 3))
    shares = sizes / (sizes.max(1, keepdims=True) + TINY)
    return shares.reshape(inputs // weight.shape[1], -1, weight.shape[1]).max(1).ravel()


def _by_weight(factors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The factor of the input channel that each weight reads."""
    groups = factors.reshape(-1, weight.shape[1])
    return groups.repeat(len(weight) // len(groups), 0)[..., None, None]


def _floored(values: np.ndarray) -> np.ndarray:
    return (values / (values.max() + TINY)).clip(LEAST_PEAK)
