"""White balance from a sample of Bayer quads: (4, N) linear values, 1 at the white level, with each site's colour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from duolens.runtime.rig.rig import Gains, Rig

MAX_GAIN = 4.0
NO_LIGHT = 1e-4
UNCLIPPED = 0.98  # of the level at which the sensor saturates
LOWEST_SATURATION = 0.6
SATURATION_SPREAD = 0.9  # a real sensor's pixels saturate within this share of the highest
LEAST_BLOWN = 0.002  # of the quads
LEAST_CAST = 1.1
HOT_PIXELS = 8  # that a sample may hold
BALANCE_RATE = 0.05  # the share of the way to a frame's own balance that a stream goes in one frame
Balance = Gains | Literal["auto"] | None


def default_balance(rig: Rig) -> Balance:
    """Linear data is balanced unless there are gains. Data that has a curve is taken to have its balance too."""
    return "auto" if rig.color.transfer != "none" else None


class BalanceFollower:
    """The gains and the saturation level for each frame in turn. With `steady`, those that are found change slowly."""

    def __init__(self, rig: Rig, site_colors: Sequence[int], *, steady: bool) -> None:
        self._site_colors, self._steady = site_colors, steady
        self._default = default_balance(rig)
        self._finds_saturation, self._saturation = rig.color_white_level is None, 1.0
        self._found: np.ndarray | None = None

    def is_needed(self, balance: Balance) -> bool:
        return (balance or self._default) is not None

    def scales(self, balance: Balance, quads: np.ndarray) -> np.ndarray:
        """R, G and B factors. Every colour clips at the same level after them, so a blown highlight stays white."""
        given = np.array(balance) if isinstance(balance, tuple) else None
        if self._finds_saturation:
            self._follow_saturation(quads, given)
        self._found = self._followed_gains(quads) if given is None else None
        gains = next(gains for gains in (given, self._found, np.ones(3)) if gains is not None)
        return gains / min(1, gains.min()) / self._saturation

    def _followed_gains(self, quads: np.ndarray) -> np.ndarray | None:
        own = gray_world(quads, self._site_colors, self._saturation)
        if not self._steady or self._found is None:
            return own
        if own is None:  # a black or blown frame says nothing about the light
            return self._found
        return self._found + BALANCE_RATE * (own - self._found)

    def _follow_saturation(self, quads: np.ndarray, gains: np.ndarray | None) -> None:
        """A stream keeps the level until a frame exceeds it, so that brightness does not follow the highlights."""
        is_exceeded = SATURATION_SPREAD * _peak(quads) > self._saturation
        if not self._steady or self._saturation == 1 or is_exceeded:
            self._saturation = saturation_level(quads, self._site_colors, gains) or 1.0


def gray_world(quads: np.ndarray, site_colors: Sequence[int], saturation: float = 1) -> np.ndarray | None:
    """The R, G and B gains that make the unclipped quads gray on average, or None if they hold no light."""
    sums = quads @ (quads.max(0) < UNCLIPPED * saturation).astype(np.float32)
    means = np.bincount(site_colors, sums) / np.bincount(site_colors)
    if means.min() <= NO_LIGHT * quads.shape[1]:
        return None
    return (means[1] / means).clip(1 / MAX_GAIN, MAX_GAIN)


def saturation_level(quads: np.ndarray, site_colors: Sequence[int], gains: np.ndarray | None) -> float | None:
    """Where a sensor saturates, if the quads show it to be under the white level. `gains` may be unknown.

    A blown highlight is the brightest thing in the frame, and equal in all colours. Nothing else is, unless the
    sensor needs no balance; and then a highlight has no tint to remove.
    """
    peak = _peak(quads)
    blown = quads[:, quads.min(0) > SATURATION_SPREAD * peak]
    if not LOWEST_SATURATION < peak < UNCLIPPED or blown.shape[1] < max(4, LEAST_BLOWN * quads.shape[1]):
        return None
    level = float(np.median(blown.min(0)))
    gains = gray_world(quads, site_colors, SATURATION_SPREAD * level) if gains is None else gains
    # Green is a sensor's most sensitive colour, so red and blue both have gain, and a highlight turns magenta.
    return level if gains is not None and min(gains[0], gains[2]) > LEAST_CAST * gains[1] else None


def _peak(quads: np.ndarray) -> float:
    return float(np.partition(quads.max(0), -HOT_PIXELS - 1)[-HOT_PIXELS - 1])
