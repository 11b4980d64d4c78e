"""Small image operations that the simulated scenes and cameras share."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.layers import positions
from duolens.runtime.pixels.curves import CURVES

SRGB = CURVES["srgb"]


def to_light(display: Tensor) -> Tensor:
    power = ((display.clamp_min(0) + SRGB.lift) / (1 + SRGB.lift)) ** (1 / SRGB.exponent)
    return torch.where(display < SRGB.knee * SRGB.toe_slope, display / SRGB.toe_slope, power)


def to_display(light: Tensor) -> Tensor:
    """sRGB. It does not clip, so a loss still has a gradient beyond black and white."""
    power = (1 + SRGB.lift) * light.clamp_min(SRGB.knee) ** SRGB.exponent - SRGB.lift
    return torch.where(light < SRGB.knee, light * SRGB.toe_slope, power)


def centred(height: int, width: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's x and y from the middle."""
    return positions(width, like) - (width - 1) / 2, positions(height, like)[:, None] - (height - 1) / 2


def read_at(planes: Tensor, x: Tensor, y: Tensor, mode: str = "bicubic") -> Tensor:
    """`planes` at places (B, 1, H, W) that are counted from their middle. Past the edges they are mirrored."""
    grid = torch.stack(torch.broadcast_tensors(x[:, 0] * (2 / planes.shape[3]), y[:, 0] * (2 / planes.shape[2])), 3)
    return F.grid_sample(planes, grid, mode, "reflection", align_corners=False)


def defocus(planes: Tensor, deviation: Tensor, radius: int) -> Tensor:
    """A Gaussian blur with its own `deviation` (B, 1, 1, 1) for each image."""
    batch, channels, height, width = planes.shape
    taps = torch.softmax(-0.5 * ((positions(2 * radius + 1, planes) - radius) / (deviation + 1e-3)).square(), 3)
    taps = taps.repeat_interleave(channels, 0)
    stacked = F.pad(planes, (radius,) * 4, mode="replicate").reshape(1, batch * channels, height + 2 * radius, -1)
    for kernel in (taps, taps.transpose(2, 3)):
        stacked = F.conv2d(stacked, kernel, groups=batch * channels)
    return stacked.reshape(batch, channels, height, width)


def mix_colors(matrix: Tensor, rgb: Tensor) -> Tensor:
    """A matrix (B, outputs, 3) for each image."""
    columns = matrix[..., None, None].unbind(2)
    return torch.addcmul(torch.addcmul(columns[0] * rgb[:, :1], columns[1], rgb[:, 1:2]), columns[2], rgb[:, 2:])
