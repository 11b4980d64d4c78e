"""Backends run plans, and know nothing of what a graph computes."""

from __future__ import annotations

import ctypes
import importlib
import logging
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Protocol

from duolens.runtime.backends import ort
from duolens.runtime.errors import BackendError, unknown
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.spec import Spec
from duolens.runtime.plan.plan import Plan, Target

_MODULES = {"tensorrt": "tensor_rt", "onnxruntime": "onnx_runtime", "torch": "pytorch"}
NAMES = tuple(_MODULES)  # the best first
log = logging.getLogger(__name__)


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

    def start(self, program: str, inputs: Mapping[str, Any]) -> None:
        """`run`, but on a GPU it may return once the work is queued. Call `run` next, with no inputs."""

    def follow(self, earlier: Any) -> None:
        """Take the plan's carried buffers from the slot of the frame before, which may be this one.

        `earlier` may still be reading them, but must not write them until this slot's next run is over.
        """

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
    """The backend of this name, or the best that works for "auto". "cpu" is ONNX Runtime without CUDA.

    The choice is logged: as a warning if the machine has a GPU and "auto" could not use TensorRT on it.
    """
    backend, reason = best_backend(weights) if name == "auto" else (_create(name, weights), "as asked")
    is_second_best = name == "auto" and backend.name != NAMES[0] and has_cuda_driver()
    level = logging.WARNING if is_second_best else logging.INFO
    log.log(level, "running on %s (%s), %s", backend.name, backend.device, reason)
    return backend


def best_backend(weights: Weights) -> tuple[Backend, str]:
    """The first backend that has a GPU, or else one on the CPU; and why it is that one."""
    on_cpu = "torch" if weights.is_checkpoint else "cpu"
    if not has_cuda_driver():
        return _create(on_cpu, weights), "because there is no CUDA driver"
    passed_over: list[str] = []
    for name in NAMES:
        try:
            backend = _create(name, weights)
        except BackendError as error:
            passed_over.append(f"{name}: {error}")
            continue
        if not backend.on_cpu:
            return backend, " ".join(["the first that has a GPU.", *passed_over])
        backend.close()
        passed_over.append(f"{name}: it has no use of the GPU.")
    try:
        return _create(on_cpu, weights), " ".join(["because none could use the GPU.", *passed_over])
    except BackendError as error:
        raise BackendError(" ".join(["no backend works.", *passed_over])) from error


def _create(name: str, weights: Weights) -> Backend:
    if name == "cpu":
        return _import("onnxruntime").create(weights, cuda=False)
    if name not in NAMES:
        raise BackendError(unknown("backend", name, ("auto", *NAMES, "cpu")))
    return _import(name).create(weights)


def _import(name: str) -> ModuleType:
    if name == "onnxruntime":
        ort.load()
    return importlib.import_module(f"{__name__}.{_MODULES[name]}")


def has_cuda_driver() -> bool:
    """Without a driver, importing the GPU libraries would only slow the start."""
    for library in ("libcuda.so.1", "nvcuda.dll"):
        try:
            return bool(ctypes.CDLL(library))
        except OSError:
            continue
    return False
