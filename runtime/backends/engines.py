"""Builds TensorRT engines, and finds the ones that are already built. Needs no torch."""

from __future__ import annotations

import hashlib
import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tqdm import tqdm

from duolens.runtime.cache import cache_folder
from duolens.runtime.errors import BackendError, DuolensError, ModelError, require
from duolens.runtime.files import write_bytes
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.plan.plan import Shape

OLDEST = (10, 3)
INSTALL = "On a Jetson, make the venv with --system-site-packages; then install duolens with its [tensorrt] extra."
_DIGEST_BYTES = 32
_loggers: dict[ModuleType, Any] = {}
_loggers_lock = threading.Lock()
log = logging.getLogger(__name__)


def import_tensorrt() -> ModuleType:
    trt = require("tensorrt", "the tensorrt backend", INSTALL)
    if tuple(int(part) for part in trt.__version__.split(".")[:2]) < OLDEST:
        raise BackendError(f"TensorRT {trt.__version__} is too old: duolens needs 10.3 (JetPack 6.1) or later.")
    if not find_spec("onnx"):  # only a build imports it
        raise BackendError(f"the tensorrt backend needs onnx. {INSTALL}")
    return trt


def _the_logger(trt: ModuleType) -> Any:
    """TensorRT keeps a pointer to the first logger that it is given, so there is one, and it is never freed."""
    with _loggers_lock:
        if trt not in _loggers:
            _loggers[trt] = trt.Logger(trt.Logger.ERROR)
        return _loggers[trt]


class EngineBuilder:
    """Makes strongly typed engines of fixed shapes, for one TensorRT version and GPU."""

    def __init__(self, trt: ModuleType, gpu: str, *, timing_cache: bool = True) -> None:
        self.trt, self.logger = trt, _the_logger(trt)
        self._platform = f"{trt.__version__} {gpu} strongly typed, no TF32"
        self._timings = f"{_digest(self._platform.encode())}.timings" if timing_cache else None

    def key(self, graph: bytes, shapes: tuple[Shape, ...]) -> str:
        return _digest(f"{self._platform} {shapes}".encode() + graph)

    def engine(self, bundle: Bundle, graph: str, shapes: tuple[Shape, ...], *, rebuild: bool = False) -> bytes:
        """The engine from the bundle, or from the cache, or newly built. One from elsewhere has another key."""
        sizes, key = bundle.sizes(graph, shapes), self.key(bundle.graphs[graph], shapes)
        if not rebuild and (known := bundle.engines.get(key) or _read_cached(f"{key}.engine")):
            return known
        engine = self.build(graph, bundle.graphs[graph], sizes)
        _write_cached(f"{key}.engine", engine)
        return engine

    def build(self, name: str, graph: bytes, sizes: Mapping[str, int]) -> bytes:
        import onnx

        from duolens.runtime.model.branches import without_squeeze_branches
        from duolens.runtime.model.graph_rules import check_graph

        trt, model = self.trt, without_squeeze_branches(onnx.load_from_string(graph))
        check_graph(model, name)
        for value in model.graph.input:
            for dimension in value.type.tensor_type.shape.dim:
                dimension.dim_value = sizes.get(dimension.dim_param, dimension.dim_value)
        builder = trt.Builder(self.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse(model.SerializeToString()):
            raise ModelError(f"TensorRT cannot parse the graph {name!r}: {parser.get_error(0)}")
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # ten bits cannot hold an image or a coordinate
        if self._timings:
            timings = config.create_timing_cache(_read_cached(self._timings) or b"")
            config.set_timing_cache(timings, False)
        with tqdm(desc=f"building the {name} engine", unit=" steps", leave=False, disable=None) as bar:
            monitor = config.progress_monitor = _monitor(trt, bar)
            engine = builder.build_serialized_network(network, config)
        if monitor.interrupted:
            raise KeyboardInterrupt
        if engine is None:
            raise ModelError(f"TensorRT could not build the graph {name!r}; its log above has the cause.")
        if self._timings:
            _write_cached(self._timings, bytes(config.get_timing_cache().serialize()))
        return bytes(engine)


def _monitor(trt: Any, bar: tqdm) -> Any:
    class Monitor(trt.IProgressMonitor):
        interrupted = False

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            bar.set_postfix_str(phase, refresh=False)

        def phase_finish(self, phase: str) -> None:
            """The next phase's name replaces this one's."""

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                bar.update()
            except KeyboardInterrupt:  # an exception cannot cross TensorRT's C++
                self.interrupted = True
            return not self.interrupted

    return Monitor()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _read_cached(name: str) -> bytes | None:
    """A cached file starts with the checksum of the rest."""
    if folder := cache_folder():
        with suppress(OSError):
            content = (folder / name).read_bytes()
            checksum, data = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if hashlib.sha256(data).digest() == checksum:
                return data
    return None


def _write_cached(name: str, data: bytes) -> None:
    if folder := cache_folder():
        with suppress(DuolensError, OSError):
            return write_bytes(folder / name, hashlib.sha256(data).digest() + data)
    log.warning(
        "engines cannot be cached, so every start builds them again. Set XDG_CACHE_HOME to a writable folder, "
        "or put them in a bundle with `duolens convert --to tensorrt`."
    )
