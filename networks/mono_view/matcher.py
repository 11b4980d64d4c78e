"""Finds where the colour camera sees each mono pixel."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Conv, Head, ImageConv, conv_relu, double, positions

BEHIND = 2  # candidates below zero disparity, for cameras that turn in a little


class Match(NamedTuple):
    """At half the size of the views, and in pixels of that size."""

    disparity: Tensor
    confidence: Tensor
    logits: Tensor  # (B, H, W, candidates), the farthest shift first
    features: Tensor  # of the mono view


def row_correlation(mono: Tensor, color: Tensor, reach: int, behind: int = 0) -> Tensor:
    """Dot products (B, H, W, reach + behind) of features, for disparities from reach - 1 down to -behind.

    With one more query than keys, a reshape of the row-by-row product shears its diagonals into columns.
    """
    batch, _, height, width = mono.shape
    keys = F.pad(color, (reach - 1, behind)).permute(0, 2, 1, 3)
    queries = F.pad(mono, (0, reach + behind)).permute(0, 2, 1, 3)
    # Flattening keeps ONNX Runtime from merging the two transposes into one slow one.
    products = queries.flatten(0, 1).transpose(1, 2) @ keys.flatten(0, 1)
    sheared = products.reshape(batch, height, keys.shape[3], queries.shape[3])
    return sheared[..., : reach + behind][:, :, :width]


def geodesic_affinities(edges: Tensor) -> tuple[Tensor, Tensor]:
    """How strongly pixels connect along rows (B, H, W, W) and columns (B, W, H, H), given edge logits (B, 2, H, W)."""

    def along_last_axis(resistance: Tensor) -> Tensor:
        steps = positions(resistance.shape[2], resistance)
        distance = resistance @ (steps[:, None] <= steps).float()  # CumSum is slow in TensorRT 10.3
        return torch.softmax(-(distance[..., None] - distance[:, :, None]).abs(), -1)

    resistance = torch.sigmoid(edges - 3.5) * 8
    return along_last_axis(resistance[:, 0]), along_last_axis(resistance[:, 1].transpose(1, 2))


def spread(values: Tensor, affinities: tuple[Tensor, Tensor]) -> Tensor:
    """Edge-aware smoothing of `values` (B, H, W, C): along rows, then along columns."""
    rows, columns = affinities
    return (columns @ (rows @ values).transpose(1, 2)).transpose(1, 2)


class Matcher(nn.Module):
    """Correlates learned features along rows, and lets neighbours on the same surface vote.

    No weight belongs to a particular disparity, so the search range is free at run time.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        first = ImageConv(1, width, 6, 2)
        self.stem = nn.Sequential(first, nn.ReLU(inplace=True))
        self.coarse = nn.Sequential(conv_relu(width, 2 * width, 3, 2), conv_relu(2 * width, 2 * width))
        self.context = Conv(2 * width, width, 1)
        self.local = Conv(width, width, 1)
        self.describe = Head(width, width)
        self.edges = Head(2 * width, 2, gain=0.3)
        self.weights = nn.Parameter(torch.tensor([0.4, 0.6, 0.3, 0.2]))
        with torch.no_grad():
            first.weight -= first.weight.mean((2, 3), keepdim=True)

    def forward(self, mono: Tensor, luma: Tensor, reach: int) -> Match:
        """Match `mono` with the colour camera's `luma`, both (B, 1, H, W), over `reach` half-size pixels."""
        views = torch.cat([mono, luma])
        fine = self.stem(views * (4 / (views.mean((2, 3), keepdim=True) + 0.05)) - 4)
        coarse = self.coarse(fine)
        descriptors = self.describe(F.relu(self.local(fine) + double(self.context(coarse))))
        descriptors = descriptors * (descriptors.square().sum(1, keepdim=True) + 1).rsqrt()
        count = mono.shape[0]
        own, voted, pooled, prior = self.weights * 16
        cost = row_correlation(descriptors[:count] * own, descriptors[count:], reach, BEHIND)

        batch, height, width, candidates = cost.shape
        row_pairs = cost.reshape(batch, height // 2, 2, -1).sum(2).reshape(batch, height // 2, width // 2, -1)
        repeat = (positions(candidates, cost)[:, None] == positions(candidates, cost)).float().repeat(1, 2)
        cell_cost = row_pairs @ repeat.T
        affinities = geodesic_affinities(self.edges(coarse[:count]))
        steps = positions(candidates, cost)
        slant = torch.softmax(-(steps[:, None] - steps).abs().clamp_max(20) * 1.5, 0)
        nearby = spread(cell_cost, affinities)
        belief = torch.softmax(nearby * (voted / 16) + cell_cost * 0.1, -1)
        support = (spread(belief, affinities) @ slant + 1e-3).log() * (prior / 4) + nearby * (pooled / 32)
        support = torch.cat([support, support], 3).reshape(batch, height // 2, 1, -1)
        logits = (cost.reshape(batch, height // 2, 2, -1) + support).reshape(batch, height, width, candidates)

        # The mean near the peak: the mean of two distant peaks would be a third, wrong surface.
        peak = logits.argmax(-1, keepdim=True).float().clamp_min(1).minimum(steps[-2])
        around = peak + (positions(3, peak) - 1)
        mass = torch.softmax(logits, -1).gather(-1, around.long()).permute(0, 3, 1, 2)
        confidence = mass.sum(1, keepdim=True)
        index = peak.reshape(confidence.shape) + (mass[:, 2:] - mass[:, :1]) / confidence
        return Match(steps[-1] - BEHIND - index, confidence, logits, fine[:count])
