"""The guided upsample of `fast` and `quality`. It has no weights."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from duolens.networks.graph import Graph
from duolens.networks.layers import smooth
from duolens.networks.mono_view.graphs import upsample_graph
from duolens.networks.packing import Packing
from duolens.networks.resample import enlarge
from duolens.runtime.model.spec import NOISE_CEILING

COEFFICIENTS = Packing(offset=3, slope=3, calm=1)


class Paint(nn.Module):
    """Each of R, G and B is a line in the denoised mono value."""

    def forward(self, mono: Tensor, coefficients: Tensor, cell: Tensor) -> Tensor:
        line = COEFFICIENTS.unpack(enlarge(coefficients, cell, mono))
        noise = (mono - smooth(mono)).clamp(-NOISE_CEILING / 255, NOISE_CEILING / 255)
        return torch.addcmul(line.offset, line.slope, mono - line.calm * noise)

    def graphs(self) -> list[Graph]:
        return [upsample_graph("paint", self, COEFFICIENTS.planes, halo=1)]
