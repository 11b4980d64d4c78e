"""The mono view: the host unpacks the frames, and the gate chooses between the fused picture and the fallback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from duolens.runtime.backends import Slot
from duolens.runtime.pixels.frames import Frame, Result
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.stream.gate import RECOVERY_FRAMES, Decider, Verdict
from duolens.runtime.stream.jobs import Hooks, Job
from duolens.runtime.views.runner import UNPAIRED, Runner
from duolens.runtime.workers import Workers

Decide = Callable[[Verdict, Callable[[], Verdict]], "str | None"]
Unpack = Callable[[Any, Any, int], dict[str, Any]]


class MonoRunner(Runner):
    def process(self, mono: Frame, color: Frame, out: Any) -> Result:
        frames = self._unpack(mono.data, color.data, 0)
        return self._fuse(self.slot, frames, self._decide, mono.timestamp, self.image_for(out, frames))

    def prefers_other_side(self, mono: Any, color: Any) -> bool:
        given = self._judge(self.slot, "match", self._unpack(mono, color, 0))
        return self._judge(self.slot, "other_side").beats(given)

    def examine(self, mono: Any, color: Any, paths: Sequence[str]) -> tuple[Verdict, dict[str, np.ndarray]]:
        verdict = self._judge(self.slot, "match", self._unpack(mono, color, 0))
        images = {path: self.empty("image") for path in paths}
        for path, image in images.items():
            self.slot.run(path, {}, {"image": image})
        return verdict, images

    def hooks(self, slots: Sequence[Slot], *, temporal: bool) -> Hooks:
        decide = self._decision(RECOVERY_FRAMES)

        def fuse(job: Job) -> Result:
            def decide_in_turn(verdict: Verdict, other_side: Callable[[], Verdict]) -> str | None:
                with job.in_turn("gate"):
                    return decide(verdict, other_side)

            slot, image = slots[job.slot], self.empty("image")
            if "mono" in job.frames:
                return self._fuse(slot, job.frames, decide_in_turn, job.timestamp, image)
            slot.run("fallback", job.frames, {"image": image})
            return Result(image, False, UNPAIRED, float("nan"), job.timestamp)

        return Hooks(len(slots), self._unpacker(Workers(1), steady=True), fuse)

    @cached_property
    def _unpack(self) -> Unpack:
        return self._unpacker(self.workers, steady=False)

    @cached_property
    def _decide(self) -> Decide:
        return self._decision(0)

    def _unpacker(self, workers: Workers, *, steady: bool) -> Unpack:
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
        values = self.empty("verdict")
        slot.run(program, frames or {}, {"verdict": values})
        return Verdict.read(values, self.view.reasons)

    def _fuse(self, slot: Slot, frames: dict[str, Any], decide: Decide, timestamp: float | None, image: Any) -> Result:
        verdict = self._judge(slot, "match", frames)
        refusal = decide(verdict, lambda: self._judge(slot, "other_side"))
        slot.run("fallback" if refusal else "fused", {}, {"image": image})
        return Result(image, refusal is None, refusal or "", verdict.score, timestamp)
