"""Explicit INT8, with the sensitive layers found by measurement and left in float."""

from __future__ import annotations

import copy
import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
from tqdm import tqdm

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.lighting import PLAIN
from duolens.calibration.verification.cost import count_cost
from duolens.calibration.verification.examples import Feed
from duolens.calibration.verification.layers import LAYER_PREFIX, layer_names, layers_on_squares, transplant
from duolens.calibration.verification.probes import error_meters
from duolens.calibration.verification.sensitivity import LayerCost, layer_costs, record_inputs
from duolens.calibration.verification.trials import paths_of, run_trial, truth_of
from duolens.calibration.verification.verification import Limits, check_losses, loss_of
from duolens.convert.rounding import center_inputs, equalize, measure_channels, round_weights_again
from duolens.runtime.backends import ort
from duolens.runtime.errors import DuolensError
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.graph_rules import check_graph
from duolens.runtime.model.graph_spec import GraphSpec
from duolens.runtime.model.spec import ColorView, Spec
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.workers import Workers

quantization = ort.load("quantization")
MARGIN = 0.7  # of the limits, because other frames lose a little more than the calibration's own
FURTHER_TRIES = 8
LEAST_CONTRAST = 2  # 8-bit steps of standard deviation, in a thumbnail that noise does not reach
THUMBNAIL = (64, 64)


class Reader(quantization.CalibrationDataReader):  # type: ignore[name-defined]
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds: Iterator[Feed] = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def quantize_graph(model: onnx.ModelProto, feeds: list[Feed], *, equalizes: bool) -> onnx.ModelProto:
    """Every learned convolution in INT8, as TensorRT wants it: signed, symmetric, with float biases.

    Ranges are the largest values seen. Tighter ones are better on average, but clip on vivid scenes.
    """
    if equalizes:
        model = center_inputs(model, feeds)
        model, channels = equalize(model, measure_channels(model, feeds))
    else:
        channels = measure_channels(model, feeds)
    options = {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "OpTypesToExcludeOutputQuantization": ["Conv"],
    }
    logging.disable(logging.WARNING)  # it advises a preprocessing that would rename the layers
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "int8.onnx"
            quantization.quantize_static(
                copy.deepcopy(model),
                path,
                Reader(feeds),
                per_channel=True,
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=layer_names(model),
                extra_options=options,
            )
            rounded = onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
    round_weights_again(rounded, model, channels)
    return rounded


def graphs_with_layers(bundle: Bundle, names: Iterable[str]) -> dict[str, onnx.ModelProto]:
    models = {name: onnx.load_from_string(bundle.graphs[name]) for name in names}
    return {name: model for name, model in models.items() if layer_names(model)}


def quantize_graphs(
    spec: Spec, models: dict[str, onnx.ModelProto], feeds: dict[str, list[Feed]]
) -> dict[str, onnx.ModelProto]:
    """Only the colour view is equalized. The mono view's layers read colours, which that would clip on vivid scenes."""
    return {
        name: quantize_graph(model, feeds[name], equalizes=spec.named(name).path in ColorView.paths)
        for name, model in models.items()
    }


