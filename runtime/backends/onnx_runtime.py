"""ONNX Runtime, with its CUDA provider when there is one. Buffers are on the host, and bound in place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from duolens.runtime.backends import Weights, ort
from duolens.runtime.backends.kernels import stand_ins
from duolens.runtime.backends.watching import watcher
from duolens.runtime.errors import BackendError, ModelError
from duolens.runtime.pixels.frames import on_gpu
from duolens.runtime.plan.plan import GPU_TARGET, Copy, Plan, Run, Shape, Target
from duolens.runtime.workers import Workers

_CUDA = ("CUDAExecutionProvider", {"use_tf32": 0})  # TF32 cannot hold an image or a coordinate
_CPU = "CPUExecutionProvider"
CPU_TILE_SIDE = 384
LEAST_SHARED = 256  # values; a carried buffer this large is read where the other slot has it


def open_session(
    graph: bytes, sizes: Mapping[str, int], threads: int, *, cuda: bool = False, plan_memory: bool = False
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # One planned block keeps many small nodes in the cache. For large ones it only doubles the memory.
    options.enable_mem_pattern, options.enable_mem_reuse = plan_memory, not plan_memory
    # Spinning between runs would take the cores from the kernels and from the application.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    try:
        return ort.InferenceSession(graph, options, [_CUDA, _CPU] if cuda else [_CPU])
    except Exception as error:  # its error types share no base class
        raise ModelError(f"ONNX Runtime cannot load a graph: {error}") from error


class OnnxRuntime:
    name = "onnxruntime"

    def __init__(self, weights: Weights, *, cuda: bool = True, kernels: bool = True) -> None:
        """Without `kernels` every graph runs as the bundle holds it, as it will in TensorRT."""
        self.bundle = weights.bundle()
        self.kernels = stand_ins(self.bundle.graphs) if kernels else {}
        self.on_cpu = not (cuda and _CUDA[0] in ort.get_available_providers() and self._cuda_starts())
        self.device = "CPU" if self.on_cpu else "CUDA"
        self.target = Target(CPU_TILE_SIDE if self.on_cpu else GPU_TARGET.tile_side, frozenset(self.kernels))

    def _cuda_starts(self) -> bool:
        smallest = min(self.bundle.graphs.values(), key=len)
        return _CUDA[0] in open_session(smallest, {}, 1, cuda=True).get_providers()

    def open(self, plan: Plan, threads: int) -> _Slot:
        return _Slot(self, plan, threads)

    def close(self) -> None:
        """Sessions belong to the slots."""


create = OnnxRuntime


class _Slot:
    def __init__(self, backend: OnnxRuntime, plan: Plan, threads: int) -> None:
        self._backend, self._plan, self._workers = backend, plan, Workers(threads)
        # Zeros cost no memory until they are written, so a buffer that no program in use needs is free.
        self._arrays = {name: np.zeros(*buffer) for name, buffer in plan.buffers.items()} | plan.constants
        self._carried = {name: self._arrays[name] for name in plan.carried}
        self._movable = plan.ports | plan.carried.keys()
        self._sessions: dict[tuple[str, tuple[Shape, ...], int], ort.InferenceSession] = {}
        self._bindings: dict[tuple[Run, int], tuple[ort.InferenceSession, ort.IOBinding]] = {}

    def run(self, program: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        if any(map(on_gpu, (*inputs.values(), *outputs.values()))):
            raise BackendError("the onnxruntime backend takes arrays in host memory. Use tensorrt or torch.")
        self._arrays.update(inputs)
        arrays = {**self._arrays, **outputs}
        see = watcher.get()
        for step in self._plan.programs[program]:
            if see:
                see(self._plan, step, arrays)
            if isinstance(step, Copy):
                source, target = self._plan.windows(step, arrays)
                target[:] = source
            elif kernel := self._backend.kernels.get(step.graph):
                kernel(self._workers, *(arrays[name] for name in step.inputs + step.outputs))
            else:
                splits = self._backend.on_cpu and step.outputs[0] in self._plan.banded
                bands = len(arrays[step.outputs[0]]) if splits else 1
                self._workers.run(self._run_bands, bands, bands, step, arrays)

    def start(self, program: str, inputs: Mapping[str, Any]) -> None:
        self.run(program, inputs, {})

    def follow(self, earlier: _Slot) -> None:
        for name, source in self._plan.carried.items():
            values = earlier._arrays[source]
            if earlier is self or values.size < LEAST_SHARED:
                np.copyto(self._carried[name], values)
                values = self._carried[name]
            self._arrays[name] = values

    def _run_bands(self, first: int, last: int, bands: int, step: Run, arrays: Mapping[str, np.ndarray]) -> None:
        names = step.inputs + step.outputs
        # Ports and carried buffers move between calls, and a GPU's binding holds a copy of its input.
        bindings_last = self._backend.on_cpu and self._movable.isdisjoint(names)
        cut = self._plan.banded if bands > 1 else ()
        for band in range(first, last):
            try:
                if not (bindings_last and (step, band) in self._bindings):
                    parts = [arrays[name][band : band + 1] if name in cut else arrays[name] for name in names]
                    self._bindings[step, band] = self._bind(step, parts, first, bands)
                session, binding = self._bindings[step, band]
                session.run_with_iobinding(binding)
            except RuntimeError as error:
                raise BackendError(f"ONNX Runtime failed in the graph {step.graph!r}: {error}") from error

    def _bind(
        self, step: Run, arrays: list[np.ndarray], lane: int, bands: int
    ) -> tuple[ort.InferenceSession, ort.IOBinding]:
        """Each lane has a session of its own, which keeps its memory in one core's cache."""
        bundle, count = self._backend.bundle, len(step.inputs)
        graph, shapes = bundle.spec.named(step.graph), tuple(array.shape for array in arrays[:count])
        if (key := (graph.name, shapes, lane)) not in self._sessions:
            threads = 1 if graph.one_thread else max(1, self._workers.threads // bands)
            options = {"cuda": not self._backend.on_cpu, "plan_memory": graph.small_nodes}
            self._sessions[key] = open_session(bundle.graphs[graph.name], graph.sizes(shapes), threads, **options)
        binding = self._sessions[key].io_binding()
        for bind, names, bound in (
            (binding.bind_input, graph.inputs, arrays[:count]),
            (binding.bind_output, graph.onnx_outputs, arrays[count:]),
        ):
            for name, array in zip(names, bound):
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return self._sessions[key], binding

    def close(self) -> None:
        self._workers.close()
        self._bindings.clear()
        self._sessions.clear()
        self._arrays.clear()
        self._carried.clear()
