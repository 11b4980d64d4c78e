"""Verification of a bundle on a folder of captures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from duolens.calibration.evaluation.captures import Capture, Scene, find_scenes, load_captures, spread_over
from duolens.calibration.evaluation.lighting import from_day_to_night
from duolens.calibration.verification.examples import CHECK_SIZE, check_outputs, record_examples, run_graph
from duolens.calibration.verification.verification import Limits, Verification, compare
from duolens.runtime.backends import Weights, open_backend
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.runtime.errors import BackendError, ModelError, require
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.pipeline import BackendChoice

RANKED_FRAMES = 4
# The most mean error of a graph on its own. Far more than rounding gives, and far less than a wrong graph.
LEARNED_TOLERANCE = 5e-2
WEIGHTLESS_TOLERANCE = 2e-3


def verify_bundle(
    deployed: Weights,
    reference: Bundle,
    captures: str | Path,
    limits: Limits,
    fields: Mapping[str, Any],
    backend: str = "auto",
    *,
    view: str | None = None,
    rank_layers: bool = True,
) -> Verification:
    bundle = deployed.bundle()
    if reference.manifest.precision != "fp32":
        raise ModelError(f"the model to compare against is {reference.manifest.precision}; it must be FP32.")
    if not bundle.spec.is_like(reference.spec):
        raise ModelError(f"{bundle.manifest.source} and {reference.manifest.source} are different architectures.")
    spec = reference.spec
    paths = spec.paths if view is None else spec.views[spec.view_name(view)].paths
    with closing(open_backend(backend, deployed)) as chosen:
        manifest = bundle.manifest
        report = Verification(manifest.source, manifest.precision, chosen.name, limits, paths)
        runner: BackendChoice = chosen.name
        if isinstance(chosen, OnnxRuntime):  # a kernel would hide its graph, which is what TensorRT will run
            runner = partial(OnnxRuntime, cuda=not chosen.on_cpu, kernels=False)
    scenes = find_scenes(captures)
    if rank_layers:
        require("onnx", "ranking layers", "Install onnx, or pass --no-layers.")
    report.broken_graphs = list(_broken_graphs(bundle, reference))

    def shots(chosen: list[Scene]) -> Iterable[Capture]:
        loaded = tqdm(load_captures(chosen, fields, reference), "verifying", len(chosen), leave=False, disable=None)
        return from_day_to_night(loaded, reference) if "color" in paths else loaded

    try:
        compare(deployed, reference, shots(scenes), report, runner)
    except (ModelError, BackendError):
        if report.broken_graphs:  # it cannot run, and the report names the graph
            return report
        raise
    if rank_layers:
        from duolens.calibration.verification import sensitivity

        graphs = {graph.name: bundle.graphs[graph.name] for graph in bundle.spec.graphs if graph.path in paths}
        costs = sensitivity.rank_layers(reference, graphs, shots(spread_over(scenes, RANKED_FRAMES)))
        report.layers = [(str(cost), cost.psnr) for cost in costs]
    return report


def _broken_graphs(bundle: Bundle, reference: Bundle) -> Iterator[str]:
    """Tries each changed graph on its own. Captures reach only some: another rig or output format runs the rest."""
    shared = [graph for graph in reference.spec.graphs if graph.name in bundle.graphs]
    changed = [graph for graph in shared if bundle.graphs[graph.name] != reference.graphs[graph.name]]
    if not changed:
        return
    examples = record_examples(reference.spec, partial(OnnxRuntime, reference, cuda=False), CHECK_SIZE)
    for graph in changed:
        name, feeds = graph.name, examples.get(graph.name, [])
        try:
            found = run_graph(bundle.graphs[name], feeds)
        except ModelError as error:
            yield f"the graph {name!r} does not run: {error}"
            continue
        # Between the stages of a network, planes may differ widely with no effect on the picture.
        if not graph.learned or all(output.dtype == "uint8" for output in graph.outputs.values()):
            tolerance = LEARNED_TOLERANCE if graph.learned else WEIGHTLESS_TOLERANCE
            try:
                check_outputs(name, found, run_graph(reference.graphs[name], feeds), tolerance)
            except ModelError as error:
                yield str(error).removesuffix(".")
