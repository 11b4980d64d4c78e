"""Turns the gate's verdicts into decisions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duolens.runtime.rig.geometry import OPPOSITE
from duolens.runtime.rig.rig import Side

SIDE_MARGIN = 1.5  # dB by which the other side must score better before the given side is doubted
SIDE_CHECK_FRAMES = 30
RECOVERY_FRAMES = 8


@dataclass(frozen=True)
class Verdict:
    score: float
    refusal: str | None

    @classmethod
    def read(cls, values: np.ndarray, reasons: tuple[str, ...]) -> Verdict:
        score, *logits = values[0].tolist()
        if not np.isfinite(values).all():
            return cls(float("nan"), "the model gave values that are not finite")
        return cls(score, next((reason for reason, logit in zip(reasons, logits) if logit > 0), None))

    def beats(self, other: Verdict, margin: float = 0) -> bool:
        return self.refusal is None and (other.refusal is not None or self.score > other.score + margin)


class Decider:
    """Decides frame by frame. With `recovery`, that many good frames must pass before fusion resumes."""

    def __init__(self, side: Side | None, recovery: int = 0) -> None:
        self._side, self._recovery = side, recovery
        self._frames_to_wait = 0
        self._frames_since_side_check: int | None = None
        self._side_is_doubted = False

    def refusal(self, verdict: Verdict, other_side: Callable[[], Verdict]) -> str | None:
        """Why this frame must not be fused, or None."""
        refusal = verdict.refusal
        if self._side and self._doubts_side(verdict, other_side):
            advice = f"the frames match better with mono_side={OPPOSITE[self._side]!r}"
            refusal = f"the mono camera is probably not on the {self._side} side: {advice}"
        if refusal:
            self._frames_to_wait = self._recovery
        elif self._frames_to_wait:
            self._frames_to_wait -= 1
            return "waiting for a run of good frames, so that the viewpoint does not flicker"
        return refusal

    def _doubts_side(self, verdict: Verdict, other_side: Callable[[], Verdict]) -> bool:
        """The check costs a second match, so it runs on the first frame and then only when something is amiss."""
        age = self._frames_since_side_check
        if age is None or (age >= SIDE_CHECK_FRAMES if verdict.refusal else self._side_is_doubted):
            self._side_is_doubted, age = other_side().beats(verdict, SIDE_MARGIN), 0
        self._frames_since_side_check = age + 1
        return self._side_is_doubted
