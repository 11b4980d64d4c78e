"""The learned bands of each cell: from the two cameras' samples, and back to the painted planes."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.passes import PAINTED_PLANES
from duolens.networks.layers import Conv, Head
from duolens.runtime.model.color_view import CELL

CELL_PLANES = CELL * CELL
MOSAIC_COLORS = (4, 8, 4)  # the planes of a cell that are red, green and blue


def _cosines() -> Tensor:
    """The orthonormal cosine basis (16, 4, 4) of a cell."""
    steps = torch.arange(CELL).float()
    waves = F.normalize(torch.cos((steps + 0.5) * steps[:, None] * (math.pi / CELL)), dim=1)
    return (waves[:, None, :, None] * waves[None, :, None, :]).flatten(0, 1)


def _negated(planes: Tensor) -> Tensor:
    """In a graph, a convolution: ONNX Runtime would leave its blocked layout to subtract, at a fifth of the time."""
    if not torch.jit.is_tracing():
        return -planes
    count = int(planes.shape[1])
    return F.conv2d(planes, torch.from_numpy(np.full((count, 1, 1, 1), -1, np.float32)), groups=count)


class Filters(Conv):
    """Filters over the 8×8 pixels around each cell that give nothing for a flat colour."""

    def __init__(self, windows: Tensor, colors: tuple[int, ...]) -> None:
        """They start as `windows` (count, 1, 8, 8). `colors` groups the planes of a cell."""
        super().__init__(CELL_PLANES, len(windows), 2)
        self.padding, self.colors = (0, 0), colors
        assert self.bias is not None
        with torch.no_grad():
            self.weight.copy_(F.pixel_unshuffle(F.pixel_unshuffle(windows, 2), 2))
            self.bias.zero_()

    def forward(self, cells: Tensor) -> Tensor:
        weight = torch.cat([part - part.mean((1, 2, 3), keepdim=True) for part in self.weight.split(self.colors, 1)], 1)
        if torch.jit.is_tracing():  # an engine is fastest with plain constants for weights
            weight = torch.from_numpy(weight.detach().numpy())
        if self.training:
            cells = cells.contiguous(memory_format=torch.channels_last)
        return F.conv2d(cells, weight, self.bias)


class Overlap(nn.Module):
    """Lets a cell's bands reach into its neighbours too, as those of a lapped transform do."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.spill = Conv(count, count, gain=0.01)

    def forward(self, bands: Tensor) -> Tensor:
        return bands + self.spill(bands)


class Bands(nn.Module):
    """`count` bands of luma from each camera, and as many of chroma. Luma starts as a cosine transform."""

    def __init__(self, count: int, *, overlap: bool) -> None:
        super().__init__()
        self.count = count
        luma, chroma = (torch.randn(count, 1, 2 * CELL, 2 * CELL) / (2 * CELL) for _ in range(2))
        luma[:CELL_PLANES] = F.pad(_cosines(), (CELL // 2,) * 4)[:, None]
        self.luma, self.chroma = Filters(luma, MOSAIC_COLORS), Filters(chroma, MOSAIC_COLORS)
        self.mono = Filters(luma, (CELL_PLANES,))
        self.unmix = Conv(count, count, 1, gain=0.05)
        self.overlap_luma, self.overlap_chroma = (Overlap(count) if overlap else nn.Identity() for _ in range(2))
        self.paint_luma, self.paint_chroma = (Head(count, sum(PAINTED_PLANES), 1, gain=0.03) for _ in range(2))
        with torch.no_grad():
            self.paint_luma.weight[:CELL_PLANES, :CELL_PLANES, 0, 0] = _cosines().flatten(1).T

    def split(self, color: Tensor, mono: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The colour camera's luma and chroma, and by how much the mono camera's luma differs."""
        luma, precision = self.luma(color), self.unmix.precision
        return luma.to(precision), self.chroma(color).to(precision), (self.mono(mono) + _negated(luma)).to(precision)

    def fuse(self, luma: Tensor, chroma: Tensor, correction: Tensor) -> tuple[Tensor, Tensor]:
        """A mosaic mixes fine luma into chroma, so better luma corrects chroma too."""
        return luma + correction, chroma + self.unmix(correction)

    def paint(self, luma: Tensor, chroma: Tensor) -> Tensor:
        return self.paint_luma(self.overlap_luma(luma)) + self.paint_chroma(self.overlap_chroma(chroma))
