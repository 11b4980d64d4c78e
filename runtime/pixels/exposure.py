"""Digital gain in linear light, and the gain that suits a scene. Both views go by these numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from duolens.runtime.model.color_view import SHOULDER
from duolens.runtime.pixels.curves import CURVES

KEY = 0.14  # the light that automatic exposure gives an average pixel
MOST_GAIN = 2.0**8
GAIN_RATE = 0.12  # the share of the way to a frame's own gain that a stream goes in one frame


def exposed(values: np.ndarray, transfer: str, gain: float) -> np.ndarray:
    """Display values for a camera's `values` in 0..1. Highlights give way so that white stays white."""
    if gain == 1:
        return CURVES[transfer].encode(values)
    bend = 1 / (1 - SHOULDER) - 1 / (max(gain, 1) - SHOULDER)
    light = gain * as_light(values, transfer)
    over = np.maximum(light - SHOULDER, 0)
    return CURVES["srgb" if transfer == "none" else transfer].encode(light - over + over / (1 + over * bend))


def as_light(values: np.ndarray, transfer: str) -> np.ndarray:
    """A camera that needs no transfer curve has one already, which is taken to be sRGB's."""
    return CURVES["srgb"].decode(values.clip(0, 1)) if transfer == "none" else values


def suitable_gain(light: np.ndarray) -> float:
    """The mean of the root lies between the mean, which a lamp would lead, and the log's, which the shadows would."""
    brightness = float(np.sqrt(light.clip(0)).mean()) ** 2
    return min(max(KEY / (brightness + 1e-9), 1), MOST_GAIN)


class GainFollower:
    """The gain for each frame in turn. With `steady`, one that is found changes slowly."""

    def __init__(self, *, steady: bool) -> None:
        self._steady = steady
        self._found: float | None = None

    def gain(self, exposure: float | Literal["auto"], sample_light: Callable[[], np.ndarray]) -> float:
        if not isinstance(exposure, str):
            self._found = None
            return 2.0**exposure
        light = sample_light()
        if light.max() <= 0:  # cameras often start with a black frame, which says nothing about the scene
            return self._found or 1
        own = suitable_gain(light)
        self._found = self._found * (own / self._found) ** GAIN_RATE if self._steady and self._found else own
        return self._found
