"""Doubles the resolution of chroma, from the colour camera where it is trusted and from the mono image elsewhere."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Conv, Head, Residual, blur, constant, conv_relu, double, stretch

REGRESSION_FLOOR = 2e-4


class Level(NamedTuple):
    chroma: Tensor
    chroma_detail: Tensor  # what this level added
    gray_detail: Tensor
    slope: Tensor  # of chroma against gray; like `features`, at half the size of chroma
    features: Tensor


def regress(gray: Tensor, both: Tensor) -> Tensor:
    """The slope of chroma against gray around each pixel, as in a guided filter. `both` is gray, then chroma."""
    means = blur(both)
    variance, covariance = (blur(both * gray) - means * means[:, :1]).split([1, 2], 1)
    return covariance / (variance + REGRESSION_FLOOR)


def likeness(difference: Tensor, tolerance: Tensor, peak: Tensor) -> Tensor:
    """Falls from (`peak` / `tolerance`)² to 0 as `difference`² passes `tolerance`. A Gaussian is no better."""
    weight = peak / (tolerance + difference * difference)
    return weight * weight


def shifted(planes: Tensor, across: int, down: int, edges: str = "constant") -> Tensor:
    """One node in a graph, where a pad and two slices are three."""
    return F.pad(planes, (across, -across, down, -down), mode=edges)


class Parts(NamedTuple):
    """What a level's chroma is made of."""

    gray: Tensor
    luma: Tensor  # as the colour camera saw it
    chroma: Tensor  # likewise
    base: Tensor  # the chroma of the level before, enlarged
    detail: Tensor  # of gray, over the level before
    mismatch: Tensor  # of `luma`, over gray
    surplus: Tensor  # of `chroma`, over `base`
    slope: Tensor


class Refiner(nn.Module):
    """The network only weighs candidate corrections, so it learns fast and is indifferent to hue."""

    controls = 12

    def __init__(self, inputs: int, width: int, *, denoise: bool = False) -> None:
        super().__init__()
        self.denoise = denoise
        self.stem = Conv(4, width, 4, 2)
        self.context = Conv(inputs, width, 1)
        self.body = nn.Sequential(nn.ReLU(), conv_relu(width, width), *[Residual(width)] * denoise)
        self.head = Head(width, self.controls + 16 * denoise, 1, gain=0.1)

    def forward(self, context: Tensor, coarse_gray: Tensor, coarse: Tensor, gray: Tensor, seen: Tensor) -> Level:
        """`context`, `coarse_gray` and the chroma `coarse` are at half the size of `gray` and of the YCbCr `seen`."""
        slope = regress(coarse_gray, torch.cat([coarse_gray, coarse], 1))
        base_gray, base = (stretch(planes, *gray.shape[2:]) for planes in (coarse_gray, coarse))
        luma, chroma = seen.split([1, 2], 1)
        parts = Parts(gray, luma, chroma, base, gray - base_gray, luma - gray, chroma - base, slope)
        cues = (torch.cat([parts.detail, parts.mismatch, parts.surplus], 1) * 16).clamp(-4, 4)
        features = self.body(self.stem(cues) + self.context(context))
        controls = self.head(features)
        added = self.blend(controls[:, : self.controls] if self.denoise else controls, parts)
        if self.denoise:
            near, wide, free = F.pixel_shuffle(controls[:, self.controls :], 2).split([1, 1, 2], 1)
            calmer = blur(added)
            added = added + (calmer - added) * near + (blur(calmer) - calmer) * wide + free / 64
        return Level(base + added, added, parts.detail, slope, features)

    def blend(self, controls: Tensor, parts: Parts) -> Tensor:
        """Where the match is slightly off, its luma is off too, and the slope says what that does to chroma."""
        take, guide, align = F.pixel_shuffle(controls, 2).split(1, 1)
        take = torch.sigmoid(take)
        along_slope = parts.detail * (guide + 1 - take) - parts.mismatch * take * align
        return take * parts.surplus + double(parts.slope) * along_slope


