"""The mono view: the host unpacks the frames, and the gate chooses between the fused picture and the fallback."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from duolens.runtime.backends import Slot
from duolens.runtime.pixels.frames import Frame, Result
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.plan.glimpses import GLIMPSES, is_stacked
from duolens.runtime.rig.rig import Rig
from duolens.runtime.stream.gate import RECOVERY_FRAMES, Decider, Verdict
from duolens.runtime.stream.jobs import Hooks, Job
from duolens.runtime.stream.review import Glimpse, review
from duolens.runtime.views.controls import Controls
from duolens.runtime.views.runner import UNPAIRED, Runner
from duolens.runtime.workers import Workers

Frames = dict[str, Any]

SHARE_RATE = 0.1  # the part of the way to a frame's own share that a stream goes in one frame
MOST_SHARE_LAG = 4.0  # in log odds, so that a share that is beyond doubt is followed at once
LEAST_SHARE = 1e-6


@dataclass
class _Work:
    """One frame of a stream, and what its picture was made with."""

    frames: Frames
    controls: Controls


class _Unpackers:
    """Both cameras get the gain that suits the colour camera, so that their tones stay as far apart as they were."""

    def __init__(self, rig: Rig, workers: Workers, *, steady: bool) -> None:
        self._mono, self._color = (Unpacker(rig, camera, workers, steady=steady) for camera in (rig.mono, rig.color))

    def color(self, color: Any, controls: Controls, slot: int = 0) -> Frames:
        self._color.exposure, self._color.white_balance = controls.exposure, controls.white_balance
        return {"color": self._color(color, slot)}

    def pair(self, mono: Any, color: Any, controls: Controls, slot: int = 0) -> Frames:
        frames = self.color(color, controls, slot)
        self._mono.exposure = math.log2(self._color.gain)
        return {"mono": self._mono(mono, slot), **frames}


class _SteadyShare:
    """With cameras that are nearly twins, the share of the tone change that a frame asks for swings widely."""

    def __init__(self) -> None:
        self._log_odds: float | None = None
        self._controls: Controls | None = None

    def follow(self, share: float, controls: Controls) -> float:
        if controls != self._controls:  # they change the tones, so the share starts afresh
            self._log_odds, self._controls = None, controls
        if math.isnan(share):
            return share
        own = math.log(max(share, LEAST_SHARE) / max(1 - share, LEAST_SHARE))
        lag = 0 if self._log_odds is None else (self._log_odds - own) * (1 - SHARE_RATE)
        self._log_odds = own + min(max(lag, -MOST_SHARE_LAG), MOST_SHARE_LAG)
        return 1 / (1 + math.exp(-self._log_odds)) if lag else share


class MonoRunner(Runner):
    def process(self, mono: Frame, color: Frame, out: Any) -> Result:
        frames = self._unpackers.pair(mono.data, color.data, self.controls)
        image = self.image_for(out, frames)
        verdict = self._gated(self.slot, self._judge(self.slot, "match", frames))
        return self._finish(self.slot, verdict, self._refusal(self._decider, self.slot, verdict), mono.timestamp, image)

    def prefers_other_side(self, mono: Any, color: Any) -> bool:
        given = self._judge(self.slot, "match", self._unpackers.pair(mono, color, self.controls))
        return self._judge(self.slot, "other_side").beats(given)

    def examine(self, mono: Any, color: Any, paths: Sequence[str]) -> tuple[Verdict, dict[str, np.ndarray]]:
        frames = self._unpackers.pair(mono, color, self.controls)
        verdict = self._reviewed(self.slot, self._judge(self.slot, "match", frames))
        images = {path: self.empty("image") for path in paths}
        for path, image in images.items():
            self.slot.run(path, {}, {"image": image})
        return verdict, images

    def hooks(self, slots: Sequence[Slot], *, temporal: bool) -> Hooks:
        unpackers, steady_share = _Unpackers(self.rig, Workers(1), steady=True), _SteadyShare()
        decider = self._new_decider(RECOVERY_FRAMES)

        def unpack(mono: Any, color: Any, slot: int) -> _Work:
            controls = self.controls
            if mono is None:  # a colour frame with no partner
                return _Work(unpackers.color(color, controls, slot), controls)
            return _Work(unpackers.pair(mono, color, controls, slot), controls)

        def match(job: Job) -> Verdict:
            slot, work = slots[job.slot], job.frames
            if "share" not in self.plan.ports:
                return self._judge(slot, "match", work.frames)
            own = self.empty("share")
            slot.run("find share", work.frames, {"share": own})
            with job.in_turn("share"):
                share = np.full_like(own, steady_share.follow(float(own.flat[0]), work.controls))
            return self._judge(slot, "use share", {"share": share})

        def fuse(job: Job) -> Result:
            slot, work, image = slots[job.slot], job.frames, self.empty("image")
            if "mono" not in work.frames:
                slot.run("fallback", work.frames, {"image": image})
                return Result(image, False, UNPAIRED, float("nan"), job.timestamp)
            verdict = self._gated(slot, match(job))
            with job.in_turn("gate"):
                refusal = self._refusal(decider, slot, verdict)
            return self._finish(slot, verdict, refusal, job.timestamp, image)

        def deliver(job: Job, result: Result) -> Result:
            """Slots work ahead, so a change of the controls would otherwise show only some frames later.

            The gate's choice stands, because later frames have been decided on it.
            """
            work, mono, color = job.frames, job.pair.mono, job.pair.color
            if work.controls == self.controls:
                return result
            work.frames = unpack(None if mono is None else mono.data, color.data, job.slot).frames
            if not result.fused:
                slots[job.slot].run("fallback", work.frames, {"image": result.image})
                return result
            verdict = self._judge(slots[job.slot], "match", work.frames)
            slots[job.slot].run("fused", {}, {"image": result.image})
            return replace(result, score=verdict.score)

        return Hooks(len(slots), unpack, fuse, deliver)

    @cached_property
    def _unpackers(self) -> _Unpackers:
        return _Unpackers(self.rig, self.workers, steady=False)

    @cached_property
    def _decider(self) -> Decider:
        return self._new_decider(0)

    def _new_decider(self, recovery: int) -> Decider:
        return Decider(None if self.rig.calibration else self.rig.mono_side, recovery)

    def _judge(self, slot: Slot, program: str, inputs: Frames | None = None) -> Verdict:
        values = self.empty("verdict")
        slot.run(program, inputs or {}, {"verdict": values})
        return Verdict.read(values, self.view.reasons)

    def _gated(self, slot: Slot, verdict: Verdict) -> Verdict:
        return self._reviewed(slot, verdict) if self.gate else verdict

    def _reviewed(self, slot: Slot, verdict: Verdict) -> Verdict:
        ports = {name: self.empty(name) for name in GLIMPSES}
        slot.run("glimpse", {}, ports)

        def glimpse(role: str) -> Glimpse:
            strips = ports[f"{role} strips"]
            return Glimpse(ports[f"{role} planes"], strips.swapaxes(0, 1) if is_stacked(self.rig) else strips)

        valid, reach = self.plan.constants["valid"][0, 0], len(self.plan.constants["reach"])
        return review(verdict, glimpse("mono"), glimpse("color"), valid, reach)

    def _refusal(self, decider: Decider, slot: Slot, verdict: Verdict) -> str | None:
        return decider.refusal(verdict, lambda: self._judge(slot, "other_side")) if self.gate else None

    def _finish(self, slot: Slot, verdict: Verdict, refusal: str | None, timestamp: float | None, image: Any) -> Result:
        slot.run("fallback" if refusal else "fused", {}, {"image": image})
        return Result(image, refusal is None, refusal or "", verdict.score, timestamp)
