"""Times a pipeline, stage by stage and end to end."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import psutil

from duolens.api import Pipeline
from duolens.calibration.verification.cost import Cost, count_cost
from duolens.calibration.verification.trials import GRAPH_PATHS
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.plan import bands
from duolens.runtime.plan.plan import Copy, Plan, Shape, Step
from duolens.runtime.rig.rig import Rig
from duolens.runtime.workers import Workers
from duolens.weights import ModelLike, find_weights

_STAGES = {"warp": "rectify", "paint": "upsample", "swap": "encode", "nv12": "encode", "grade": "shrink"}
_STAGES |= dict.fromkeys(bands.STAGES, "fusion")


def time_calls(work: Callable[[], object], seconds: float) -> dict[str, float]:
    work()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return {"median_ms": float(np.median(times)), "p99_ms": float(np.percentile(times, 99))}


def bench(rig: Rig, mono: Any, color: Any, model: ModelLike, seconds: float, **options: Any) -> dict[str, Any]:
    start, weights = time.perf_counter(), find_weights(model)
    with Pipeline(rig, weights, gate=False, **options) as pipeline:
        pipeline.process(mono, color)
        first_frame = time.perf_counter() - start
        whole = time_calls(partial(pipeline.process, mono, color), seconds)
        memory = psutil.Process().memory_info().rss
        refused = time_calls(partial(pipeline.examine, mono, color, ["fallback"]), seconds)
        count = max(4, round(1000 * seconds / whole["median_ms"]))
        streamed = time_calls(lambda: sum(1 for _ in pipeline.stream([mono] * count, [color] * count)), 0)
        stages = _time_stages(pipeline, mono, color, weights.bundle(), seconds / 3)
    totals = {name: sum(row[name] for row in stages[:-1]) for name in ("multiply_adds_G", "moved_MB")}
    return {
        "backend": f"{pipeline.backend.name} ({pipeline.backend.device})",
        "threads": pipeline.threads,
        "stages": [*stages, {"stage": "fused frame", **whole, **totals}, {"stage": "fallback frame", **refused}],
        "stream_frames_per_second": 1000 * count / streamed["median_ms"],
        "first_frame_seconds": first_frame,
        "resident_MiB": memory / 2**20,
        "buffers_MiB": sum(buffer.bytes for buffer in pipeline.plan.buffers.values()) / 2**20,
    }


def _time_stages(pipeline: Pipeline, mono: Any, color: Any, bundle: Bundle, seconds: float) -> list[dict[str, Any]]:
    """Each stage becomes a program of its own, in a slot that a whole frame has filled. The fallback comes last."""
    plan, rig = pipeline.plan, pipeline.rig
    stages: dict[str, list[Step]] = defaultdict(list)
    for program, owner in (("match", "demosaic" if pipeline.spec.demosaic_first else "shrink"), ("fused", "upsample")):
        for step in plan.programs[program]:
            if isinstance(step, Copy):
                stages["fusion" if step.source in plan.banded else owner].append(step)
            else:
                stages[_STAGES.get(step.graph, step.graph.partition("_")[0])].append(step)
    stages["restore (fallback only)"] = plan.programs["fallback"]
    unpackers = [Unpacker(rig, camera, Workers(1)) for camera in (rig.mono, rig.color)]
    inputs = {"mono": unpackers[0](mono), "color": unpackers[1](color)}
    inputs |= {name: np.empty(*plan.buffers[name]) for name in ("verdict", "image")}

    @cache
    def cost(graph: str, shapes: tuple[Shape, ...]) -> Cost:
        feed = zip(bundle.manifest.signatures[graph], shapes)
        return count_cost(
            bundle.graphs[graph], {n: np.ones(s, np.uint8 if n == "frame" else np.float32) for n, s in feed}
        )

    rows = []
    with closing(pipeline.backend.open(replace(plan, programs={**plan.programs, **stages}), pipeline.threads)) as slot:
        slot.run("match", inputs, {})
        for name, steps in stages.items():
            work = [_work(plan, step, cost) for step in steps]
            timing = time_calls(partial(slot.run, name, {}, {}), seconds)
            adds, moved = np.sum(work, 0).tolist()
            rows.append({"stage": name, **timing, "multiply_adds_G": adds / 1e9, "moved_MB": moved / 1e6})
    return rows


def _work(plan: Plan, step: Step, cost: Callable[[str, tuple[Shape, ...]], Cost]) -> tuple[int, int]:
    """Multiply-adds and bytes. A pass without weights is one fused kernel on a CPU and in TensorRT alike."""
    if isinstance(step, Copy):
        return 0, 2 * step.size[0] * step.size[1] * np.dtype(plan.buffers[step.source].dtype).itemsize
    if step.graph not in GRAPH_PATHS:
        return 0, sum(plan.buffers[name].bytes for name in step.inputs + step.outputs)
    counted = cost(step.graph, plan.shapes(step))
    return counted.multiply_adds, counted.bytes_moved