class SamplingRefiner(Refiner):
    """Also takes from the four pixels beside the match, as far as their luma is like the mono pixel's.

    That mends small errors of alignment, and averages noise away without crossing edges.
    """

    controls = 9

    def blend(self, controls: Tensor, parts: Parts) -> Tensor:
        shares = (controls + constant(_usual_controls, controls.device)).clamp(-11, 8)
        take, guide, align, logarithms = shares.split([4, 1, 1, 3], 1)
        tolerance, priors = logarithms.split([1, 2], 1)
        tolerance, across, down = map(double, torch.cat([tolerance, tolerance + priors / 2], 1).exp().split(1, 1))
        weight = likeness(parts.mismatch.detach(), tolerance, tolerance)
        chroma, mismatch = parts.chroma * weight, parts.mismatch * weight
        for x, y, peak in ((-1, 0, across), (1, 0, across), (0, -1, down), (0, 1, down)):
            difference = shifted(parts.luma, x, y, "replicate") - parts.gray
            share = likeness(difference.detach(), tolerance, peak)
            chroma = chroma + shifted(parts.chroma, x, y, "replicate") * share
            weight, mismatch = weight + share, mismatch + difference * share
        whole = weight + F.pixel_shuffle((-take).exp(), 2)
        along_slope = parts.detail * double(guide) - (parts.detail * weight + mismatch * double(align)) / whole
        return (chroma - weight * parts.base) / whole + double(parts.slope) * along_slope


def _usual_controls() -> Tensor:
    """What the controls are when the network says nothing."""
    take = [-0.4] * 4  # a logit for each pixel of a 2×2 block
    guide, align = 1, 0
    log_tolerance = -6  # of the squared difference in luma
    log_prior_across, log_prior_down = -1.2, -1.6  # a neighbour's weight beside the match's own
    return torch.tensor([*take, guide, align, log_tolerance, log_prior_across, log_prior_down])[:, None, None]


class Spreader(nn.Module):
    """Pixels that are sure of their colour lend it to neighbours of a like gray, `step` pixels away."""

    def __init__(self, width: int, step: int) -> None:
        super().__init__()
        self.step = step
        self.head = Head(width, 12, 1, gain=0.1)

    def forward(self, level: Level, gray: Tensor) -> Level:
        logarithms = self.head(level.features).clamp(-6, 6) + constant(_usual_spreading, gray.device)
        kept, lent, tolerance = F.pixel_shuffle(logarithms.exp(), 2).split(1, 1)
        around = torch.cat([gray, level.chroma * lent, lent], 1)
        for x, y in ((self.step, 0), (0, self.step)):
            around = torch.cat([shifted(around, x, y), around, shifted(around, -x, -y)], 1)
        grays, loans = around.reshape(-1, 9, 4, gray.shape[2], gray.shape[3]).split([1, 3], 2)
        tolerance = tolerance[:, None]
        loans = (loans * likeness(grays - gray[:, None], tolerance, tolerance)).flatten(2)
        total = constant(_nine_ones, gray.device) @ loans  # a quarter of ReduceSum's time in ONNX Runtime
        chroma, weight = total.reshape(-1, 3, gray.shape[2], gray.shape[3]).split([2, 1], 1)
        change = (chroma - level.chroma * weight) / (weight + kept)
        return level._replace(chroma=level.chroma + change, chroma_detail=level.chroma_detail + change)


def _nine_ones() -> Tensor:
    return torch.ones(1, 9)


def _usual_spreading() -> Tensor:
    """What the logarithms are when the network says nothing, for each pixel of a 2×2 block."""
    kept, lent, tolerance = 1.5, -2, -6
    return torch.tensor([kept] * 4 + [lent] * 4 + [tolerance] * 4)[:, None, None]
