"""The pipeline: a mono and a colour frame in, one clean colour frame out."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import cv2
import numpy as np

from duolens.runtime.backends import Backend, Slot, Weights, open_backend
from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.pixels.balance import Balance
from duolens.runtime.pixels.formats import parse_format
from duolens.runtime.pixels.frames import Frame, Result
from duolens.runtime.pixels.parallax import side_from_parallax
from duolens.runtime.plan.planner import plan_pipeline
from duolens.runtime.rig.geometry import OPPOSITE
from duolens.runtime.rig.rig import Rig, Side
from duolens.runtime.stream.gate import Verdict
from duolens.runtime.stream.jobs import Job
from duolens.runtime.stream.stream import Stream
from duolens.runtime.views.color import ColorRunner
from duolens.runtime.views.controls import Controls, Exposure, checked_balance, checked_exposure
from duolens.runtime.views.mono import MonoRunner
from duolens.runtime.views.runner import Runner
from duolens.runtime.workers import Workers

GPU_SLOTS = 3  # one frame each in upload, compute and download
MOST_THREADS = 256
MOST_DEFAULT_THREADS = 8
Self = TypeVar("Self", bound="Pipeline")
_RUNNERS: dict[str, type[Runner]] = {"color": ColorRunner, "mono": MonoRunner}
BackendChoice = str | Callable[[Weights], Backend]  # a name, or what makes the backend


def thread_count(threads: int | None) -> int:
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= MOST_THREADS):
        raise DuolensError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}.")
    return threads or min(MOST_DEFAULT_THREADS, cv2.getNumberOfCPUs())


def make_backend(choice: BackendChoice, weights: Weights) -> Backend:
    return choice(weights) if callable(choice) else open_backend(choice, weights)


def _check_not_forked(owner: int) -> None:
    if os.getpid() != owner:
        raise DuolensError(
            "this pipeline was made before a fork, and its threads stayed in the parent process. "
            "Make a new pipeline in the child, or start processes with 'spawn'."
        )


def _in_own_process(owner: int, fuse: Callable[[Job], Result], job: Job) -> Result:
    _check_not_forked(owner)
    return fuse(job)


def _release(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        resources.close()
    else:  # Freeing them, even at exit, would wait for threads that only the parent has. So they are never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(resources))


class Pipeline:
    """Fuses the frames of one rig. It may be called from any thread; close it, or use it in a `with` block."""

    def __init__(
        self,
        rig: Rig,
        weights: Weights,
        backend: BackendChoice = "auto",
        *,
        view: str | None = None,
        exposure: Exposure = 0,
        maps: bool = False,
        threads: int | None = None,
        gate: bool = True,
        output_format: str = "RGB24",
    ) -> None:
        if not isinstance(rig, Rig):
            raise DuolensError(f"a pipeline needs a Rig, not {type(rig).__name__}. For a file, use Rig.load(path).")
        self.rig, self.spec, self.gate, self.threads = rig, weights.spec, gate, thread_count(threads)
        self.output_format = parse_format(output_format).name
        self.view = self.spec.view_name(view)
        if maps and self.view != "color":
            raise DuolensError("maps come only with view='color'.")
        controls = Controls(checked_exposure(exposure), rig.white_balance)
        self._lock, self._closed, self._owner = threading.RLock(), False, os.getpid()
        self._stream_slots: list[Slot] = []
        self._stream: Callable[[], Stream | None] = lambda: None
        with ExitStack() as resources:
            self.backend = make_backend(backend, weights)
            resources.callback(self.backend.close)
            self.plan = plan_pipeline(rig, self.spec, self.backend.target, self.output_format, self.view)
            slot = resources.enter_context(closing(self.backend.open(self.plan, self.threads)))
            workers = resources.enter_context(closing(Workers(self.threads)))
            parts = rig, self.spec.views[self.view], self.plan, slot, workers, controls
            self._runner = _RUNNERS[self.view](*parts, gate=gate, maps=maps)
            self._resources = resources.pop_all()
        self._release = weakref.finalize(self, _release, self._resources, self._owner)

    def __repr__(self) -> str:
        return f"<Pipeline {self.rig.mono} + {self.rig.color} on {self.backend.name} ({self.backend.device})>"

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of its pictures."""
        camera = self.rig.color if self.view == "color" else self.rig.mono
        return camera.width, camera.height

    @property
    def exposure(self) -> Exposure:
        """Stops of digital gain, or "auto". A change shows from the next result, in a stream too."""
        return self._runner.controls.exposure

    @exposure.setter
    def exposure(self, value: Exposure) -> None:
        with self._lock:
            self._runner.controls = replace(self._runner.controls, exposure=checked_exposure(value))

    @property
    def white_balance(self) -> Balance:
        """As in a rig: the R, G and B gains, "auto", or None for the format's default."""
        return self._runner.controls.white_balance

    @white_balance.setter
    def white_balance(self, value: Balance) -> None:
        with self._lock:
            self._runner.controls = replace(self._runner.controls, white_balance=checked_balance(value, self.rig))

    def process(self, mono: Any, color: Any, out: Any = None) -> Result:
        """Fuse one pair. Each frame is an array, a byte buffer, a GPU array, or a `Frame` that holds one."""
        with self._in_use():
            mono, color = (frame if isinstance(frame, Frame) else Frame(frame) for frame in (mono, color))
            return self._runner.process(mono, color, out)

    def find_side(self, mono: Any, color: Any) -> Side:
        """The side that the pair's parallax shows, or else the rig's or its opposite, whichever matches better."""
        with self._in_use():
            if self.rig.calibration:
                return self.rig.mono_side
            if side := side_from_parallax(mono, color, self.rig):
                return side
            is_wrong = self._runner.prefers_other_side(mono, color)
            return OPPOSITE[self.rig.mono_side] if is_wrong else self.rig.mono_side

    def examine(self, mono: Any, color: Any, paths: Iterable[str]) -> tuple[Verdict, dict[str, np.ndarray]]:
        """The gate's verdict on a pair, and its image on each of `paths`: the keys of `plan.paths`."""
        paths = [paths] if isinstance(paths, str) else list(paths)
        with self._in_use():
            for path in paths:
                if path not in self.plan.paths:
                    raise DuolensError(unknown("path", path, self.plan.paths))
            return self._runner.examine(mono, color, paths)

    def stream(
        self,
        mono_frames: Iterable[Any],
        color_frames: Iterable[Any],
        *,
        tolerance: float | None = None,
        live: bool | None = None,
        stall_timeout: float | None = 10.0,
        temporal: bool = True,
        keep_unpaired: bool = False,
    ) -> Stream:
        """Pair two sources' frames and fuse them, in order; docs/streams.md has the details."""
        with self._in_use():
            if (running := self._stream()) and running.is_running:
                raise DuolensError("this pipeline already has a running stream. Close that first.")
            count = min(2, self.threads) if self.backend.on_cpu else GPU_SLOTS
            while len(self._stream_slots) < count:
                self._stream_slots.append(self.backend.open(self.plan, max(1, self.threads // count)))
                self._resources.callback(self._stream_slots[-1].close)
            if running:
                running.close()
            hooks = self._runner.hooks(self._stream_slots, temporal=temporal)
            hooks = hooks._replace(fuse=partial(_in_own_process, self._owner, hooks.fuse))
            stream = Stream(hooks, mono_frames, color_frames, tolerance, live, stall_timeout, keep_unpaired)
            self._stream = weakref.ref(stream)
            return stream

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        with self._lock:
            self._closed = True
            if stream := self._stream():
                stream.close()
            self._release()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        _check_not_forked(self._owner)  # before the lock, which a thread of the parent may have held
        with self._lock:
            if self._closed:
                raise DuolensError("the pipeline is closed.")
            yield
