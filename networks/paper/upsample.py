"""The coarse-to-fine network: Dong & Li, section 4.2."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import to_rgb
from duolens.networks.graph import Graph
from duolens.networks.mono_view.graphs import upsample_graph
from duolens.networks.paper.resnet import FILTERS, resnet

HALO = 8  # in working pixels


class CoarseToFine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.chroma = resnet(1)
        self.gray = resnet(1)
        self.joint = resnet(2 * FILTERS, 1)

    def correct(self, mono: Tensor, rough: Tensor) -> Tensor:
        """Equation 2. The last layer has one filter, so Cb and Cr pass through in turn."""
        guide = self.gray(mono * 4 - 2)
        planes = torch.cat(rough.split(1, 1))
        residue = self.joint(torch.cat([self.chroma(planes * 8), torch.cat([guide, guide])], 1))
        return rough + torch.cat([residue[: mono.shape[0]], residue[mono.shape[0] :]], 1) / 64

    def forward(self, mono: Tensor, chroma: Tensor, cell: Tensor) -> Tensor:
        return to_rgb(torch.cat([mono, self.correct(mono, rough_chroma(chroma, cell))], 1))

    def graphs(self) -> list[Graph]:
        return [upsample_graph("upsample", self, 2, path="fused", halo=HALO)]


def rough_chroma(chroma: Tensor, cell: Tensor) -> Tensor:
    return F.interpolate(chroma, [chroma.shape[2] * cell.shape[0], chroma.shape[3] * cell.shape[0]], mode="bicubic")
