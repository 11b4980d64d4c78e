"""Adds TensorRT engines for one rig to a bundle. Needs no torch."""

from __future__ import annotations

from dataclasses import replace

from tqdm import tqdm

from duolens.runtime.backends.cuda import the_gpu
from duolens.runtime.backends.engines import EngineBuilder, import_tensorrt
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.plan.plan import GPU_TARGET
from duolens.runtime.plan.planner import plan_pipeline
from duolens.runtime.rig.rig import Rig


def add_engines(
    bundle: Bundle,
    rig: Rig,
    builder: EngineBuilder | None = None,
    output_format: str = "RGB24",
    view: str | None = None,
) -> Bundle:
    """`bundle` with every engine that a pipeline for `rig` and `view` needs. By default for this machine's GPU."""
    if builder is None:
        trt, gpu = import_tensorrt(), the_gpu()
        with gpu.current():
            return add_engines(bundle, rig, EngineBuilder(trt, gpu.name), output_format, view)
    plan = plan_pipeline(rig, bundle.spec, GPU_TARGET, output_format, view)
    needed = dict.fromkeys((run.graph, plan.shapes(run)) for run in plan.runs())
    engines = {
        builder.key(bundle.graphs[graph], shapes): builder.engine(bundle, graph, shapes)
        for graph, shapes in tqdm(needed, "engines", leave=False, disable=None)
    }
    return replace(bundle, engines=bundle.engines | engines)
