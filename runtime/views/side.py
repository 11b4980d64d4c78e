"""Notices a wrong `mono_side` in the colour view, from how far the cameras agree."""

from __future__ import annotations

from collections.abc import Callable

from duolens.runtime.stream.gate import SIDE_CHECK_FRAMES

MARGIN = 0.08  # of mean trust, by which one side must lead
SURELY_RIGHT = 0.7  # only far things match on the wrong side, and with that much trust the side hardly matters


class SideWatch:
    """A check costs a second match. So there is none once the side has proved right, and otherwise few."""

    def __init__(self) -> None:
        self.is_wrong = self._is_proved = False
        self._checked_trust: float | None = None
        self._frames_since_check = 0

    def see(self, trust: float, other_trust: Callable[[], float]) -> None:
        self._frames_since_check += 1
        if trust > SURELY_RIGHT:
            self.is_wrong = False
            return
        has_changed = self._checked_trust is None or abs(trust - self._checked_trust) > MARGIN
        if not self._is_proved and (has_changed or self._frames_since_check >= SIDE_CHECK_FRAMES):
            lead = trust - other_trust()
            self.is_wrong, self._is_proved = lead < -MARGIN, lead > MARGIN
            self._checked_trust, self._frames_since_check = trust, 0
