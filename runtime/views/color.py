"""The colour view: the plan does all the work, and the host only hands it bytes and settings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from duolens.runtime.backends import Slot
from duolens.runtime.model.color_view import Settings
from duolens.runtime.model.spec import UNMATCHED, ColorView
from duolens.runtime.pixels.balance import default_balance
from duolens.runtime.pixels.frames import Frame, Result, on_gpu
from duolens.runtime.plan.color_view.programs import MAPS, OTHER_CHECKS
from duolens.runtime.plan.color_view.unpacking import has_curve
from duolens.runtime.stream.gate import Verdict, wrong_side
from duolens.runtime.stream.jobs import Hooks, Job
from duolens.runtime.views.controls import Controls
from duolens.runtime.views.ports import as_port
from duolens.runtime.views.runner import UNPAIRED, Runner
from duolens.runtime.views.side import SideWatch

DISPLAY_GAMMA = 2.2  # gains for data that has a curve are given for its codes, and applied to its light
LONGEST_GAP = 1.0  # seconds between two frames, beyond which the earlier one is forgotten
TRUST = 1  # the mean trust's place in the verdict, between the score and the checks' logits


@dataclass
class _Work:
    """One frame's inputs, and what they were made with."""

    ports: dict[str, Any]
    controls: Controls
    is_unpaired: bool = False
    has_wrong_side: bool = False
    follows: bool = False  # whether the frame before is recent enough to count


def _moved(inputs: dict[str, Any]) -> dict[str, Any]:
    """A made-up frame before this one, so that one pair can show what a stream runs."""
    return inputs | {role: np.roll(inputs[role], 2, 0) for role in ("mono", "color") if not on_gpu(inputs[role])}


