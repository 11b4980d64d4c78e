"""The CUDA context, and CUDA graphs."""

from __future__ import annotations

import importlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from duolens.runtime.backends.engines import INSTALL
from duolens.runtime.errors import BackendError, require

_gpus: dict[ModuleType, Gpu] = {}
_gpus_lock = threading.Lock()
log = logging.getLogger(__name__)


def the_gpu() -> Gpu:
    """One for the life of the process: pycuda's `detach` would leave the released context on the thread's stack."""
    driver = require("pycuda.driver", "the tensorrt backend", INSTALL)
    with _gpus_lock:
        if driver not in _gpus:
            _gpus[driver] = Gpu(driver)
        return _gpus[driver]


class Gpu:
    """The first device's primary context, which torch and CuPy share."""

    def __init__(self, driver: ModuleType) -> None:
        self.driver = driver
        self._capture_lock = threading.Lock()  # CUDA refuses to synchronize a context while any thread captures
        try:
            driver.init()
            device = driver.Device(0)
            major, minor = device.compute_capability()
            # Every Orin has the same name and capability, but an engine is tuned to a count of multiprocessors.
            count = device.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT)
            self.name = f"{device.name()}, compute {major}.{minor}, {count} multiprocessors"
            self._context = device.retain_primary_context()
        except driver.Error as error:
            raise BackendError(f"no usable CUDA device: {error}.") from error

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the context current on this thread, whichever that is."""
        try:
            self._context.push()
            try:
                yield
            finally:
                self.driver.Context.pop()
        except self.driver.Error as error:
            raise BackendError(f"CUDA failed: {error}") from error

    def synchronize(self) -> None:
        """Wait for every stream, the application's included."""
        with self._capture_lock:
            self.driver.Context.synchronize()

    def capture(self, stream_handle: int, enqueue: Callable[[], None]) -> CudaGraph | None:
        """The work of `enqueue` as a graph. None without cuda-bindings, or if this work cannot be captured."""
        try:
            api = importlib.import_module("cuda.bindings.driver")
        except ImportError:
            return None
        try:
            with self._capture_lock:
                return CudaGraph(api, stream_handle, enqueue)
        except (BackendError, self.driver.Error) as error:
            log.info("running without a CUDA graph, because its capture failed: %s", str(error))
            return None


class CudaGraph:
    """Work that is launched with one call. pycuda cannot capture, so this needs cuda-bindings."""

    def __init__(self, api: Any, stream_handle: int, enqueue: Callable[[], None]) -> None:
        self._api, self._stream = api, api.CUstream(stream_handle)
        # Thread-local, because the other slots and the application keep using CUDA meanwhile.
        _checked(api.cuStreamBeginCapture(self._stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        try:
            enqueue()
        except BaseException:
            status, partial = api.cuStreamEndCapture(self._stream)
            if not int(status):
                api.cuGraphDestroy(partial)
            raise
        graph = _checked(api.cuStreamEndCapture(self._stream))
        try:
            self._executable = _checked(api.cuGraphInstantiate(graph, 0))
        finally:
            api.cuGraphDestroy(graph)

    def launch(self) -> None:
        _checked(self._api.cuGraphLaunch(self._executable, self._stream))

    def close(self) -> None:
        self._api.cuGraphExecDestroy(self._executable)


def _checked(returned: tuple[Any, ...]) -> Any:
    """cuda-bindings returns a status, and then any result."""
    if int(returned[0]):
        raise BackendError(f"CUDA failed: {returned[0]!r}")
    return returned[-1]
