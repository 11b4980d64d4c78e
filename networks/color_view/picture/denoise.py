"""Demosaics, denoises and fuses in one step.

Both cameras' detail is split into learned bands. In each cell, a network draws each luma band toward the mono camera's
as far as it trusts that, and then gates every band by how much of it is signal. The picture is the sum of what passes.
With no trust, that is the colour camera's own denoised picture.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.passes import PAINTED_PLANES
from duolens.networks.color_view.picture.bands import Bands, Overlap
from duolens.networks.color_view.picture.pyramid import HINTS, SCALES, Pyramid
from duolens.networks.layers import Conv, Head, ImageConv, conv_relu, double, double_smoothly

MAPS = 3  # trust, and each camera's share of the noise that earlier frames have left
CONDITIONS = 16


class Denoised(NamedTuple):
    painted: Tensor
    coarse: Tensor
    doubt: Tensor  # the log of the chroma error to expect, in the curve's units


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
        self.read_hints, self.read_maps = Conv(HINTS, width, 1, gain=0.5), Conv(MAPS, width, 1, gain=0.2)
        self.read_conditions = nn.Sequential(conv_relu(CONDITIONS, 32, 1), Conv(32, width, 1, gain=0.5))
        self.sixteenth = nn.Sequential(conv_relu(width, coarse, 2, 2), *(Gated(coarse) for _ in range(blocks)))
        self.coarsest = nn.Sequential(conv_relu(coarse, coarse, 2, 2), Conv(coarse, coarse, gain=0.5))
        merge: list[nn.Module] = [Gated(coarse) for _ in range(blocks)]
        self.merge = nn.Sequential(*(merge or [conv_relu(coarse, coarse)]), Conv(coarse, width, 1))
        last: list[nn.Module] = [Gated(width) for _ in range(2 * blocks)]
        self.eighth = nn.Sequential(*(last or [conv_relu(width, width)]))
        self.conclude = Head(width, 3 * SCALES + 9, 1, gain=0.1)

    def forward(self, cues: Tensor, coarse: Pyramid, conditions: Tensor) -> Tensor:
        cues = self.read_hints(coarse.all_hints()) + cues
        eighth = F.relu(self.read_maps(coarse.maps) + cues + self.read_conditions(conditions))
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


def trust_prior(bands: int) -> ImageConv:
    """Adds to the logits of the belief in the mono bands. It starts as a product with the trust."""
    layer = ImageConv(1, bands, 1)
    assert layer.bias is not None
    nn.init.constant_(layer.weight, 1.5)
    nn.init.constant_(layer.bias, 1.0)
    return layer


class EnergyGate(nn.Module):
    """A gate on each band, from the bands' energy and the context. At first it follows its own band's by `slope`."""

    def __init__(self, bands: int, width: int, slope: float) -> None:
        super().__init__()
        self.local, self.wide = Conv(bands, bands, 1, gain=0.02), Conv(width, bands, 1, gain=0.3)
        with torch.no_grad():
            self.local.weight[:, :, 0, 0] += slope * torch.eye(bands)

    def forward(self, energy: Tensor, context: Tensor, prior: Tensor | None = None) -> Tensor:
        return torch.sigmoid(self.logits(energy, context, prior))

    def logits(self, energy: Tensor, context: Tensor, prior: Tensor | None = None) -> Tensor:
        wide = self.wide(context) if prior is None else self.wide(context) + prior
        return self.local(energy) + double(wide.to(energy.dtype))


class LightDenoiser(nn.Module):
    """Touches each cell as seldom as it can: its gates are set by the bands' own energy and by the context."""

    def __init__(self, bands: Bands, width: int, tone: nn.Module) -> None:
        super().__init__()
        self.bands, self.tone, count = bands, tone, bands.count
        self.read_chroma, self.read_luma = (Conv(count, width, 2, 2, gain=0.3) for _ in range(2))
        self.read_energy, self.read_dissent = (Conv(count, width, 2, 2, gain=0.1) for _ in range(2))
        self.context = Context(width, width + 16, 0)
        self.trust = trust_prior(count)
        self.belief, self.luma_gate, self.chroma_gate = (EnergyGate(count, width, slope) for slope in (-0.1, 0.5, 0.3))

    def forward(self, color: Tensor, mono: Tensor, coarse: Pyramid, conditions: Tensor) -> Denoised:
        coarse = self.tone(coarse)
        luma, chroma, difference = self._split(color, mono)
        dissent = difference * difference
        sizes = torch.tanh(self.read_energy(luma * luma) + self.read_dissent(dissent))
        context = self.context(self.read_luma(luma) + self.read_chroma(chroma) + sizes, coarse, conditions)
        belief = self.belief(dissent, context, self.trust(coarse.log_trust))
        luma, chroma = self.bands.fuse(luma, chroma, belief * difference)
        return self.context.finish(self.bands.paint(*self._gate(luma, chroma, context)), context, coarse)

    def _split(self, color: Tensor, mono: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.bands.split(color, mono)

    def _gate(self, luma: Tensor, chroma: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return luma * self.luma_gate(luma * luma, context), chroma * self.chroma_gate(chroma * chroma, context)


class GuidedDenoiser(LightDenoiser):
    """In the dark, one cell's chroma is mostly noise. So this also asks its neighbours, and the far cleaner luma."""

    def __init__(self, bands: Bands, width: int, tone: nn.Module) -> None:
        super().__init__(bands, width, tone)
        count = bands.count
        self.widen_chroma = Overlap(count)
        self.energy_around, self.energy_of_luma = (
            Conv(count, count, groups=count, gain=0),
            Conv(count, count, 1, gain=0),
        )
        self.edges, self.edge_colors = Conv(count, count, 1), Conv(width, count, 1, gain=0)

    def _split(self, color: Tensor, mono: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        luma, chroma, difference = self.bands.split(color, mono)
        return luma, self.widen_chroma(chroma), difference

    def _gate(self, luma: Tensor, chroma: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        luma_energy, energy = luma * luma, chroma * chroma
        logits = (
            self.chroma_gate.logits(energy, context) + self.energy_around(energy) + self.energy_of_luma(luma_energy)
        )
        luma = luma * self.luma_gate(luma_energy, context)
        return luma, chroma * torch.sigmoid(logits) + self.edges(luma) * double(self.edge_colors(context))


class DeepDenoiser(nn.Module):
    """Also reasons about each cell, before and after it has seen the context."""

    def __init__(self, bands: Bands, width: int, tone: nn.Module) -> None:
        super().__init__()
        self.bands, self.tone, count = bands, tone, bands.count
        self.read_bands = Conv(2 * count, width, 1, gain=0.5)
        self.read_sizes = Conv(3 * count, width, 1, gain=0.5)
        self.before = Gated(width)
        self.down = Conv(width, width, 2, 2)
        self.context = Context(width, 2 * width, 1)
        self.up = Conv(width, width, 1, gain=0.5)
        self.after = nn.Sequential(Gated(width), Gated(width))
        self.trust = trust_prior(count)
        self.belief, self.luma_gate, self.chroma_gate = (Conv(width, count, 1, gain=0.3) for _ in range(3))
        self.correct = Head(width, sum(PAINTED_PLANES), 1, gain=0.02)

    def forward(self, color: Tensor, mono: Tensor, coarse: Pyramid, conditions: Tensor) -> Denoised:
        coarse = self.tone(coarse)
        luma, chroma, difference = self.bands.split(color, mono)
        sizes = torch.cat([luma.abs(), chroma.abs(), difference.abs()], 1)
        features = self.before(self.read_bands(torch.cat([luma, chroma], 1)) + self.read_sizes(sizes))
        context = self.context(self.down(features), coarse, conditions)
        features = self.after(features + double_smoothly(self.up(context)))
        belief = torch.sigmoid(self.belief(features) + double(self.trust(coarse.log_trust).to(features.dtype)))
        luma, chroma = self.bands.fuse(luma, chroma, belief * difference)
        luma, chroma = (
            luma * torch.sigmoid(self.luma_gate(features)),
            chroma * torch.sigmoid(self.chroma_gate(features)),
        )
        return self.context.finish(self.bands.paint(luma, chroma) + self.correct(features), context, coarse)
