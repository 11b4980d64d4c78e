"""What the bands cannot see: the picture at an eighth of the full size, and how the mono camera's tone differs."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.passes import local_means
from duolens.networks.layers import ImageConv, blur, double, halve

UNTRUSTED_LEAD = 0.3  # the most by which the log of the mono frame's brightness may lead or lag, with no trust
LEAST_TRUST = 0.01
SCALES = 3
HINTS = 3 * SCALES + 6


class Pyramid(NamedTuple):
    colors: Tensor  # luma, R - G and B - G
    details: Tensor  # of the same, at each of SCALES
    hints: Tensor  # all but the next two
    brighter_by: Tensor  # the log of the mono frame's brightness over the colour frame's
    brightness: Tensor
    maps: Tensor
    log_trust: Tensor

    def all_hints(self) -> Tensor:
        return torch.cat([self.hints, self.brighter_by, self.brightness], 1)


def pyramid(means: Tensor, maps: Tensor) -> Pyramid:
    eighth = halve(local_means(means))
    soft = blur(eighth)
    softer = blur(blur(soft))
    fine, middle = eighth - soft, soft - softer
    details = torch.cat([fine[:, :3], middle[:, :3], softer[:, :3] - _blur_widely(softer[:, :3])], 1)
    luma, chroma, mono = soft.split([1, 2, 1], 1)
    luma = F.relu(luma) + 0.25
    # Where it is not trusted, a far brighter mono frame shows another thing, and would lift a shadow.
    brighter_by = F.relu(mono).add(0.25).div(luma).log().minimum(_most_lead(maps))
    hints = torch.cat([3 * details, 3 * fine[:, 3:], 3 * middle[:, 3:], chroma / luma], 1)
    log_trust = (maps[:, :1] + LEAST_TRUST).log()
    return Pyramid(eighth[:, :3], details, hints, brighter_by, luma.log() - 1.5, maps, log_trust)


def _blur_widely(planes: Tensor) -> Tensor:
    return blur(double(blur(blur(halve(planes)))))


def _most_lead(maps: Tensor) -> Tensor:
    return UNTRUSTED_LEAD + (1 - UNTRUSTED_LEAD) * maps[:, :1]


class BoundedLag(nn.Module):
    """Where it is not trusted, a far darker mono frame is covered, and would sink a shadow."""

    def forward(self, coarse: Pyramid) -> Pyramid:
        return coarse._replace(brighter_by=coarse.brighter_by.maximum(-_most_lead(coarse.maps)))


class LocalTone(nn.Module):
    """Keeps the brightness of wide areas the colour camera's own.

    A covered mono lens and a plain shadow are both flat, so they earn each other's trust. A wide difference of
    brightness may therefore only change the belief in the mono camera's detail.
    """

    def __init__(self) -> None:
        super().__init__()
        self.distrust = ImageConv(1, 1, 1)
        for parameter in self.distrust.parameters():
            nn.init.zeros_(parameter)

    def forward(self, coarse: Pyramid) -> Pyramid:
        wide = _blur_widely(blur(blur(coarse.brighter_by)))
        log_trust = coarse.log_trust - self.distrust(wide.abs())
        return coarse._replace(brighter_by=coarse.brighter_by - wide, log_trust=log_trust)
