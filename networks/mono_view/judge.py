"""Fetches the matched colours and decides where they are false."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Conv, Head, Residual, conv_relu, double, positions
from duolens.networks.mono_view.align import gradient, misalignment, shift_view
from duolens.networks.mono_view.matcher import Match


class UNet(nn.Module):
    """Features at half the size of its input, from a wide context."""

    def __init__(self, inputs: int, widths: list[int]) -> None:
        super().__init__()
        width, *deeper = widths
        self.down = nn.Sequential(conv_relu(inputs, width, 3, 2), conv_relu(width, width))
        self.inner = nn.Sequential(UNet(width, deeper), Conv(deeper[0], width, 1)) if deeper else None
        self.merge = conv_relu(width, width) if deeper else Residual(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.merge(x if self.inner is None else x + double(self.inner(x))[:, :, : x.shape[2], : x.shape[3]])


class Transfer(NamedTuple):
    """The matched colours and how far to trust them, at the size of the match."""

    seen: Tensor
    in_view: Tensor
    trust: Tensor
    tone_trust: Tensor
    nudge: Tensor
    drop: Tensor
    features: Tensor
    context: Tensor  # at half that size


class Judge(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.look = Conv(8, width)
        self.recall = Conv(width, width, 1)
        self.context = UNet(width, [2 * width, 3 * width, 4 * width])
        self.narrow = Conv(2 * width, width, 1)
        self.merge = conv_relu(width, width)
        self.trust = Head(width, 2, 1, gain=0.3)

    def forward(self, mono: Tensor, view: Tensor, match: Match) -> Transfer:
        seen, valid = shift_view(view, match.disparity).split([3, 1], 1)
        luma, chroma = seen.split([1, 2], 1)
        in_view = (positions(mono.shape[3], mono) + 1 - match.disparity).clamp(0, 1) * valid
        sure = (match.confidence * match.confidence * in_view).detach()
        means = (torch.cat([mono, luma.detach()], 1) * (sure + 1e-3)).mean((2, 3), keepdim=True) + 1e-5
        exposed = mono * (means[:, 1:] / means[:, :1])
        nudge, drop = misalignment(exposed, luma, sure)
        step = gradient(match.disparity.detach(), 3) / 2
        cues = [exposed * 4 - 2, (luma - exposed) * 16, chroma * 8, match.confidence * 2, in_view * 2, step, nudge]
        local = F.relu(self.look(torch.cat(cues, 1).clamp(-4, 4)) + self.recall(match.features))
        context = self.context(local)
        local = self.merge(local + double(self.narrow(context)))
        trust, tone_trust = torch.sigmoid(self.trust(local)).split(1, 1)
        return Transfer(seen, in_view, trust * in_view, tone_trust * sure, nudge, drop, local, context)
