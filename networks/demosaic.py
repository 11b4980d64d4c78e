"""Demosaicking of a clean mosaic, for `fast` and `quality`."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Conv, ImageConv, Residual, bilinear_filters


class Gated(nn.Module):
    """A residual block that multiplies, as a choice between interpolating along rows and along columns must."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.gate = Conv(width, width, gain=0.7), Conv(width, width, gain=0.7)
        self.mix = Conv(width, width, 1, gain=0.03)

    def forward(self, x: Tensor) -> Tensor:
        change = self.mix(self.value(x) * self.gate(x).tanh())
        return x.to(change.dtype) + change


class QuadDemosaic(nn.Module):
    """A learned linear filter plus a residual network, both on the 2×2 quads.

    A `thorough` one has a gated block, and looks at the mosaic twice: as it is, and upside down.
    """

    def __init__(self, width: int, blocks: int, *, thorough: bool = False) -> None:
        super().__init__()
        self.halo, self.thorough = 4 * blocks + 4 + 4 * thorough, thorough
        self.linear = ImageConv(1, 12, 6, 2)
        self.stem = ImageConv(1, width, 6, 2)
        self.body = nn.Sequential(*(Residual(width) for _ in range(blocks)), Conv(width, 12, gain=0.1))
        self.gated = Gated(width) if thorough else nn.Identity()
        with torch.no_grad():
            self.linear.weight.copy_(bilinear_filters(2))
            assert self.linear.bias is not None
            self.linear.bias.zero_()
            self.stem.weight -= self.stem.weight.mean((2, 3), keepdim=True)
        missing = torch.ones(1, 12, 1, 1)
        missing[:, [0, 5, 6, 11]] = 0
        self.missing: Tensor
        self.register_buffer("missing", missing, persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        """RGB (B, 3, H, W) from an RGGB mosaic (B, 1, H, W), both in 0..1."""
        if self.training or not self.thorough:
            return self._look(raw)
        # A border of one pixel puts red in the first corner of the turned mosaic.
        upright, turned = F.pad(raw, (0, 2, 0, 2), "reflect"), F.pad(raw, (1, 1, 1, 1), "reflect").flip(2, 3)
        looks, count = self._look(torch.cat([upright, turned])), raw.shape[0]
        return (looks[:count, :, :-2, :-2] + looks[count:, :, 1:-1, 1:-1].flip(2, 3)) / 2

    def _look(self, raw: Tensor) -> Tensor:
        centred = raw - 0.5
        features = self.stem(centred * 8)
        for index, layer in enumerate(self.body):
            features = layer(self.gated(features) if index == len(self.body) // 2 else features)
        guess = self.linear(centred) + features.float() / 16 + 0.5
        measured = F.pixel_unshuffle(raw, 2).repeat(1, 3, 1, 1)
        return F.pixel_shuffle(measured + self.missing * (guess - measured), 2)