class ColorRunner(Runner):
    view: ColorView

    def process(self, mono: Frame, color: Frame, out: Any) -> Result:
        work = self._work(mono.data, color.data)
        outputs = self._outputs(self.image_for(out, work.ports))
        work.has_wrong_side = self._side_watch.is_wrong
        self.slot.run("frame", self._inputs(work), outputs)
        self._check_side(self.slot, work, outputs, self._side_watch)
        return self._result(work, outputs, mono.timestamp)

    def prefers_other_side(self, mono: Any, color: Any) -> bool:
        outputs = self._outputs(self.empty("image"))
        self.slot.run("frame", self._inputs(self._work(mono, color)), outputs)
        return self._other_trust(self.slot) > outputs["verdict"][0, TRUST]

    def examine(self, mono: Any, color: Any, paths: Sequence[str]) -> tuple[Verdict, dict[str, np.ndarray]]:
        inputs, images = self._inputs(self._work(mono, color)), {}
        for path in paths or ["color"]:
            outputs = self._outputs(self.empty("image"))
            *earlier, last = self.plan.paths[path]
            for index, program in enumerate(earlier):
                self.slot.run(program, inputs if index else _moved(inputs), {})
                self.slot.follow(self.slot)
            self.slot.run(last, inputs, outputs)
            images[path] = outputs["image"]
        return self._verdict(outputs["verdict"]), {path: images[path] for path in paths}

    def hooks(self, slots: Sequence[Slot], *, temporal: bool) -> Hooks:
        watch = SideWatch()
        last_time: float | None = None

        def fuse(job: Job) -> Result:
            nonlocal last_time
            slot, work, outputs = slots[job.slot], job.frames, self._outputs(self.empty("image"))
            with job.in_turn("memory"):
                is_recent = job.timestamp is None or last_time is None or abs(job.timestamp - last_time) <= LONGEST_GAP
                work.follows, last_time = job.previous_slot is not None and is_recent, job.timestamp
                work.has_wrong_side = watch.is_wrong
                if job.previous_slot is not None:
                    slot.follow(slots[job.previous_slot])
                with_past = "remember" if work.follows else "begin"
                slot.start(with_past if temporal else "see", self._inputs(work))
            slot.run("finish", {}, outputs)
            with job.in_turn("gate"):
                self._check_side(slot, work, outputs, watch)
            return self._result(work, outputs, job.timestamp)

        def deliver(job: Job, result: Result) -> Result:
            """Slots work ahead, so a change of the controls would otherwise show only some frames later."""
            slot, work, outputs = slots[job.slot], job.frames, self._outputs(result.image)
            if work.controls == self.controls:
                return result
            work.controls = self.controls
            slot.run("again", {"settings": self._settings(work)}, outputs)
            return self._result(work, outputs, job.timestamp)

        def unpack(mono: Any, color: Any, slot: int) -> _Work:
            return self._work(mono, color, is_unpaired=mono is None)

        return Hooks(len(slots), unpack, fuse, deliver)

    @cached_property
    def _side_watch(self) -> SideWatch:
        return SideWatch()

    @cached_property
    def _no_frame(self) -> np.ndarray:
        return np.zeros(*self.plan.buffers["mono"])

    def _work(self, mono: Any, color: Any, *, is_unpaired: bool = False) -> _Work:
        rig, buffers = self.rig, self.plan.buffers
        mono = self._no_frame if is_unpaired else as_port(mono, rig.mono, buffers["mono"].shape)
        return _Work(
            {"mono": mono, "color": as_port(color, rig.color, buffers["color"].shape)}, self.controls, is_unpaired
        )

    def _inputs(self, work: _Work) -> dict[str, Any]:
        return {**work.ports, "settings": self._settings(work)}

    def _settings(self, work: _Work) -> np.ndarray:
        exposure, camera = work.controls.exposure, self.rig.color
        balance = work.controls.white_balance or default_balance(self.rig)
        gains = balance if isinstance(balance, tuple) else (1, 1, 1)
        red, green, blue = (gain ** (DISPLAY_GAMMA if has_curve(camera) else 1) for gain in gains)
        settings = Settings(
            gain=1 if isinstance(exposure, str) else 2**exposure,
            finds_gain=exposure == "auto",
            red=red,
            green=green,
            blue=blue,
            finds_balance=balance == "auto",
            finds_ceiling=self.rig.color_white_level is None,
            uses_gate=self.gate,
            refuses_mono=work.is_unpaired or work.has_wrong_side,
            remembers=work.follows,
        )
        return np.array(settings, np.float32).reshape(1, -1, 1, 1)

    def _outputs(self, image: Any) -> dict[str, Any]:
        outputs = {"image": image, "verdict": self.empty("verdict")}
        return outputs | {MAPS: self.empty(MAPS)} if self.maps else outputs

    def _verdict(self, values: np.ndarray) -> Verdict:
        return Verdict.read(np.delete(values, TRUST, 1), self.view.reasons)

    def _other_trust(self, slot: Slot) -> float:
        """The mean trust if the cameras were the other way round."""
        checks = self.empty(OTHER_CHECKS)
        slot.run("other_side", {}, {OTHER_CHECKS: checks})
        return float(checks.flat[0])

    def _check_side(self, slot: Slot, work: _Work, outputs: dict[str, Any], watch: SideWatch) -> None:
        """Makes the picture again if it was made in the wrong belief about the side."""
        if self.rig.calibration or not self.gate or work.is_unpaired:
            return
        if self._verdict(outputs["verdict"]).refusal in (None, UNMATCHED):
            watch.see(float(outputs["verdict"][0, TRUST]), lambda: self._other_trust(slot))
        if work.has_wrong_side != watch.is_wrong:
            work.has_wrong_side = watch.is_wrong
            slot.run("again", {"settings": self._settings(work)}, outputs)

    def _result(self, work: _Work, outputs: dict[str, Any], timestamp: float | None) -> Result:
        verdict = self._verdict(outputs["verdict"])
        reason = UNPAIRED if work.is_unpaired else verdict.refusal or ""
        if work.has_wrong_side and reason in ("", UNMATCHED):
            reason = wrong_side(self.rig.mono_side)
        maps = self._unpadded(outputs[MAPS]) if self.maps else ()
        return Result(outputs["image"], not reason, reason, verdict.score, timestamp, *maps)

    def _unpadded(self, maps: np.ndarray) -> np.ndarray:
        camera = self.rig.color
        ratio = 2 * self.view.pitch(camera.height, camera.width)
        return maps[0, :, : math.ceil(camera.height / ratio), : math.ceil(camera.width / ratio)].copy()
