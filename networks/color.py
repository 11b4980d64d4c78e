"""Full-range BT.601, with chroma centred on zero."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from duolens.networks.layers import constant
from duolens.runtime.pixels.formats import RGB_TO_YCBCR


def _forward() -> Tensor:
    return torch.tensor(RGB_TO_YCBCR.tolist())


def _backward() -> Tensor:
    return torch.tensor(np.linalg.inv(RGB_TO_YCBCR).tolist())


def mix(matrix: Tensor, planes: Tensor) -> Tensor:
    """`matrix` applied to the channels of `planes` (B, C, H, W)."""
    mixed = matrix @ planes.flatten(2)
    return mixed.reshape(planes.shape[0], -1, planes.shape[2], planes.shape[3])


def to_ycbcr(rgb: Tensor, then: Tensor | None = None) -> Tensor:
    """YCbCr, followed by the matrix `then` if there is one."""
    matrix = constant(_forward, rgb.device)
    return mix(matrix if then is None else then @ matrix, rgb)


def to_rgb(ycbcr: Tensor, first: Tensor | None = None) -> Tensor:
    """RGB, after the matrix `first` if there is one."""
    matrix = constant(_backward, ycbcr.device)
    return mix(matrix if first is None else matrix @ first, ycbcr)
