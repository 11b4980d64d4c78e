"""Torch: on CUDA with static buffers and CUDA graphs, or on the CPU for checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from duolens.runtime.backends import Weights
from duolens.runtime.backends.watching import watcher
from duolens.runtime.errors import BackendError, ModelError, require
from duolens.runtime.pixels.frames import on_gpu
from duolens.runtime.plan.plan import GPU_TARGET, Copy, Plan, Target

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "the torch backend")

CPU_TILE_SIDE = 512


class Torch:
    name = "torch"

    def __init__(self, weights: Weights, *, cuda: bool = True) -> None:
        self.on_cpu = not (cuda and torch.cuda.is_available())
        self.place = torch.device("cpu" if self.on_cpu else "cuda")
        self.device = "CPU" if self.on_cpu else torch.cuda.get_device_name()
        self.target = Target(CPU_TILE_SIDE) if self.on_cpu else GPU_TARGET
        self.modules = {name: module.eval().to(self.place) for name, module in weights.modules().items()}

    def open(self, plan: Plan, threads: int) -> _Slot:
        return _Slot(self, plan) if self.on_cpu else _CudaSlot(self, plan)

    def close(self) -> None:
        self.modules.clear()


create = Torch


class _Slot:
    def __init__(self, backend: Torch, plan: Plan) -> None:
        self._backend, self._plan = backend, plan
        self._tensors = {
            name: torch.zeros(shape, dtype=getattr(torch, dtype), device=backend.place)
            for name, (shape, dtype) in plan.buffers.items()
        }
        for name, values in plan.constants.items():
            self._tensors[name].copy_(torch.from_numpy(values))

    def run(self, program: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        if any(map(on_gpu, (*inputs.values(), *outputs.values()))):
            raise BackendError("a frame is in GPU memory, but this build of torch has no CUDA.")
        for name, array in inputs.items():
            np.copyto(self._tensors[name].numpy(), array)
        self._execute(program)
        for name, array in outputs.items():
            np.copyto(array, self._tensors[name].numpy())

    def start(self, program: str, inputs: Mapping[str, Any]) -> None:
        self.run(program, inputs, {})

    def follow(self, earlier: _Slot) -> None:
        for name, source in self._plan.carried.items():
            self._tensors[name].copy_(earlier._tensors[source])

    @torch.no_grad()
    def _execute(self, program: str) -> None:
        tensors, see = self._tensors, watcher.get()
        for step in self._plan.programs[program]:
            if see and self._backend.on_cpu:
                see(self._plan, step, {name: tensor.numpy() for name, tensor in tensors.items()})
            if isinstance(step, Copy):
                source, target = self._plan.windows(step, tensors)
                target.copy_(source.clone())
            else:
                results = self._backend.modules[step.graph](*(tensors[name] for name in step.inputs))
                for name, result in zip(step.outputs, results):
                    if result.shape != tensors[name].shape:
                        found, declared = tuple(result.shape), tuple(tensors[name].shape)
                        raise ModelError(f"the graph {step.graph!r} gives shape {found}, but declares {declared}.")
                    tensors[name].copy_(result)

    def close(self) -> None:
        self._tensors.clear()


class _CudaSlot(_Slot):
    def __init__(self, backend: Torch, plan: Plan) -> None:
        super().__init__(backend, plan)
        self._stream = torch.cuda.Stream()
        self._pinned = {name: self._tensors[name].cpu().pin_memory() for name in plan.ports}
        self._graphs = {program: torch.cuda.CUDAGraph() for program, steps in plan.programs.items() if steps}
        pool = torch.cuda.graph_pool_handle()  # shared, because a slot runs one program at a time
        for program, graph in self._graphs.items():
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                with torch.cuda.stream(self._stream):
                    self._execute(program)  # uploads the modules' constants, which a graph cannot capture
                with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                    self._execute(program)

    def run(self, program: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        if any(map(on_gpu, (*inputs.values(), *outputs.values()))):
            torch.cuda.synchronize()  # the caller's own streams may still be using these arrays
        with torch.cuda.stream(self._stream):
            for name, array in inputs.items():
                if not on_gpu(array):
                    np.copyto(self._pinned[name].numpy(), array)
                self._tensors[name].copy_(self._beside(name, array), non_blocking=True)
            if program in self._graphs:
                self._graphs[program].replay()
            for name, array in outputs.items():
                self._beside(name, array).copy_(self._tensors[name], non_blocking=True)
        self._stream.synchronize()
        for name, array in outputs.items():
            if not on_gpu(array):
                np.copyto(array, self._pinned[name].numpy())

    def follow(self, earlier: _Slot) -> None:
        with torch.cuda.stream(self._stream):
            super().follow(earlier)

    def _beside(self, name: str, array: Any) -> torch.Tensor:
        """The tensor that a port is copied from or to."""
        return torch.as_tensor(array, device=self._backend.place) if on_gpu(array) else self._pinned[name]

    def close(self) -> None:
        self._graphs.clear()
        self._pinned.clear()
        super().close()
