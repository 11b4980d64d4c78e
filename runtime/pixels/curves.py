"""Transfer curves between linear light and display values, both in 0..1."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Curve(NamedTuple):
    """A straight toe up to `knee`, then a power law."""

    toe_slope: float
    knee: float
    lift: float
    exponent: float

    def encode(self, linear: np.ndarray) -> np.ndarray:
        power = (1 + self.lift) * linear**self.exponent - self.lift
        return np.where(linear < self.knee, linear * self.toe_slope, power)

    def decode(self, display: np.ndarray) -> np.ndarray:
        power = ((display + self.lift) / (1 + self.lift)) ** (1 / self.exponent)
        return np.where(display < self.knee * self.toe_slope, display / self.toe_slope, power)


CURVES = {
    "none": Curve(1, 0, 0, 1),
    "srgb": Curve(12.92, 0.0031308, 0.055, 1 / 2.4),
    "bt709": Curve(4.5, 0.018054, 0.099297, 0.45),
}
