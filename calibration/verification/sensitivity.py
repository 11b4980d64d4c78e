"""Records what the graphs see of some captures, and measures what each layer's precision costs."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from tqdm import tqdm

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import decibels
from duolens.calibration.verification.examples import Feed, feed_of
from duolens.calibration.verification.layers import LAYER_PREFIX, layer_names, transplant
from duolens.calibration.verification.observed import Observed
from duolens.calibration.verification.probes import ErrorMeter, error_meters, patch_of
from duolens.calibration.verification.trials import run_trial
from duolens.runtime.backends import Weights
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.runtime.backends.watching import watching
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.plan.plan import Plan, Run, Step


@dataclass(frozen=True)
class LayerCost:
    graph: str
    layer: str
    squared_error: float  # of the picture, in 8-bit steps, when this layer alone is as deployed

    @property
    def psnr(self) -> float:
        return decibels(self.squared_error)

    def __str__(self) -> str:
        return f"{self.graph}/{self.layer.removeprefix(LAYER_PREFIX)}"


def record_inputs(bundle: Bundle, captures: Iterable[Capture]) -> dict[str, list[Feed]]:
    """For each graph that has a path, one feed from each place where a capture's plans run it; of tiles, any one.

    Of a video it takes the end, which has the most of the past.
    """
    feeds: dict[str, list[Feed]] = defaultdict(list)
    seen: dict[tuple[tuple[str, ...], Run], list[Feed]] = defaultdict(list)
    draws = random.Random(0)

    def see(plan: Plan, step: Step, arrays: Mapping[str, np.ndarray]) -> None:
        if isinstance(step, Run) and (graph := bundle.spec.named(step.graph)).path:
            seen[tuple(plan.paths), step].append(patch_of(graph, feed_of(graph, step, arrays), draws))

    def watched(weights: Weights) -> Observed:  # a stream runs its slots in threads of its own
        return Observed(OnnxRuntime(weights, cuda=False), lambda *run: watching(see))

    for capture in captures:
        run_trial(bundle, capture, backend=watched)
        for (_, run), options in seen.items():
            feeds[run.graph].append(options[-1] if capture.earlier else draws.choice(options))
        seen.clear()
    return dict(feeds)


def rank_layers(reference: Bundle, deployed: Mapping[str, bytes], captures: Iterable[Capture]) -> list[LayerCost]:
    """The layers of the `deployed` graphs that the captures reach, the most harmful first.

    A graph with no path is left out: a gate's errors show as changed decisions instead.
    """
    changed = [name for name, graph in reference.graphs.items() if deployed.get(name, graph) != graph]
    costs = []
    for name, meter in error_meters(reference, changed, captures).items():
        exact, rounded = (onnx.load_from_string(graphs[name]) for graphs in (reference.graphs, deployed))
        costs += layer_costs(name, exact, rounded, meter)
    return sorted(costs, key=lambda cost: -cost.squared_error)


def layer_costs(graph: str, exact: onnx.ModelProto, rounded: onnx.ModelProto, meter: ErrorMeter) -> list[LayerCost]:
    layers = tqdm(layer_names(exact), f"ranking the layers of {graph}", leave=False, disable=None)
    return [LayerCost(graph, layer, meter(transplant(exact, rounded, [layer]))) for layer in layers]
