"""Records what the graphs see of some captures, and measures what each layer's precision costs."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import onnx
from tqdm import tqdm

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import decibels
from duolens.calibration.verification.examples import Feed, feed_of
from duolens.calibration.verification.layers import LAYER_PREFIX, layer_names, transplant
from duolens.calibration.verification.observed import Observed
from duolens.calibration.verification.trials import paths_of, run_trial
from duolens.runtime.backends import Weights, ort
from duolens.runtime.backends.kernels import stand_ins
from duolens.runtime.backends.onnx_runtime import OnnxRuntime, open_session
from duolens.runtime.backends.watching import watching
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.graph_spec import GraphSpec, TensorSpec
from duolens.runtime.pipeline import thread_count
from duolens.runtime.plan.plan import Copy, Plan, Run, Step
from duolens.runtime.workers import Workers

PATCH = 160  # a graph that may be tiled is local, so a patch of this many pixels a side stands for its frame
PATCH_UNIT = 16  # a patch's edges lie on multiples of this, in its coarsest input, to keep mosaics and cells whole
STRADDLE = 1  # an input whose cells straddle the others' has this many more along a side
PROBES = 3
WORST_ERROR = 255**2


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
            seen[tuple(plan.paths), step].append(_patch(graph, feed_of(graph, step, arrays), draws))

    def watched(weights: Weights) -> Observed:  # a stream runs its slots in threads of its own
        return Observed(OnnxRuntime(weights, cuda=False), lambda *ports: watching(see))

    for capture in captures:
        run_trial(bundle, capture, backend=watched)
        for (_, run), options in seen.items():
            feeds[run.graph].append(options[-1] if capture.earlier else draws.choice(options))
        seen.clear()
    return dict(feeds)


def _patch(graph: GraphSpec, feed: Feed, draws: random.Random) -> Feed:
    """The same random part of every image in `feed`, if the graph may be tiled and their sizes are in whole ratios."""
    axes = {name: found for name, tensor in graph.inputs.items() if (found := _image_axes(tensor))}
    if graph.halo is None or not axes:
        return feed
    windows = {name: [slice(None)] * array.ndim for name, array in feed.items()}
    for side in (0, 1):
        lengths = {name: feed[name].shape[axes[name][side]] for name in axes}
        cells = min(lengths.values())
        if any(length % cells > STRADDLE for length in lengths.values()):
            return feed
        kept = min(cells, PATCH_UNIT * max(1, PATCH * cells // max(lengths.values()) // PATCH_UNIT))
        start = draws.randrange(0, cells - kept + 1, PATCH_UNIT)
        for name, length in lengths.items():
            ratio, extra = divmod(length, cells)
            windows[name][axes[name][side]] = slice(start * ratio, (start + kept) * ratio + extra)
    return {name: array[tuple(windows[name])].copy() for name, array in feed.items()}


def _image_axes(tensor: TensorSpec) -> list[int]:
    """Rows and columns are the last two sizes that the plan chooses."""
    chosen = [axis for axis, size in enumerate(tensor.shape) if isinstance(size, str)]
    return chosen[-2:] if len(chosen) >= 2 else []


@dataclass
class _Probe:
    """The steps from a run of one graph to the buffer that shows its errors, with all that they start from."""

    plan: Plan
    result: str
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    is_complete: bool = False

    def add(self, step: Step, arrays: Mapping[str, np.ndarray]) -> None:
        self.steps.append(step)
        touched = (step.source, step.target) if isinstance(step, Copy) else step.inputs + step.outputs
        self.arrays |= {name: arrays[name].copy() for name in touched if name not in self.arrays}
        if "image" in touched:
            self.result = "image"


def _record_probes(bundle: Bundle, capture: Capture, path: str, wanted: Collection[str]) -> dict[str, _Probe]:
    """A probe runs on to the picture. It stops short at a full-size network, which would cost too much to repeat.

    It cannot where that network has several outputs, since only the picture weighs their errors.
    """
    probes: dict[str, _Probe] = {}
    draws = random.Random(0)

    def see(plan: Plan, step: Step, arrays: Mapping[str, np.ndarray]) -> None:
        graph = bundle.spec.named(step.graph) if isinstance(step, Run) else None
        is_full_size_network = (
            graph is not None and graph.learned and graph.halo is not None and len(graph.outputs) == 1
        )
        if graph and isinstance(step, Run) and graph.name in wanted and graph.name not in probes:
            probe = probes[graph.name] = _Probe(plan, step.outputs[0])
            if is_full_size_network:
                patch = _patch(graph, feed_of(graph, step, arrays), draws)
                probe.arrays, probe.steps = dict(zip(step.inputs, patch.values())), [step]
        for probe in probes.values():
            probe.is_complete |= is_full_size_network
            if not probe.is_complete:
                if graph and isinstance(step, Run) and graph.path == path:
                    probe.result = step.outputs[0]
                probe.add(step, arrays)

    with watching(see):
        run_trial(bundle, capture, [path], "cpu")
    return probes


class _Replayer:
    """Takes a probe's steps with the reference's graphs, and with another version of one of them."""

    def __init__(self, reference: Bundle) -> None:
        self._reference, self._kernels, self._workers = reference, stand_ins(reference.graphs), Workers(1)
        self._sessions: dict[str, ort.InferenceSession] = {}

    def pictures(self, probes: list[_Probe], graph: str, version: onnx.ModelProto) -> list[np.ndarray]:
        """In 8-bit steps."""
        self._sessions[graph] = open_session(version.SerializeToString(), {}, thread_count(None))
        results = [self._replay(probe) for probe in probes]
        del self._sessions[graph]
        return [result.astype(np.float32) if result.dtype == np.uint8 else 255 * result for result in results]

    def _replay(self, probe: _Probe) -> np.ndarray:
        arrays = {name: array.copy() for name, array in probe.arrays.items()}
        for step in probe.steps:
            if isinstance(step, Copy):
                source, target = probe.plan.windows(step, arrays)
                target[:] = source
            elif step.graph in self._kernels:
                self._kernels[step.graph](self._workers, *(arrays[name] for name in step.inputs + step.outputs))
            else:
                feed = feed_of(self._reference.spec.named(step.graph), step, arrays)
                arrays.update(zip(step.outputs, self._session(step.graph).run(None, feed)))
        return arrays[probe.result]

    def _session(self, graph: str) -> ort.InferenceSession:
        if graph not in self._sessions:
            self._sessions[graph] = open_session(self._reference.graphs[graph], {}, thread_count(None))
        return self._sessions[graph]


def _varied(captures: Iterable[Capture]) -> list[Capture]:
    """Shuffled, since neighbours in a folder tend to be alike, and with the lights in turn."""
    by_light = defaultdict(list)
    for capture in captures:
        by_light[capture.light].append(capture)
    for group in by_light.values():
        random.Random(0).shuffle(group)
    return [capture for turn in zip_longest(*by_light.values()) for capture in turn if capture]


def rank_layers(reference: Bundle, deployed: Mapping[str, bytes], captures: Iterable[Capture]) -> list[LayerCost]:
    """The layers of the `deployed` graphs that the captures reach, the most harmful first.

    A graph with no path is left out: a gate's errors show as changed decisions instead.
    """
    changed = [
        graph
        for graph in reference.spec.graphs
        if graph.path and graph.name in deployed and deployed[graph.name] != reference.graphs[graph.name]
    ]
    shuffled = _varied(capture for capture in captures if not capture.earlier)
    costs, replayer = [], _Replayer(reference)
    for path in reference.spec.paths:
        probes: dict[str, list[_Probe]] = {graph.name: [] for graph in changed if graph.path == path}
        for capture in (capture for capture in shuffled if path in paths_of(reference.spec, capture)):
            if wanted := [name for name, found in probes.items() if len(found) < PROBES]:
                for name, probe in _record_probes(reference, capture, path, wanted).items():
                    probes[name].append(probe)
        for name in filter(probes.get, probes):
            exact, rounded = (onnx.load_from_string(graphs[name]) for graphs in (reference.graphs, deployed))
            expected = replayer.pictures(probes[name], name, exact)
            for layer in tqdm(layer_names(exact), f"ranking the layers of {name}", leave=False, disable=None):
                found = replayer.pictures(probes[name], name, transplant(exact, rounded, [layer]))
                error = np.mean([np.square(a - b).mean() for a, b in zip(found, expected)])
                costs.append(LayerCost(name, layer, float(np.nan_to_num(error, nan=WORST_ERROR, posinf=WORST_ERROR))))
    return sorted(costs, key=lambda cost: -cost.squared_error)
