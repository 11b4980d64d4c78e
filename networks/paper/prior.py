"""The gray-colour correspondence prior: Dong & Li, section 3."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import to_ycbcr
from duolens.networks.graph import Graph, working
from duolens.networks.layers import blur, positions

PATCH = 7  # the paper's 30 pixels, at 1/5 size
SIMILAR_GRAY = 2 / 255  # the paper's ε, here as an RMS difference


def prior_violation(ycbcr: Tensor, reach: int) -> Tensor:
    """J^MD (B, 1, H, W) in 0..255: the largest chroma distance to a similar gray patch within `reach` on the left."""
    source = positions(ycbcr.shape[3], ycbcr) - positions(reach, ycbcr)[:, None]
    shifted = ycbcr.index_select(3, source.clamp_min(0).long().flatten()).reshape(*ycbcr.shape[:3], reach, -1)
    difference = shifted - ycbcr[:, :, :, None]
    gray, blue, red = (difference * difference).transpose(2, 3).unbind(1)
    for window in ((PATCH, 1), (1, PATCH)):
        gray = F.avg_pool2d(gray, window, 1, (window[0] // 2, window[1] // 2), count_include_pad=False)
    similar = (gray < SIMILAR_GRAY**2).float() * (source >= 0).float()[:, None]
    return 255 * torch.amax((blue + red) * similar, 1, keepdim=True).sqrt()


def prior_graph() -> Graph:
    """For evaluation, which has no torch. No plan runs it, so it brings its own example."""

    def violation(color: Tensor, reach: Tensor) -> Tensor:
        return prior_violation(blur(to_ycbcr(color)), reach.shape[0])

    def example(height: int, width: int) -> list[np.ndarray]:
        nearly_even = 0.5 + 0.03 * np.random.default_rng(0).random((1, 3, height // 4, width // 4), np.float32)
        return [nearly_even, np.zeros(width // 16, np.float32)]

    inputs = {"color": working(3), "reach": "reach"}
    return Graph("prior", violation, inputs=inputs, outputs={"violation": working(1)}, example=example)
