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
COVERED = "the mono lens is partly covered"
DEFOCUSED = "the mono camera is out of focus, or its lens is fogged"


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
        """Passing where `other` is refused is not enough: a pale scene may pass on any side, if with a lower score."""
        return self.refusal is None and not self.score <= other.score + (0 if other.refusal else margin)

    def differs_from(self, other: Verdict) -> bool:
        return self.refusal != other.refusal or abs(self.score - other.score) > SIDE_MARGIN


def shows_side(one_side: Verdict, other_side: Verdict) -> bool:
    """Whether a pair tells the two sides apart. A black, blown or featureless one matches alike on both."""
    return one_side.beats(other_side, SIDE_MARGIN) or other_side.beats(one_side, SIDE_MARGIN)


def wrong_side(side: Side) -> str:
    advice = f"the frames match better with mono_side={OPPOSITE[side]!r}"
    return f"the mono camera is probably not on the {side} side: {advice}"


class SideCheck:
    """Notices a wrong `mono_side`. A check costs a second match, so once one has shown the side they are rare."""

    def __init__(self) -> None:
        self._is_doubted = self._is_shown = False
        self._last_checked: Verdict | None = None
        self._frames_since_check = 0
        self._retry_after = 1  # frames; doubles with each check that shows nothing

    def doubts(self, verdict: Verdict, other_side: Callable[[], Verdict]) -> bool:
        self._frames_since_check += 1
        if self._is_due(verdict):
            other = other_side()
            self._is_doubted, self._is_shown = other.beats(verdict, SIDE_MARGIN), shows_side(verdict, other)
            if self._is_shown or self._last_checked is None:
                self._retry_after = 1
            elif self._frames_since_check >= self._retry_after:
                self._retry_after *= 2
            self._last_checked, self._frames_since_check = verdict, 0
        return self._is_doubted

    def _is_due(self, verdict: Verdict) -> bool:
        if self._last_checked is None:
            return True
        if verdict.refusal and self._frames_since_check >= SIDE_CHECK_FRAMES:
            return True
        if not self._is_shown:
            return verdict.differs_from(self._last_checked) or self._frames_since_check >= self._retry_after
        return self._is_doubted and not verdict.refusal


class Decider:
    """Decides frame by frame. With `recovery`, that many good frames must pass before fusion resumes."""

    def __init__(self, side: Side | None, recovery: int = 0) -> None:
        self._side, self._recovery = side, recovery
        self._frames_to_wait = 0
        self._side_check = SideCheck()

    def refusal(self, verdict: Verdict, other_side: Callable[[], Verdict]) -> str | None:
        """Why this frame must not be fused, or None."""
        refusal = verdict.refusal
        is_lens_at_fault = refusal in (COVERED, DEFOCUSED)  # which the other side would not mend
        if self._side and not is_lens_at_fault and self._side_check.doubts(verdict, other_side):
            refusal = wrong_side(self._side)
        if refusal:
            self._frames_to_wait = self._recovery
        elif self._frames_to_wait:
            self._frames_to_wait -= 1
            return "waiting for a run of good frames, so that the viewpoint does not flicker"
        return refusal
