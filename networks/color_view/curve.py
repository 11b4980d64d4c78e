"""The curve in which the networks work: one that makes the colour camera's noise about the same everywhere.

It is odd, so the noise below black averages out. It follows the noise, so no network depends on the exposure.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from duolens.networks.color_view.sensing.noise import Noise

MOST_ELECTRONS = 1000  # at the frame's level. A cleaner frame gets no steeper curve, which bounds the networks' range.
LEAST_KNEE = 0.03  # of the frame's level: about where a display's curve turns straight


class Levels(NamedTuple):
    """How both cameras' light is brought into the curve. Each field is (B, 1, 1, 1)."""

    scale: Tensor
    knee: Tensor
    red: Tensor  # the gains that balance the colours
    green: Tensor
    blue: Tensor
    mono: Tensor  # the gain that makes the mono frame as bright as the colour frame

    @classmethod
    def fit(cls, color: Noise, mono: Noise, balance: Tensor) -> Levels:
        """The curve that gives the noise a deviation of one half. `balance` is (B, 3, 1, 1)."""
        shot = color.shot + color.level / MOST_ELECTRONS
        red, green, blue = balance.split(1, 1)
        knee = 4 * color.read / shot + LEAST_KNEE * color.level
        return cls(shot.rsqrt(), knee, red, green, blue, color.level * _quad_gain(red, green, blue) / mono.level)

    def pack(self) -> Tensor:
        return torch.cat(self, 1)

    @classmethod
    def unpack(cls, packed: Tensor) -> Levels:
        return cls(*packed.split(1, 1))

    @property
    def balance(self) -> Tensor:
        return torch.cat([self.red, self.green, self.blue], 1)

    @property
    def site_gains(self) -> Tensor:
        return torch.cat([self.red, self.green, self.green, self.blue], 1)

    @property
    def quad_gain(self) -> Tensor:
        return _quad_gain(self.red, self.green, self.blue)

    def encode(self, light: Tensor) -> Tensor:
        return light * (light.abs() + self.knee).rsqrt() * self.scale

    def decode(self, values: Tensor) -> Tensor:
        root = values / self.scale
        return root * (root.abs() + (root.square() + 4 * self.knee).sqrt()) / 2


def _quad_gain(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    """The gain that balances the mean of a gray thing's four sites."""
    return 4 / (1 / red + 2 / green + 1 / blue)
