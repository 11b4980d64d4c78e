"""Demosaics, denoises and fuses in one step.

Both cameras' detail is split into learned bands. A network sets a gate on each band of each cell, and the picture is
the sum of what passes. With the mono bands shut, that is the colour camera's own denoised picture.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.passes import PAINTED_PLANES, local_means
from duolens.networks.layers import Conv, Head, blur, conv_relu, double, halve
from duolens.runtime.model.color_view import CELL

CELL_PLANES = 2 * CELL * CELL
MAPS = 3  # trust, and each camera's share of the noise that earlier frames have left
SCALES = 3
HINTS = 3 * SCALES + 6 + MAPS
CONDITIONS = 16


class Bands(nn.Conv2d):
    """Filters over the 8×8 pixels around each cell that give nothing for a flat colour."""

    def __init__(self, count: int) -> None:
        super().__init__(CELL_PLANES, count, 2)
        nn.init.normal_(self.weight, std=1 / (2 * CELL))
        with torch.no_grad():  # each band starts as one camera's, so that a gate can choose between them
            self.weight[: count * 5 // 8, CELL_PLANES // 2 :] = 0
            self.weight[count * 5 // 8 :, : CELL_PLANES // 2] = 0

    def forward(self, cells: Tensor) -> Tensor:
        parts = self.weight.split([4, 8, 4, 16], 1)  # red, green, blue and mono
        weight = torch.cat([part - part.mean((1, 2, 3), keepdim=True) for part in parts], 1)
        if torch.jit.is_tracing():  # an engine is fastest with plain constants for weights
            weight = torch.from_numpy(weight.detach().numpy())
        if self.training:
            cells = cells.contiguous(memory_format=torch.channels_last)
        return F.conv2d(cells, weight, self.bias)


class Pyramid(NamedTuple):
    """What the bands cannot see, at an eighth of the full size."""

    colors: Tensor  # luma, R - G and B - G
    details: Tensor  # of the same, at each of SCALES
    hints: Tensor


def pyramid(means: Tensor, maps: Tensor) -> Pyramid:
    eighth = halve(local_means(means))
    soft = blur(eighth)
    softer = blur(blur(soft))
    softest = blur(double(blur(blur(halve(softer[:, :3])))))
    fine, middle = eighth - soft, soft - softer
    details = torch.cat([fine[:, :3], middle[:, :3], softer[:, :3] - softest], 1)
    luma, chroma, mono = soft.split([1, 2, 1], 1)
    luma = F.relu(luma) + 0.25
    tones = [chroma / luma, F.relu(mono).add(0.25).div(luma).log(), luma.log() - 1.5]
    return Pyramid(
        eighth[:, :3], details, torch.cat([3 * details, 3 * fine[:, 3:], 3 * middle[:, 3:], *tones, maps], 1)
    )


class Denoised(NamedTuple):
    painted: Tensor
    coarse: Tensor
    doubt: Tensor  # the log of the chroma error to expect, in the curve's units


def _enlarged(planes: Tensor) -> Tensor:
    return F.interpolate(planes, scale_factor=2.0, mode="bilinear")


class Gated(nn.Module):
    """A residual block whose neighbourhood costs one filter per plane."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = nn.Sequential(Conv(width, width, 1), Conv(width, width, groups=width))
        self.gate = nn.Sequential(Conv(width, width, 1), Conv(width, width, groups=width), nn.Sigmoid())
        self.mix = Conv(width, width, 1, gain=0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(self.value(x) * self.gate(x))


class Context(nn.Module):
    """A U-Net from an eighth of the full size down to a thirty-second."""

    def __init__(self, width: int, coarse: int, blocks: int) -> None:
        super().__init__()
        self.read_hints = Conv(HINTS, width, 1, gain=0.5)
        self.read_conditions = nn.Sequential(conv_relu(CONDITIONS, 32, 1), Conv(32, width, 1, gain=0.5))
        self.sixteenth = nn.Sequential(conv_relu(width, coarse, 2, 2), *(Gated(coarse) for _ in range(blocks)))
        self.coarsest = nn.Sequential(conv_relu(coarse, coarse, 2, 2), Conv(coarse, coarse, gain=0.5))
        merge = [Gated(coarse) for _ in range(blocks)] or [conv_relu(coarse, coarse)]
        self.merge = nn.Sequential(*merge, Conv(coarse, width, 1))
        self.eighth = nn.Sequential(*([Gated(width) for _ in range(2 * blocks)] or [conv_relu(width, width)]))
        self.conclude = Head(width, 3 * SCALES + 9, 1, gain=0.1)

    def forward(self, cues: Tensor, hints: Tensor, conditions: Tensor) -> Tensor:
        eighth = F.relu(self.read_hints(hints) + cues + self.read_conditions(conditions))
        sixteenth = self.sixteenth(eighth)
        return self.eighth(eighth + double(self.merge(sixteenth + double(self.coarsest(sixteenth)))))

    def finish(self, painted: Tensor, context: Tensor, pyramid: Pyramid) -> Denoised:
        """Adds the coarse picture, whose details are gated as the bands are."""
        gates, correction, slopes, shares, doubt = self.conclude(context).split([3 * SCALES, 3, 2, 3, 1], 1)
        noise = sum((pyramid.details * torch.sigmoid(2 * gates)).split(3, 1))
        coarse = torch.cat(
            [pyramid.colors - noise + 0.1 * correction, pyramid.colors, slopes, torch.sigmoid(2 * shares)], 1
        )
        return Denoised(painted, coarse, doubt)


class LightDenoiser(nn.Module):
    """Touches each cell as seldom as it can: its gates are set by the bands' own energy and by the context."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.bands = Bands(bands)
        self.read_bands = Conv(bands, width, 2, 2, gain=0.3)
        self.read_energy = Conv(bands, width, 2, 2, gain=0.1)
        self.context = Context(width, width + 16, 0)
        self.local_gates = Conv(bands, bands, 1, gain=0.03)
        self.context_gates = Conv(width, bands, 1, gain=0.3)
        self.paint = Head(bands, sum(PAINTED_PLANES), 1, gain=0.1)

    def forward(self, cells: Tensor, coarse: Pyramid, conditions: Tensor) -> Denoised:
        bands = self.bands(cells).to(self.paint.precision)
        energy = bands * bands
        context = self.context(self.read_bands(bands) + torch.tanh(self.read_energy(energy)), coarse.hints, conditions)
        gates = torch.sigmoid(self.local_gates(energy) + double(self.context_gates(context)))
        return self.context.finish(self.paint(bands * gates), context, coarse)


class DeepDenoiser(nn.Module):
    """Also reasons about each cell, before and after it has seen the context."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.bands = Bands(bands)
        self.read_bands = Conv(bands, width, 1, gain=0.5)
        self.read_sizes = Conv(bands, width, 1, gain=0.5)
        self.before = Gated(width)
        self.down = Conv(width, width + 16, 2, 2)
        self.context = Context(width + 16, 2 * width, 1)
        self.up = Conv(width + 16, width, 1, gain=0.5)
        self.after = nn.Sequential(Gated(width), Gated(width))
        self.gates = Conv(width, bands, 1, gain=0.3)
        self.paint = Head(bands, sum(PAINTED_PLANES), 1, gain=0.1)
        self.correct = Head(width, sum(PAINTED_PLANES), 1, gain=0.02)

    def forward(self, cells: Tensor, coarse: Pyramid, conditions: Tensor) -> Denoised:
        bands = self.bands(cells).to(self.paint.precision)
        features = self.before(self.read_bands(bands) + self.read_sizes(bands.abs()))
        context = self.context(self.down(features), coarse.hints, conditions)
        features = self.after(features + _enlarged(self.up(context)))
        gates = torch.sigmoid(self.gates(features))
        return self.context.finish(self.paint(bands * gates) + self.correct(features), context, coarse)
