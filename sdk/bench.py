"""Times a pipeline, stage by stage and end to end."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import psutil

from duolens.api import Pipeline
from duolens.calibration.verification.cost import Cost, count_cost
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.spec import Spec
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.plan.plan import Copy, Plan, Run, Shape, Step
from duolens.runtime.rig.rig import Rig
from duolens.runtime.workers import Workers
from duolens.weights import ModelLike, find_weights

ONLY = " only)"  # ends the name of a stage that the usual picture does without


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
        usual_path, *other_paths = pipeline.plan.paths
        others = {path: time_calls(partial(pipeline.examine, mono, color, [path]), seconds) for path in other_paths}
        count = max(4, round(1000 * seconds / whole["median_ms"]))
        streamed = time_calls(lambda: sum(1 for _ in pipeline.stream([mono] * count, [color] * count)), 0)
        stages = _time_stages(pipeline, mono, color, weights.bundle(), seconds / 3)
    usual_stages = [row for row in stages if not row["stage"].endswith(ONLY)]
    totals = {name: sum(row[name] for row in usual_stages) for name in ("multiply_adds_G", "moved_MB")}
    frames = [{"stage": f"{path} frame", **timing} for path, timing in {usual_path: whole | totals, **others}.items()]
    return {
        "backend": f"{pipeline.backend.name} ({pipeline.backend.device})",
        "threads": pipeline.threads,
        "stages": stages + frames,
        "stream_frames_per_second": 1000 * count / streamed["median_ms"],
        "first_frame_seconds": first_frame,
        "resident_MiB": memory / 2**20,
        "buffers_MiB": sum(buffer.bytes for buffer in pipeline.plan.buffers.values()) / 2**20,
    }


def _time_stages(pipeline: Pipeline, mono: Any, color: Any, bundle: Bundle, seconds: float) -> list[dict[str, Any]]:
    """Each stage becomes a program of its own, in a slot that a whole frame has filled."""
    plan, rig = pipeline.plan, pipeline.rig
    stages = _stages(plan, bundle.spec)
    unpackers = [Unpacker(rig, camera, Workers(1)) for camera in (rig.mono, rig.color)]
    inputs = {name: np.zeros(*plan.buffers[name]) for name in plan.ports}
    inputs |= {"mono": unpackers[0](mono), "color": unpackers[1](color)}

    @cache
    def cost(name: str, shapes: tuple[Shape, ...]) -> Cost:
        tensors = zip(bundle.spec.named(name).inputs.items(), shapes)
        return count_cost(bundle.graphs[name], {key: np.ones(shape, tensor.dtype) for (key, tensor), shape in tensors})

    rows = []
    programs = {f"stage {name}": steps for name, steps in stages.items()}
    with closing(pipeline.backend.open(replace(plan, programs=plan.programs | programs), pipeline.threads)) as slot:
        for program in next(iter(plan.paths.values())):
            slot.run(program, inputs, {})
        for name, steps in stages.items():
            timing = time_calls(partial(slot.run, f"stage {name}", {}, {}), seconds)
            adds, moved = np.sum([_work(plan, bundle.spec, step, cost) for step in steps], 0).tolist()
            rows.append({"stage": name, **timing, "multiply_adds_G": adds / 1e9, "moved_MB": moved / 1e6})
    return rows


def _stages(plan: Plan, spec: Spec) -> dict[str, list[Step]]:
    """The steps of the usual picture by stage, and then those that only another picture needs."""
    stages: dict[str, list[Step]] = defaultdict(list)
    (_, usual_programs), *other_paths = plan.paths.items()
    for program in usual_programs:
        for step, stage in _with_stages(plan.programs[program], spec):
            stages[stage].append(step)
    for path, programs in other_paths:
        steps = [step for program in programs if program not in usual_programs for step in plan.programs[program]]
        graphs = [spec.named(step.graph) for step in steps if isinstance(step, Run)]
        if names := dict.fromkeys(graph.stage for graph in graphs if graph.learned):
            stages[f"{', '.join(names)} ({path}{ONLY}"] = steps
    return stages


def _with_stages(steps: list[Step], spec: Spec) -> Iterator[tuple[Step, str]]:
    """A copy counts with the run that made its source, or else with the next run."""
    makers: dict[str, str] = {}
    waiting: list[Step] = []
    for step in steps:
        if isinstance(step, Run):
            stage = spec.named(step.graph).stage
            makers |= dict.fromkeys(step.outputs, stage)
            yield from ((taken, stage) for taken in (*waiting, step))
            waiting.clear()
        elif step.source in makers:
            yield step, makers[step.source]
        else:
            waiting.append(step)
    yield from ((step, "copy") for step in waiting)


def _work(plan: Plan, spec: Spec, step: Step, cost: Callable[[str, tuple[Shape, ...]], Cost]) -> tuple[int, int]:
    """Multiply-adds and bytes. A pass without weights is one fused kernel on a CPU and in TensorRT alike."""
    if isinstance(step, Copy):
        return 0, 2 * step.size[0] * step.size[1] * np.dtype(plan.buffers[step.source].dtype).itemsize
    if not spec.named(step.graph).learned:
        return 0, sum(plan.buffers[name].bytes for name in step.inputs + step.outputs)
    counted = cost(step.graph, plan.shapes(step))
    return counted.multiply_adds, counted.bytes_moved
