"""The CUDA context, and CUDA graphs."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from duolens.runtime.backends.engines import INSTALL
from duolens.runtime.errors import BackendError, require


class Gpu:
    """The first device's primary context, which torch and CuPy share."""

    def __init__(self) -> None:
        self.driver = require("pycuda.driver", "the tensorrt backend", INSTALL)
        try:
            self.driver.init()
            device = self.driver.Device(0)
            self.name = f"{device.name()} {device.compute_capability()}"
            self._context = device.retain_primary_context()
        except self.driver.Error as error:
            raise BackendError(f"no usable CUDA device: {error}") from error

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the context current on this thread, whichever that is."""
        self._context.push()
        try:
            yield
        except self.driver.Error as error:
            raise BackendError(f"CUDA failed: {error}") from error
        finally:
            self.driver.Context.pop()

    def close(self) -> None:
        self._context.detach()


class CudaGraph:
    """Work that is launched with one call. pycuda cannot capture, so this needs cuda-bindings."""

    def __init__(self, api: Any, stream: Any, executable: Any) -> None:
        self._api, self._stream, self._executable = api, stream, executable

    @classmethod
    def capture(cls, stream_handle: int, enqueue: Callable[[], None]) -> CudaGraph | None:
        """None without cuda-bindings, or if this work cannot be captured."""
        try:
            api = importlib.import_module("cuda.bindings.driver")
        except ImportError:
            return None
        stream = api.CUstream(stream_handle)
        # Thread-local, because the other slots and the application keep using CUDA meanwhile.
        _checked(api.cuStreamBeginCapture(stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        complete = False
        try:
            enqueue()
            complete = True
        except BackendError:
            pass
        finally:
            status, graph = api.cuStreamEndCapture(stream)
        if int(status):
            return None
        try:
            return cls(api, stream, _checked(api.cuGraphInstantiate(graph, 0))) if complete else None
        finally:
            api.cuGraphDestroy(graph)

    def launch(self) -> None:
        _checked(self._api.cuGraphLaunch(self._executable, self._stream))

    def close(self) -> None:
        self._api.cuGraphExecDestroy(self._executable)


def _checked(returned: tuple[Any, ...]) -> Any:
    if int(returned[0]):
        raise BackendError(f"CUDA failed: {returned[0]!r}")
    return returned[-1]
