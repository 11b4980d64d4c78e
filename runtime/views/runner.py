"""What a pipeline asks of a view."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from duolens.runtime.backends import Slot
from duolens.runtime.errors import FrameError
from duolens.runtime.model.spec import View
from duolens.runtime.pixels.frames import Frame, Result, check_gpu_array, on_gpu
from duolens.runtime.plan.plan import Plan
from duolens.runtime.rig.rig import Rig
from duolens.runtime.stream.gate import Verdict
from duolens.runtime.stream.jobs import Hooks
from duolens.runtime.views.controls import Controls
from duolens.runtime.workers import Workers

UNPAIRED = "the mono camera gave no frame at this time"


class Runner(ABC):
    def __init__(
        self,
        rig: Rig,
        view: View,
        plan: Plan,
        slot: Slot,
        workers: Workers,
        controls: Controls,
        *,
        gate: bool,
        maps: bool,
    ) -> None:
        """`slot` serves single frames."""
        self.rig, self.view, self.plan, self.slot, self.workers = rig, view, plan, slot, workers
        self.controls, self.gate, self.maps = controls, gate, maps

    @abstractmethod
    def process(self, mono: Frame, color: Frame, out: Any) -> Result: ...

    @abstractmethod
    def prefers_other_side(self, mono: Any, color: Any) -> bool: ...

    @abstractmethod
    def examine(self, mono: Any, color: Any, paths: Sequence[str]) -> tuple[Verdict, dict[str, np.ndarray]]: ...

    @abstractmethod
    def hooks(self, slots: Sequence[Slot], *, temporal: bool) -> Hooks:
        """For one new stream."""

    def empty(self, port: str) -> np.ndarray:
        return np.empty(*self.plan.buffers[port])

    def image_for(self, out: Any, frames: dict[str, Any]) -> Any:
        """A new image, or `out` if it can take the picture of these frames."""
        if out is None:
            return self.empty("image")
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
        return out
