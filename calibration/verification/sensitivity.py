"""Records what the graphs see of some captures, and measures what each layer's precision costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from tqdm import tqdm

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import decibels
from duolens.calibration.verification.layers import LAYER_PREFIX, layer_names, transplant
from duolens.calibration.verification.trials import GRAPH_PATHS, run_trial
from duolens.runtime.backends.onnx_runtime import observer, open_session
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.pipeline import thread_count
from duolens.runtime.plan.bands import STAGES

Feed = dict[str, np.ndarray]
PATCH = 160  # full-size graphs are local, so patches of their tiles stand for them
PROBES = 3


@dataclass(frozen=True)
class LayerCost:
    graph: str
    layer: str
    squared_error: float  # of the graph's output, in 8-bit steps, when this layer alone is as deployed

    @property
    def psnr(self) -> float:
        return decibels(self.squared_error)

    def __str__(self) -> str:
        return f"{self.graph}/{self.layer.removeprefix(LAYER_PREFIX)}"


def record_inputs(bundle: Bundle, captures: Iterable[Capture]) -> dict[str, list[Feed]]:
    """One set of inputs per capture for each graph with weights, on every path."""
    feeds: dict[str, list[Feed]] = defaultdict(list)
    random = np.random.default_rng(0)
    for capture in captures:
        seen: dict[str, list[Feed]] = defaultdict(list)

        def see(graph: str, arrays: list[np.ndarray], seen: dict[str, list[Feed]] = seen) -> None:
            if graph in GRAPH_PATHS:
                feed = _patch(dict(zip(bundle.manifest.signatures[graph], arrays)), random)
                seen[graph].append({name: array.copy() for name, array in feed.items()})

        token = observer.set(see)
        try:
            run_trial(bundle, capture, backend="cpu")
        finally:
            observer.reset(token)
        for graph, options in seen.items():
            feeds[graph].append(options[-1 if graph == "demosaic" else random.integers(len(options))])
    return dict(feeds)


def _patch(feed: Feed, random: np.random.Generator) -> Feed:
    if "frame" not in feed:
        return feed
    unit = len(feed["cell"]) if "cell" in feed else 4
    cells = [min(side, PATCH) // unit for side in feed["frame"].shape[:2]]
    starts = [random.integers(side // unit - count + 1) for side, count in zip(feed["frame"].shape, cells)]
    coarse, fine = ([slice(start * k, (start + count) * k) for start, count in zip(starts, cells)] for k in (1, unit))
    patch = {**feed, "frame": feed["frame"][tuple(fine)]}
    return patch | ({"coefficients": feed["coefficients"][..., coarse[0], coarse[1]]} if "cell" in feed else {})


def rank_layers(reference: Bundle, deployed: Mapping[str, bytes], feeds: Mapping[str, list[Feed]]) -> list[LayerCost]:
    """The layers of the `deployed` graphs, the most harmful first. The gate's show as changed decisions instead."""
    costs = []
    changed = {name for name, data in deployed.items() if data != reference.graphs.get(name)} - {"gate"}
    for graph in (name for name in feeds if name in changed):
        exact, rounded = (onnx.load_from_string(graphs[graph]) for graphs in (reference.graphs, deployed))
        pictures = _viewer(reference, graph, feeds)
        expected = pictures(exact)
        for layer in tqdm(layer_names(exact), f"ranking the layers of {graph}", leave=False, disable=None):
            found = pictures(transplant(exact, rounded, [layer]))
            error = np.mean([np.square(a - b).mean() for a, b in zip(found, expected)])
            costs.append(LayerCost(graph, layer, float(np.nan_to_num(error, nan=255**2, posinf=255**2))))
    return sorted(costs, key=lambda cost: -cost.squared_error)


def _viewer(
    reference: Bundle, graph: str, feeds: Mapping[str, list[Feed]]
) -> Callable[[onnx.ModelProto], list[np.ndarray]]:
    """What a version of `graph` makes of a few feeds, as pixel values. An early stage of fusion runs the later ones."""
    names, threads = [*STAGES][[*STAGES].index(graph) :] if graph in STAGES else [graph], thread_count(None)
    later = [open_session(reference.graphs[name], {}, threads) for name in names[1:]]
    probes = [*zip(*(feeds[name] for name in names))][:: -(-len(feeds[graph]) // PROBES)]

    def pictures(model: onnx.ModelProto) -> list[np.ndarray]:
        sessions, found = [open_session(model.SerializeToString(), {}, threads), *later], []
        for probe in probes:
            passed: Feed = {}
            for name, session, feed in zip(names, sessions, probe):
                outputs = session.run(None, {key: passed.get(key, value) for key, value in feed.items()})
                passed.update(zip(STAGES.get(name, ()), outputs))
            found.append(_pixels(outputs[0], feed))
        return found

    return pictures


def _pixels(output: np.ndarray, feed: Feed) -> np.ndarray:
    """A graph gives a frame, or chroma, or the offsets and slopes for `paint`."""
    if output.dtype == np.uint8:
        return output.astype(np.float32)
    if output.shape[1] == 2:
        return 255 * output
    mono = feed["mono"][0, 0][feed["rows"].astype(int)][:, None] if "rows" in feed else feed["mono"]
    return 255 * (output[:, :3] + output[:, 3:6] * mono)
