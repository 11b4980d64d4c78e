"""Times a pipeline, stage by stage and end to end."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import psutil

from duolens.calibration.verification.cost import Cost, count_cost
from duolens.calibration.verification.observed import Observed, Ports
from duolens.runtime.backends import open_backend
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.spec import Spec
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.plan.plan import Copy, Plan, Run, Shape, Step
from duolens.runtime.rig.rig import Rig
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


class _Call(NamedTuple):
    program: str
    inputs: Ports
    outputs: Ports


class _Runs:
    """Observes a backend's slots."""

    def __init__(self) -> None:
        self._noted: list[_Call] | None = None

    def __call__(self, program: str, inputs: Ports, outputs: Ports) -> AbstractContextManager[None]:
        if self._noted is not None:
            self._noted.append(_Call(program, inputs, outputs))
        return nullcontext()

    def of(self, work: Callable[[], object]) -> list[_Call]:
        """The runs that `work` makes."""
        self._noted = []
        work()
        noted, self._noted = self._noted, None
        return noted


def _traffic(plan: Plan, calls: list[_Call], frames: int = 1) -> dict[str, float]:
    """What passes between the host and the backend per frame. On TensorRT, a launch is one CUDA graph."""
    programs, *sides = zip(*calls)
    uploads, downloads = ([_bytes(ports) for ports in side if ports] for side in sides)
    launches = sum(bool(plan.programs[program]) for program in programs)
    totals = {"uploads": len(uploads), "uploaded_MB": sum(uploads) / 1e6, "launches": launches}
    totals |= {"downloads": len(downloads), "downloaded_MB": sum(downloads) / 1e6}
    return {name: total / frames for name, total in totals.items()}


def _bytes(ports: Ports) -> int:
    return sum(array.nbytes for array in ports.values())


def bench(
    rig: Rig, mono: Any, color: Any, model: ModelLike, seconds: float, backend: str = "auto", **options: Any
) -> dict[str, Any]:
    start, weights, runs = time.perf_counter(), find_weights(model), _Runs()

    def observed(_: object) -> Observed:
        return Observed(open_backend(backend, weights), runs)

    with Pipeline(rig, weights, observed, gate=False, **options) as pipeline:
        process = partial(pipeline.process, mono, color)
        single_runs = runs.of(process)
        first_frame = time.perf_counter() - start
        whole = time_calls(process, seconds)
        memory = psutil.Process().memory_info().rss
        usual_path, *other_paths = weights.spec.views[pipeline.view].paths
        others = {path: time_calls(partial(pipeline.examine, mono, color, [path]), seconds) for path in other_paths}
        count = max(4, round(1000 * seconds / whole["median_ms"]))

        def stream() -> int:
            return sum(1 for _ in pipeline.stream([mono] * count, [color] * count))

        streamed = time_calls(stream, 0)
        plan = pipeline.plan
        traffic = {"process": _traffic(plan, runs.of(process)), "stream": _traffic(plan, runs.of(stream), count)}
        stages = _time_stages(pipeline, single_runs[0].inputs, weights.bundle(), seconds / 3)
    usual_stages = [row for row in stages if not row["stage"].endswith(ONLY)]
    totals = {name: sum(row[name] for row in usual_stages) for name in ("multiply_adds_G", "moved_MB")}
    frames = [{"stage": f"{path} frame", **timing} for path, timing in {usual_path: whole | totals, **others}.items()]
    return {
        "backend": f"{pipeline.backend.name} ({pipeline.backend.device})",
        "view": pipeline.view,
        "threads": pipeline.threads,
        "stages": stages + frames,
        "traffic": [{"call": call, **counts} for call, counts in traffic.items()],
        "stream_frames_per_second": 1000 * count / streamed["median_ms"],
        "first_frame_seconds": first_frame,
        "resident_MiB": memory / 2**20,
        "buffers_MiB": sum(buffer.bytes for buffer in pipeline.plan.buffers.values()) / 2**20,
    }


def _time_stages(pipeline: Pipeline, inputs: Ports, bundle: Bundle, seconds: float) -> list[dict[str, Any]]:
    """Each stage becomes a program of its own, in a slot that whole frames have filled."""
    plan = pipeline.plan
    stages = _stages(plan, bundle.spec)

    @cache
    def cost(name: str, shapes: tuple[Shape, ...]) -> Cost:
        tensors = zip(bundle.spec.named(name).inputs.items(), shapes)
        return count_cost(bundle.graphs[name], {key: np.ones(shape, tensor.dtype) for (key, tensor), shape in tensors})

    rows = []
    programs = {f"stage {name}": steps for name, steps in stages.items()}
    with closing(pipeline.backend.open(replace(plan, programs=plan.programs | programs), pipeline.threads)) as slot:
        for program in chain.from_iterable(plan.paths.values()):
            slot.run(program, inputs, {})
            slot.follow(slot)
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
    usual_work = {_job(plan, step) for steps in stages.values() for step in steps}
    for path, programs in other_paths:
        steps = [step for program in programs for step in plan.programs[program] if _job(plan, step) not in usual_work]
        graphs = [spec.named(step.graph) for step in steps if isinstance(step, Run)]
        if names := dict.fromkeys(graph.stage for graph in graphs if graph.learned):
            stages[f"{', '.join(names)} ({path if path in spec.paths else 'stream'}{ONLY}"] = steps
    return stages


def _job(plan: Plan, step: Step) -> Hashable:
    """Equal for two steps that do the same work, if on other buffers."""
    return (step.graph, plan.shapes(step)) if isinstance(step, Run) else step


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
