"""What a mono and a colour camera make of a scene."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.layers import mosaic, smooth, unit_positions
from duolens.networks.resample import shrink, spread_mosaic
from duolens.training.draws import add_noise, below, between, chance, per_image

COLOR_NOISE = (0.005, 0.095)
RGGB_SITES = torch.tensor([[[1.0, 0], [0, 0]], [[0, 0.5], [0.5, 0]], [[0, 0], [0, 1]]])


class Shots(NamedTuple):
    """Full-size frames in 0..1."""

    mono: Tensor  # (B, 1, H, W)
    color: Tensor  # (B, 3, H, W)

    def through_mosaic(self) -> Shots:
        """As fusion sees the colour frame of a Bayer camera."""
        return Shots(self.mono, spread_mosaic(mosaic(self.color), RGGB_SITES.to(self.mono.device)))

    def working_views(self, cell: Tensor, multiple: int) -> tuple[Tensor, Tensor, Tensor]:
        """Mono, colour and where colour is valid."""
        mono = shrink(self.mono, cell, multiple)
        return mono, shrink(self.color, cell, multiple), torch.ones_like(mono)


def box(ratio: int, device: torch.device) -> Tensor:
    return torch.full((ratio,), 1 / ratio, device=device)


def shoot_twins(left: Tensor, right: Tensor, color_noise: Tensor | float) -> Shots:
    """Two cameras that differ only in colour and noise, as in Dong & Li's setups."""
    return Shots(add_noise(to_ycbcr(left)[:, :1].clamp_min(0), 0.01), add_noise(right, color_noise))


def shoot(left: Tensor, right: Tensor, unmatched_share: float = 0.3, color_noise: Tensor | None = None) -> Shots:
    """Random cameras, of which some differ as real ones do."""
    gray, right = to_ycbcr(left)[:, :1].clamp_min(0), right.clone()
    for index in range(len(left)):
        if chance(unmatched_share):
            gray[index] = _other_mono_camera(left[index])
            right[index] = right[index].roll(below(3) - 1 if chance(0.8) else below(5) - 2, 1)
            if chance(0.15):
                right[index] = smooth(right[index][None])[0]
        elif chance(0.15):  # twins still choose their own exposures
            right[index] = (right[index] * between(0.95, 1.05)).clamp_max(1)
    color_noise = per_image(left, *COLOR_NOISE) if color_noise is None else color_noise
    return Shots(add_noise(gray, per_image(left, 0.006, 0.014)), add_noise(right, color_noise))


def _other_mono_camera(rgb: Tensor) -> Tensor:
    response = torch.distributions.Dirichlet(torch.tensor([10.0, 13, 7])).sample().to(rgb.device)
    radius = unit_positions(rgb.shape[1], rgb)[:, None].square() + unit_positions(rgb.shape[2], rgb).square()
    exposure = between(0.7, 1.1) if chance(0.7) else between(0.35, 1.5)
    gray = (rgb * response[:, None, None]).sum(0, keepdim=True)
    return (exposure * (1 - between(-0.03, 0.13) * radius) * gray ** between(0.7, 1.25)).clamp_max(1)


def with_false_color(rgb: Tensor) -> Tensor:
    """As a camera with a sharp lens and crude processing would record it: soft, and with fringes along edges."""
    height, width = rgb.shape[2:]
    # The picture is resampled after demosaicking, so the fringes have any size and phase.
    size = [round(side * between(0.55, 1) / 2) * 2 for side in (height, width)]
    sensed = F.interpolate(rgb, size, mode="bilinear")
    fringes = (spread_mosaic(mosaic(sensed), RGGB_SITES.to(rgb.device)) - sensed) * between(0.3, 2.5)
    for channel in (0, 2):
        for axis in (1, 2):
            fringes[:, channel] += (sensed[:, channel].roll(1, axis) - sensed[:, channel]) * between(-0.9, 0.9) ** 3
    fringes = to_ycbcr(F.interpolate(fringes, (height, width), mode="bicubic"))
    fringes[:, 0] *= between(0, 0.3)
    return (rgb.lerp(smooth(rgb), between(0, 1)) + to_rgb(fringes)).clamp(0, 1)


def narrow_view(color: Tensor) -> tuple[Tensor, Tensor]:
    """Working-size colour from a camera with a smaller field of view: edges repeat, and are marked invalid."""
    height, width = color.shape[2:]
    rows = torch.arange(height, device=color.device)
    columns = torch.arange(width, device=color.device)
    kept_rows = rows.clamp(below(height // 6), height - 1 - below(height // 6))
    kept_columns = columns.clamp(below(width // 8), width - 1 - below(width // 8))
    valid = (rows == kept_rows)[:, None] & (columns == kept_columns)
    return color[:, :, kept_rows][..., kept_columns], valid.float().expand_as(color[:, :1])