def quantize(reference: Bundle, captures: list[Capture], limits: Limits) -> Bundle:
    if max(_contrast(capture) for capture in captures if not capture.condition) < LEAST_CONTRAST:
        raise DuolensError("the captures are blank, so they cannot calibrate INT8. Use pictures of real scenes.")
    feeds = record_inputs(reference, tqdm(captures, "calibrating", leave=False, disable=None))
    spec, exact = reference.spec, graphs_with_layers(reference, feeds)
    rounded = quantize_graphs(spec, exact, feeds)
    meters = error_meters(reference, exact, captures)
    work = {graph: count_cost(reference.graphs[graph], feeds[graph][0]).convolutions for graph in exact}
    costs = [cost for graph in meters for cost in layer_costs(graph, exact[graph], rounded[graph], meters[graph])]
    # The layers that do the most harm for the least work go back to float first.
    costs.sort(key=lambda cost: -cost.squared_error / work[cost.graph][cost.layer] * sum(work[cost.graph].values()))

    def with_float(layers: Collection[LayerCost]) -> Bundle:
        graphs = dict(reference.graphs)
        for graph in exact:
            names = [cost.layer for cost in costs if cost.graph == graph and cost not in layers]
            graphs[graph] = transplant(exact[graph], rounded[graph], names).SerializeToString()
        return Bundle(reference.manifest, graphs)

    never_int8 = {graph: _never_int8(model, spec.named(graph)) for graph, model in exact.items()}
    in_float = [cost for cost in costs if cost.layer in never_int8[cost.graph]]
    for path in reversed(spec.paths):  # the demosaicker first, because a model may use it on other paths too
        candidates = [cost for cost in costs if spec.named(cost.graph).path == path and cost not in in_float]
        fits = _fit_check(reference, captures, path, Limits(limits.mean_loss * MARGIN, limits.worst_loss * MARGIN))
        in_float.extend(_fewest(candidates, lambda layers: with_float(in_float + layers), fits))
    bundle = with_float(in_float)
    for graph in exact:
        check_graph(onnx.load_from_string(bundle.graphs[graph]), graph)
    shares = {
        graph: sum(work[graph][cost.layer] for cost in costs if cost.graph == graph and cost not in in_float)
        / sum(work[graph].values())
        for graph in exact
    }
    manifest = replace(bundle.manifest, precision="int8", float_layers=tuple(map(str, in_float)), int8_shares=shares)
    return replace(bundle, manifest=manifest)


def _never_int8(model: onnx.ModelProto, graph: GraphSpec) -> set[str]:
    """No range of eight bits serves both the energy of noise and that of edges, and the loss shows on plain scenes."""
    declared = (
        layer for layer in layer_names(model) if layer.removeprefix(LAYER_PREFIX).startswith(graph.always_float)
    )
    return {*declared, *layers_on_squares(model)}


def _contrast(capture: Capture) -> float:
    mono = Unpacker(capture.rig, capture.rig.mono, Workers(1))(capture.mono)
    return float(cv2.resize(mono, THUMBNAIL, interpolation=cv2.INTER_AREA).std())


def _fit_check(reference: Bundle, captures: list[Capture], path: str, limits: Limits) -> Callable[[Bundle], bool]:
    """Each light must fit on its own, since a rig may spend its life in one."""
    captures = [capture for capture in captures if path in paths_of(reference.spec, capture)]
    captures.sort(key=lambda capture: capture.light != PLAIN)  # the likeliest to fail, and so to end a try early

    def images(bundle: Bundle) -> Iterator[np.ndarray]:
        for capture in tqdm(captures, f"measuring the {path} path", leave=False, disable=None):
            yield run_trial(bundle, capture, [path], "cpu").images[path]

    expected = list(images(reference))

    def fits(bundle: Bundle) -> bool:
        losses = defaultdict(list)
        for capture, found, exact in zip(captures, images(bundle), expected):
            loss = loss_of(path, found, exact, truth_of(capture, path))
            if loss > limits.worst_loss:
                return False
            if capture.light != PLAIN:
                losses[capture.condition].append(loss)
        return not any(check_losses(path, in_one_light, limits) for in_one_light in losses.values())

    return fits


def _fewest(
    candidates: list[LayerCost], build: Callable[[list[LayerCost]], Bundle], fits: Callable[[Bundle], bool]
) -> list[LayerCost]:
    """About the shortest start of `candidates` that fits, by bisection. All of them in float lose nothing."""
    if fits(build([])):
        return []
    too_few, enough = 0, len(candidates)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fits(build(candidates[:middle])) else (middle, enough)
    in_float = candidates[:enough]
    # The last of them broke the limits. If it is large, it may have left room for some before it.
    for layer in in_float[-2::-1][:FURTHER_TRIES]:
        if fits(build(fewer := [other for other in in_float if other != layer])):
            in_float = fewer
    return in_float
