"""Backends run plans, and know nothing of what a graph computes."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from duolens.runtime.errors import BackendError, unknown
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.spec import Spec
from duolens.runtime.plan.plan import Plan
from duolens.runtime.plan.planner import Target

_MODULES = {"tensorrt": "tensor_rt", "onnxruntime": "onnx_runtime", "torch": "pytorch"}
NAMES = tuple(_MODULES)


class Weights(Protocol):
    """A model, in whichever form a backend asks for."""

    @property
    def spec(self) -> Spec: ...

    @property
    def is_checkpoint(self) -> bool: ...

    def bundle(self) -> Bundle: ...

    def modules(self) -> Mapping[str, Any]: ...


class Slot(Protocol):
    """One set of a plan's buffers. Slots run at the same time as each other, each from any thread."""

    def run(self, program: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Fill ports from `inputs`, run, and fill `outputs`. Inputs stay in place for the programs that follow."""

    def close(self) -> None: ...


class Backend(Protocol):
    name: str
    device: str
    target: Target
    on_cpu: bool

    def open(self, plan: Plan, threads: int) -> Slot: ...

    def close(self) -> None:
        """Called after every slot is closed."""


def open_backend(name: str, weights: Weights) -> Backend:
    """The backend of this name, or the best that works for "auto". "cpu" is ONNX Runtime without CUDA."""
    if name == "cpu":
        return importlib.import_module(f"{__name__}.onnx_runtime").create(weights, cuda=False)
    if name != "auto":
        if name not in NAMES:
            raise BackendError(unknown("backend", name, ("auto", *NAMES, "cpu")))
        make: Callable[[Weights], Backend] = importlib.import_module(f"{__name__}.{_MODULES[name]}").create
        return make(weights)
    for candidate in NAMES if has_cuda_driver() else ():
        try:
            backend = open_backend(candidate, weights)
        except BackendError:
            continue
        if not backend.on_cpu:
            return backend
        backend.close()
    return open_backend("torch" if weights.is_checkpoint else "onnxruntime", weights)


def has_cuda_driver() -> bool:
    """Without a driver, importing the GPU libraries would only slow the start."""
    for library in ("libcuda.so.1", "nvcuda.dll"):
        try:
            return bool(ctypes.CDLL(library))
        except OSError:
            continue
    return False
