"""The guided upsample of `fast` and `quality`. `Lines` makes its coefficients, and `Paint` applies them."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import to_rgb
from duolens.networks.graph import Graph
from duolens.networks.layers import Head, blur, double, halve, smooth
from duolens.networks.mono_view.graphs import upsample_graph
from duolens.networks.mono_view.refine import Level
from duolens.networks.mono_view.tone import Tone
from duolens.networks.packing import Packing
from duolens.networks.resample import enlarge
from duolens.runtime.model.spec import NOISE_CEILING

COEFFICIENTS = Packing(offset=3, slope=3, calm=1)


class Lines(nn.Module):
    """Turns chroma and tone into lines in the mono value, which hold their edges at any larger size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = Head(width, 4, 1, gain=0.1)
        self.sharpen = nn.Parameter(torch.tensor(0.2))
        self.calm_by_cell = nn.Parameter(torch.tensor(0.0))

    def forward(
        self,
        level: Level,
        mono: Tensor,
        half_mono: Tensor,
        mismatch: Tensor,
        tone: Tone,
        tangent: Tensor,
        share: Tensor,
        cell: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The coefficients for `Paint`, with `share` of the tone change; and how much fine gray detail there is."""
        near, wide, rescue, calm = self.head(level.features).split(1, 1)
        variance = blur(halve(level.gray_detail * level.gray_detail))
        covariance = blur(halve(level.chroma_detail * level.gray_detail))
        slope = covariance * ((near + 0.5) / (variance + 1e-4)) + level.slope * (wide + 0.4)

        gain, lift = tangent.split(1, 1)
        luma_slope = share * (gain - 1) + 1
        # Where the mono camera clips, the colour camera's luma stands in.
        luma_offset = share * lift + F.relu(half_mono * 10 - 9) * torch.sigmoid(rescue - 1) * mismatch
        slope = slope * gain.detach()

        sharpening = self.sharpen * (1 - cell[0] * cell[0])  # against the blur of shrinking and enlarging
        chroma = level.chroma + sharpening * level.chroma_detail
        chroma = chroma - double(slope) * (mono + sharpening * level.gray_detail)
        mixing = tone.retinting(share)
        offsets = to_rgb(torch.cat([double(luma_offset), chroma], 1), mixing)
        slopes = to_rgb(torch.cat([luma_slope, slope], 1), mixing)
        smooth_planes = double(torch.cat([slopes, torch.sigmoid(calm + self.calm_by_cell * cell[0])], 1))
        return torch.cat([offsets, smooth_planes], 1), (variance.detach() + 1e-8).sqrt()


class Paint(nn.Module):
    """Each of R, G and B is a line in the denoised mono value. It has no weights."""

    def forward(self, mono: Tensor, coefficients: Tensor, cell: Tensor) -> Tensor:
        line = COEFFICIENTS.unpack(enlarge(coefficients, cell, mono))
        noise = (mono - smooth(mono)).clamp(-NOISE_CEILING / 255, NOISE_CEILING / 255)
        return torch.addcmul(line.offset, line.slope, mono - line.calm * noise)

    def graphs(self) -> list[Graph]:
        return [upsample_graph("paint", self, COEFFICIENTS.planes, halo=1)]
