"""Random draws for each image of a batch, made on the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Dice:
    """Each draw is (count, planes, 1, 1)."""

    count: int
    device: torch.device

    def between(self, low: float, high: float, planes: int = 1) -> Tensor:
        return torch.empty(self.count, planes, 1, 1, device=self.device).uniform_(low, high)

    def log_between(self, low: float, high: float, planes: int = 1) -> Tensor:
        return self.between(math.log(low), math.log(high), planes).exp()

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability

    def sometimes(self, probability: float, value: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
        return torch.where(self.chance(probability), value, otherwise)

    def mostly_small(self, limit: float, planes: int = 1) -> Tensor:
        return self.between(-1, 1, planes) ** 3 * limit

    def field(self, cells: tuple[int, int], size: Sequence[int], planes: int = 1) -> Tensor:
        """Smooth noise of about unit deviation, with `cells` hills along the sides."""
        return F.interpolate(torch.randn(self.count, planes, *cells, device=self.device), size, mode="bicubic")
