"""TensorRT on pycuda. Each slot has its own stream and buffers, so one slot's copies overlap another's compute."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from duolens.runtime.backends import Weights
from duolens.runtime.backends.cuda import CudaGraph, the_gpu
from duolens.runtime.backends.device_memory import ALIGNMENT, DeviceMemory
from duolens.runtime.backends.engines import EngineBuilder, import_tensorrt
from duolens.runtime.errors import BackendError, ModelError
from duolens.runtime.pixels.frames import on_gpu
from duolens.runtime.plan.plan import GPU_TARGET, Copy, Plan, Run, Shape

NON_BLOCKING = 1  # the flag of a stream that never waits for the default stream
DISABLE_TIMING = 2  # the flag of an event that only orders work


class TensorRT:
    name = "tensorrt"
    on_cpu = False
    target = GPU_TARGET

    def __init__(self, weights: Weights) -> None:
        self.trt = import_tensorrt()
        self.bundle = weights.bundle()
        self.gpu = the_gpu()
        self.device = self.gpu.name
        self.builder = EngineBuilder(self.trt, self.gpu.name)
        self._runtime: Any = None
        self._engines: dict[tuple[str, tuple[Shape, ...]], Any] = {}

    def open(self, plan: Plan, threads: int) -> _Slot:
        return _Slot(self, plan)

    def engine(self, graph: str, shapes: tuple[Shape, ...]) -> Any:
        """Call with the context current."""
        self._runtime = self._runtime or self.trt.Runtime(self.builder.logger)
        for rebuild in (False, True):
            if self._engines.get((graph, shapes)) is None:
                data = self.builder.engine(self.bundle, graph, shapes, rebuild=rebuild)
                self._engines[graph, shapes] = self._runtime.deserialize_cuda_engine(data)
        if self._engines[graph, shapes] is None:
            raise ModelError(f"TensorRT cannot load the engine that it built for {graph!r}. Is GPU memory short?")
        return self._engines[graph, shapes]

    def close(self) -> None:
        with self.gpu.current():
            self._engines.clear()
            self._runtime = None


create = TensorRT


class _Slot:
    """No TensorRT object is kept in a local name: a traceback would keep it alive past its context."""

    def __init__(self, backend: TensorRT, plan: Plan) -> None:
        self._backend, self._plan, self._driver = backend, plan, backend.gpu.driver
        self._allocations = ExitStack()
        self._contexts: dict[tuple[Run, bool], Any] = {}
        self._graphs: dict[str, CudaGraph | None] = {}
        self._borrowed: dict[str, int] = {}  # the addresses of inputs that are the caller's GPU arrays
        self._earlier: _Slot | None = None
        self._stream: Any = None
        self._launched: Any = None  # the event that ends the last program
        try:
            with backend.gpu.current():
                self._allocate()
        except BaseException:
            self.close()
            raise

    def _allocate(self) -> None:
        plan, driver = self._plan, self._driver
        self._stream, self._launched = driver.Stream(NON_BLOCKING), driver.Event(DISABLE_TIMING)
        self._memory = DeviceMemory(driver, plan, self._stream, self._allocations)
        size = max((self._engine(run).device_memory_size_v2 for run in plan.runs()), default=0)
        scratch = self._memory.allocate(size)  # shared, because a slot runs one engine at a time
        # A CUDA graph freezes its context's addresses, so runs on the caller's arrays have contexts of their own.
        for key in ((run, borrowing) for run in plan.runs() for borrowing in (False, True)):
            if key[1] and not plan.ports.intersection(key[0].inputs + key[0].outputs):
                continue
            strategy = self._backend.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            self._contexts[key] = self._engine(key[0]).create_execution_context(strategy)
            if self._contexts[key] is None:
                raise BackendError(f"TensorRT could not create a context for {key[0].graph!r}. Is GPU memory short?")
            self._contexts[key].set_device_memory(scratch, size)
            self._bind(key, self._memory.addresses)
        self._backend.gpu.synchronize()  # the zeros and constants went through the default stream
        for program in filter(plan.programs.get, plan.programs):
            self._enqueue(program, None)  # TensorRT finishes its set-up in a first run, which cannot be captured
            self._stream.synchronize()
            self._graphs[program] = self._backend.gpu.capture(
                self._stream.handle, partial(self._enqueue, program, None)
            )

    def _engine(self, run: Run) -> Any:
        return self._backend.engine(run.graph, self._plan.shapes(run))

    def _bind(self, key: tuple[Run, bool], addresses: Mapping[str, int]) -> None:
        run = key[0]
        graph = self._backend.bundle.spec.named(run.graph)
        for tensor, buffer in (*zip(graph.inputs, run.inputs), *zip(graph.onnx_outputs, run.outputs)):
            if not self._contexts[key].set_tensor_address(tensor, addresses[buffer]):
                raise BackendError(f"TensorRT refused the address of {tensor!r} in {run.graph!r}.")

    def start(self, program: str, inputs: Mapping[str, Any]) -> None:
        with self._backend.gpu.current():
            try:
                self._launch(program, inputs, {})
            except BaseException:
                self._stream.synchronize()
                raise

    def run(self, program: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        memory, for_host = self._memory, [name for name, array in outputs.items() if not on_gpu(array)]
        with self._backend.gpu.current():
            try:
                self._launch(program, inputs, outputs)
                memory.download(for_host)
                for name, array in outputs.items():
                    if on_gpu(array) and not _is_usable(array):
                        memory.copy(_address(array), memory.addresses[name], self._plan.buffers[name].bytes)
            finally:
                self._stream.synchronize()
        for name in for_host:
            np.copyto(outputs[name], memory.on_host(name))

    def follow(self, earlier: _Slot) -> None:
        self._earlier = earlier  # the upload need not wait for it, so `_launch` does the rest

    def _launch(self, program: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        if any(map(on_gpu, (*inputs.values(), *outputs.values()))):
            self._backend.gpu.synchronize()  # the caller's own streams may still be using these arrays
        self._upload(inputs)
        if self._earlier:
            self._stream.wait_for_event(self._earlier._launched)
            self._memory.carry_from(self._earlier._memory)
            self._earlier = None
        borrowed = self._borrowed | {name: _address(out) for name, out in outputs.items() if _is_usable(out)}
        if not borrowed and (graph := self._graphs.get(program)):
            graph.launch()
        else:
            self._enqueue(program, self._memory.addresses | borrowed if borrowed else None)
        self._launched.record(self._stream)

    def _upload(self, inputs: Mapping[str, Any]) -> None:
        memory = self._memory
        for name, array in inputs.items():
            self._borrowed.pop(name, None)
            if _is_usable(array):
                self._borrowed[name] = _address(array)
            elif on_gpu(array):
                memory.copy(memory.addresses[name], _address(array), self._plan.buffers[name].bytes)
            else:
                np.copyto(memory.on_host(name), array)
        memory.upload([name for name, array in inputs.items() if not on_gpu(array)])

    def _enqueue(self, program: str, addresses: Mapping[str, int] | None) -> None:
        for step in self._plan.programs[program]:
            if isinstance(step, Copy):
                self._copy(step, addresses or self._memory.addresses)
                continue
            key = step, addresses is not None and (step, True) in self._contexts
            if addresses and key[1]:
                self._bind(key, addresses)
            if not self._contexts[key].execute_async_v3(self._stream.handle):
                raise BackendError(f"TensorRT failed to run {step.graph!r}; its log above has the cause.")

    def _copy(self, step: Copy, addresses: Mapping[str, int]) -> None:
        source, target = self._plan.buffers[step.source], self._plan.buffers[step.target]
        item = np.dtype(source.dtype).itemsize
        copy = self._driver.Memcpy2D()
        copy.set_src_device(addresses[step.source])
        copy.set_dst_device(addresses[step.target])
        copy.src_pitch, copy.dst_pitch = step.row_length(source) * item, step.row_length(target) * item
        copy.src_y, copy.src_x_in_bytes = step.source_at[0], step.source_at[1] * item
        copy.dst_y, copy.dst_x_in_bytes = step.target_at[0], step.target_at[1] * item
        copy.height, copy.width_in_bytes = step.size[0], step.size[1] * item
        copy(self._stream)

    def close(self) -> None:
        with self._backend.gpu.current(), ExitStack() as cleanup:  # in reverse, and all of it even after an error
            cleanup.callback(setattr, self, "_stream", None)
            cleanup.callback(setattr, self, "_launched", None)
            cleanup.callback(self._allocations.close)
            cleanup.callback(self._contexts.clear)
            for graph in filter(None, self._graphs.values()):
                cleanup.callback(graph.close)
            self._graphs.clear()
            if self._stream:
                self._stream.synchronize()


def _address(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


def _is_usable(array: Any) -> bool:
    """Whether TensorRT can work on this array where it is."""
    return on_gpu(array) and _address(array) % ALIGNMENT == 0
