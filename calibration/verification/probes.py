"""Measures what another version of one graph does to the picture, by replaying only the steps from there on."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

import numpy as np
import onnx

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.verification.examples import Feed, feed_of
from duolens.calibration.verification.trials import paths_of, run_trial
from duolens.runtime.backends import ort
from duolens.runtime.backends.kernels import stand_ins
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.backends.watching import watching
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.graph_spec import GraphSpec, TensorSpec
from duolens.runtime.model.spec import ColorView
from duolens.runtime.pipeline import thread_count
from duolens.runtime.plan.plan import Copy, Plan, Run, Step
from duolens.runtime.workers import Workers

PATCH = 160  # a graph that may be tiled is local, so a patch of this many pixels a side stands for its frame
PATCH_UNIT = 16  # a patch's edges lie on multiples of this, in its coarsest input, to keep mosaics and cells whole
STRADDLE = 1  # an input whose cells straddle the others' has this many more along a side
PROBES, PROBES_PER_LIGHT = 3, 2
WORST_ERROR = 255**2
USUAL_ERROR = 20  # of a picture with no truth: 35 dB
ErrorMeter = Callable[[onnx.ModelProto], float]  # the mean squared error that a version causes, in 8-bit steps


def patch_of(graph: GraphSpec, feed: Feed, draws: random.Random) -> Feed:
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
    truth: np.ndarray | None = None  # of a picture whose errors are weighed against its own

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
    draws, truth = random.Random(0), capture.color_truth if path in ColorView.paths else None

    def see(plan: Plan, step: Step, arrays: Mapping[str, np.ndarray]) -> None:
        graph = bundle.spec.named(step.graph) if isinstance(step, Run) else None
        is_full_size_network = (
            graph is not None and graph.learned and graph.halo is not None and len(graph.outputs) == 1
        )
        if graph and isinstance(step, Run) and graph.name in wanted and graph.name not in probes:
            probe = probes[graph.name] = _Probe(plan, step.outputs[0], truth=truth)
            if is_full_size_network:
                patch = patch_of(graph, feed_of(graph, step, arrays), draws)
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


def error_meters(reference: Bundle, graphs: Collection[str], captures: Iterable[Capture]) -> dict[str, ErrorMeter]:
    """One for each of these graphs that has a path and that the captures reach."""
    meters: dict[str, ErrorMeter] = {}
    varied, replayer = _varied(capture for capture in captures if not capture.earlier), _Replayer(reference)
    for path in reference.spec.paths:
        probes: dict[str, list[_Probe]] = {name: [] for name in graphs if reference.spec.named(name).path == path}
        suited = [capture for capture in varied if path in paths_of(reference.spec, capture)]
        count = max(PROBES, PROBES_PER_LIGHT * len({capture.light for capture in suited}))
        for capture in suited:
            if wanted := [name for name, found in probes.items() if len(found) < count]:
                for name, probe in _record_probes(reference, capture, path, wanted).items():
                    probes[name].append(probe)
        for name in filter(probes.get, probes):
            expected = replayer.pictures(probes[name], name, onnx.load_from_string(reference.graphs[name]))
            weights = [_weight(picture, probe.truth) for picture, probe in zip(expected, probes[name])]
            meters[name] = partial(_squared_error, partial(replayer.pictures, probes[name], name), expected, weights)
    return meters


def _weight(picture: np.ndarray, truth: np.ndarray | None) -> float:
    """An error that is lost in the noise of a night would spoil a picture by day."""
    return 1 / (USUAL_ERROR if truth is None else max(1, float(np.square(picture - truth).mean())))


def _squared_error(
    pictures: Callable[[onnx.ModelProto], list[np.ndarray]],
    expected: list[np.ndarray],
    weights: list[float],
    version: onnx.ModelProto,
) -> float:
    errors = [np.square(found - exact).mean() for found, exact in zip(pictures(version), expected)]
    error = np.average(errors, weights=weights)
    return float(np.nan_to_num(error, nan=WORST_ERROR, posinf=WORST_ERROR))
