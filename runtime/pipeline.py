"""The pipeline: a mono and a colour frame in, one clean colour frame out."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import cv2
import numpy as np

from duolens.runtime.backends import Backend, Slot, Weights, open_backend
from duolens.runtime.errors import DuolensError, FrameError, unknown
from duolens.runtime.pixels.formats import parse_format
from duolens.runtime.pixels.frames import Frame, Result, check_gpu_array, on_gpu
from duolens.runtime.pixels.parallax import side_from_parallax
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.plan.planner import plan_pipeline
from duolens.runtime.rig.geometry import OPPOSITE
from duolens.runtime.rig.rig import Rig, Side
from duolens.runtime.stream.gate import RECOVERY_FRAMES, Decider, Verdict
from duolens.runtime.stream.jobs import Hooks, Job
from duolens.runtime.stream.stream import Stream
from duolens.runtime.workers import Workers

UNPAIRED = "the mono camera gave no frame at this time"
GPU_SLOTS = 3  # one frame each in upload, compute and download
MOST_THREADS = 256
MOST_DEFAULT_THREADS = 8
Self = TypeVar("Self", bound="Pipeline")
Decide = Callable[[Verdict, Callable[[], Verdict]], "str | None"]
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
        threads: int | None = None,
        gate: bool = True,
        output_format: str = "RGB24",
    ) -> None:
        if not isinstance(rig, Rig):
            raise DuolensError(f"a pipeline needs a Rig, not {type(rig).__name__}. For a file, use Rig.load(path).")
        self.rig, self.spec, self.gate, self.threads = rig, weights.spec, gate, thread_count(threads)
        self.output_format = parse_format(output_format).name
        self.view = self.spec.view_name(view)
        self._lock, self._closed, self._owner = threading.RLock(), False, os.getpid()
        self._stream_slots: list[Slot] = []
        self._stream: Callable[[], Stream | None] = lambda: None
        with ExitStack() as resources:
            self.backend = make_backend(backend, weights)
            resources.callback(self.backend.close)
            self.plan = plan_pipeline(rig, self.spec, self.backend.target, self.output_format, self.view)
            self._slot = self.backend.open(self.plan, self.threads)
            resources.callback(self._slot.close)
            self._workers = Workers(self.threads)
            resources.callback(self._workers.close)
            self._unpack = self._unpacker(self._workers, steady=False)
            self._decide = self._decision(0)
            self._resources = resources.pop_all()
        self._release = weakref.finalize(self, _release, self._resources, self._owner)

    def __repr__(self) -> str:
        return f"<Pipeline {self.rig.mono} + {self.rig.color} on {self.backend.name} ({self.backend.device})>"

    def process(self, mono: Any, color: Any, out: Any = None) -> Result:
        """Fuse one pair. Each frame is an array, a byte buffer, a GPU array, or a `Frame` that holds one."""
        with self._in_use():
            mono, color = (frame if isinstance(frame, Frame) else Frame(frame) for frame in (mono, color))
            frames = self._unpack(mono.data, color.data, 0)
            if out is not None:
                self._check_out(out, frames)
            return self._fuse(self._slot, frames, self._decide, mono.timestamp, out)

    def find_side(self, mono: Any, color: Any) -> Side:
        """The side that the pair's parallax shows, or else the rig's or its opposite, whichever matches better."""
        with self._in_use():
            if self.rig.calibration:
                return self.rig.mono_side
            if side := side_from_parallax(mono, color, self.rig):
                return side
            given = self._judge(self._slot, "match", self._unpack(mono, color, 0))
            is_wrong = self._judge(self._slot, "other_side").beats(given)
            return OPPOSITE[self.rig.mono_side] if is_wrong else self.rig.mono_side

    def examine(self, mono: Any, color: Any, paths: Iterable[str]) -> tuple[Verdict, dict[str, np.ndarray]]:
        """The gate's verdict on a pair, and its image on each of `paths`: "fused" or "fallback"."""
        paths = [paths] if isinstance(paths, str) else paths
        with self._in_use():
            verdict, images = self._judge(self._slot, "match", self._unpack(mono, color, 0)), {}
            for path in paths:
                if path not in self.plan.paths:
                    raise DuolensError(unknown("path", path, self.plan.paths))
                images[path] = np.empty(*self.plan.buffers["image"])
                self._slot.run(path, {}, {"image": images[path]})
            return verdict, images

    def stream(
        self,
        mono_frames: Iterable[Any],
        color_frames: Iterable[Any],
        *,
        tolerance: float | None = None,
        live: bool | None = None,
        stall_timeout: float | None = 10.0,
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
            hooks = self._stream_hooks()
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

    def _stream_hooks(self) -> Hooks:
        decide = self._decision(RECOVERY_FRAMES)

        def fuse(job: Job) -> Result:
            _check_not_forked(self._owner)

            def decide_in_turn(verdict: Verdict, other_side: Callable[[], Verdict]) -> str | None:
                with job.in_turn("gate"):
                    return decide(verdict, other_side)

            slot = self._stream_slots[job.slot]
            if "mono" in job.frames:
                return self._fuse(slot, job.frames, decide_in_turn, job.timestamp)
            image = np.empty(*self.plan.buffers["image"])
            slot.run("fallback", job.frames, {"image": image})
            return Result(image, False, UNPAIRED, float("nan"), job.timestamp)

        return Hooks(len(self._stream_slots), self._unpacker(Workers(1), steady=True), fuse)

    def _unpacker(self, workers: Workers, *, steady: bool) -> Callable[[Any, Any, int], dict[str, Any]]:
        mono, color = (Unpacker(self.rig, camera, workers, steady=steady) for camera in (self.rig.mono, self.rig.color))

        def unpack(mono_data: Any, color_data: Any, slot: int) -> dict[str, Any]:
            if steady and mono_data is None:  # a stream's colour frame with no partner
                return {"color": color(color_data, slot)}
            return {"mono": mono(mono_data, slot), "color": color(color_data, slot)}

        return unpack

    def _decision(self, recovery: int) -> Decide:
        if not self.gate:
            return lambda verdict, other_side: None
        return Decider(None if self.rig.calibration else self.rig.mono_side, recovery).refusal

    def _judge(self, slot: Slot, program: str, frames: dict[str, Any] | None = None) -> Verdict:
        values = np.empty(*self.plan.buffers["verdict"])
        slot.run(program, frames or {}, {"verdict": values})
        return Verdict.read(values, self.spec.views[self.view].reasons)

    def _fuse(
        self, slot: Slot, frames: dict[str, Any], decide: Decide, timestamp: float | None, out: Any = None
    ) -> Result:
        verdict = self._judge(slot, "match", frames)
        refusal = decide(verdict, lambda: self._judge(slot, "other_side"))
        image = np.empty(*self.plan.buffers["image"]) if out is None else out
        slot.run("fallback" if refusal else "fused", {}, {"image": image})
        return Result(image, refusal is None, refusal or "", verdict.score, timestamp)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        _check_not_forked(self._owner)  # before the lock, which a thread of the parent may have held
        with self._lock:
            if self._closed:
                raise DuolensError("the pipeline is closed.")
            yield

    def _check_out(self, out: Any, frames: dict[str, Any]) -> None:
        shape = self.plan.buffers["image"].shape
        if on_gpu(out):
            check_gpu_array(out, shape, "out")
            inputs = (frame.__cuda_array_interface__["data"][0] for frame in frames.values() if on_gpu(frame))
            overlaps = out.__cuda_array_interface__["data"][0] in inputs
        elif isinstance(out, np.ndarray) and (out.shape, out.dtype) == (shape, np.uint8) and out.flags.carray:
            overlaps = any(np.may_share_memory(out, frame) for frame in frames.values() if not on_gpu(frame))
        else:
            raise FrameError(f"out must be a writable, contiguous uint8 array of shape {shape}.")
        if overlaps:
            raise FrameError("out shares memory with an input frame.")
