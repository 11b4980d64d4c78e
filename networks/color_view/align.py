"""Finds where the mono camera sees each pixel of the colour camera, and how far to trust it there.

All of it works in the aligned view: rows match, and the mono camera is on the left. A flow is (B, 2, h, w): the
disparity and the error across the rows, in working pixels.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Conv, Head, ImageConv, blur, conv_relu, double, double_smoothly, halve
from duolens.networks.mono_view.matcher import Matcher

GRADIENT_FLOOR = 0.01  # a variance in the curve, under which a gradient is taken for noise
LONGEST_STEP = 2.0  # in compared pixels; a Lucas-Kanade step means nothing beyond it
WINDOWS = 3
FAULTS = ("unmatched", "blurred")
CONDITIONS = 4


def _squashed(x: Tensor) -> Tensor:
    """Keeps small values and tames large ones, with their sign."""
    return x * (x.abs() + 1).rsqrt()


class Search(nn.Module):
    """The first flow, from a search along the rows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.matcher = Matcher(width)

    def forward(self, color: Tensor, mono: Tensor, reach: int) -> tuple[Tensor, Tensor, Tensor]:
        """The flow; and at half the size, its confidence and the mirrored logits of each disparity."""
        luma = (color[:, :1] + color[:, 2:]) * 0.25 + color[:, 1:2] * 0.5
        # The matcher takes its first view for the left one, so it sees both in a mirror.
        match = self.matcher(luma.flip(3), mono.flip(3), reach // 2)
        disparity = double_smoothly(match.disparity.flip(3) * 2)
        return torch.cat([disparity, torch.zeros_like(disparity)], 1), match.confidence.flip(3), match.logits


class Refined(NamedTuple):
    flow: Tensor
    trust: Tensor  # logits, at working size
    features: Tensor  # at an eighth of the working size


def lucas_kanade(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Steps (B, 2 × WINDOWS, h / 2, w / 2) from the sums of `compare`, and the log variances behind them.

    Each window's mean error is taken out first, because the two planes differ in brightness.
    """

    def covariances(means: Tensor) -> Tensor:
        error, gradients, products = means.split([1, 2, 5], 1)
        return products - torch.cat([error * gradients, gradients * gradients, error * error], 1)

    tight = halve(sums)
    near = covariances(blur(tight))
    windows = torch.stack([covariances(tight), near, double(blur(halve(near)))], 1)
    variances = F.relu(windows[:, :, 2:]) + GRADIENT_FLOOR
    steps = (windows[:, :, :2] / variances[:, :, :2]).clamp(-LONGEST_STEP, LONGEST_STEP)
    return steps.flatten(1, 2), variances.log().flatten(1, 2) / 2


class Refiner(nn.Module):
    """Moves a flow by a fraction of a pixel where the frames have texture, and spreads that to where they have none."""

    def __init__(self, width: int) -> None:
        super().__init__()
        coarse = width + 16
        self.read_pixels = ImageConv(5, width, 4, 2)
        self.read_windows = Conv(5 * WINDOWS + 3 + CONDITIONS, width, 1)
        self.quarter = nn.Sequential(conv_relu(width, coarse, 2, 2), conv_relu(coarse, coarse))
        self.eighth = nn.Sequential(conv_relu(coarse, coarse, 2, 2), conv_relu(coarse, coarse))
        self.merge = nn.Sequential(conv_relu(coarse, coarse), Conv(coarse, width, 1))
        self.decide = conv_relu(width, width)
        self.nudge = Head(width, 2, 1, gain=0.05)
        self.shares = Head(width, 2 * WINDOWS + 5, 1, gain=0.3)
        self.pixels = Head(width, 3 * 4, 1, gain=0.3)

    def forward(
        self, flow: Tensor, confidence: Tensor, sums: Tensor, color: Tensor, conditions: Tensor, pitch: Tensor
    ) -> Refined:
        """`pitch` is the number of compared pixels along a working pixel's side, and `confidence` is at half size."""
        flow = halve(flow) * pitch
        steps, variances = lucas_kanade(sums)
        roughness = _squashed(flow - blur(blur(flow)))
        windows = [steps, variances, roughness, confidence, conditions.expand(-1, -1, *flow.shape[2:])]
        pixels = torch.cat([_squashed(sums[:, :2]), 2 * color - 2], 1)
        half = F.relu(self.read_windows(torch.cat(windows, 1)) + self.read_pixels(pixels))
        quarter = self.quarter(half)
        eighth = self.eighth(quarter)
        half = self.decide(half + double(self.merge(quarter + double(eighth))))

        step_shares, weight, spreads = torch.sigmoid(self.shares(half)).split([2 * WINDOWS, 1, 4], 1)
        flow = flow + sum((steps * step_shares).split(2, 1)) + self.nudge(half)
        flow = _spread(flow, weight.square() + 1e-3, spreads)
        to_nearer, to_farther, trust = F.pixel_shuffle(self.pixels(half), 2).split(1, 1)
        return Refined(_snap(flow, to_nearer, to_farther) / pitch, trust, eighth)


def _spread(flow: Tensor, weight: Tensor, shares: Tensor) -> Tensor:
    """`flow` drawn toward its weighted means over a near and a far neighbourhood."""
    near = blur(torch.cat([flow * weight, weight], 1))
    far = double_smoothly(blur(blur(halve(near))))
    for sums, share in zip((near, far), shares.split(2, 1)):
        flow = flow + share * (sums[:, :2] / sums[:, 2:] - flow)
    return flow


def _snap(flow: Tensor, to_nearer: Tensor, to_farther: Tensor) -> Tensor:
    """`flow` at twice the size. At an outline a pixel joins the nearer or the farther surface, not one between."""
    disparity, across = double_smoothly(flow).split(1, 1)
    nearest, negated_farthest = double(F.max_pool2d(torch.cat([flow[:, :1], -flow[:, :1]], 1), 3, 1, 1)).split(1, 1)
    disparity = disparity + torch.sigmoid(to_nearer - 3) * (nearest - disparity)
    disparity = disparity - torch.sigmoid(to_farther - 3) * (negated_farthest + disparity)
    return torch.cat([disparity, across], 1)


class Inspector(nn.Module):
    """Judges the mono frame as a whole: a logit (B, 2, 1, 1) for each of FAULTS."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.planes = width + 16
        self.local = nn.Sequential(ImageConv(self.planes, 32, 1), nn.ReLU())
        self.overall = nn.Sequential(ImageConv(33, 32, 1), nn.ReLU(), ImageConv(32, len(FAULTS), 1))

    def forward(self, features: Tensor, trust: Tensor) -> Tensor:
        evidence = self.local(features.float()), torch.sigmoid(trust)
        return self.overall(torch.cat([planes.mean((2, 3), keepdim=True) for planes in evidence], 1))
