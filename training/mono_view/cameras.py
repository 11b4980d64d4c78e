"""What a mono and a colour camera make of a scene."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.calibration.evaluation.simulate import MONO_NOISE, through_other_optics
from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.layers import mosaic, smooth, unit_positions
from duolens.networks.resample import shrink, spread_mosaic
from duolens.runtime.model.graph_spec import as_length
from duolens.training.draws import add_noise, below, between, chance, per_image, pick

COLOR_NOISE = (0.005, 0.095)
SEARCH_RANGE = 0.3  # of the width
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


def reach_of(pixels: int) -> Tensor:
    """A search range, as fusion takes it."""
    return torch.from_numpy(as_length(pixels))


def shoot_twins(left: Tensor, right: Tensor, color_noise: Tensor | float) -> Shots:
    """Two cameras that differ only in colour and noise, as in Dong & Li's setups."""
    return Shots(add_noise(to_ycbcr(left)[:, :1].clamp_min(0), MONO_NOISE), add_noise(right, color_noise))


def shoot(left: Tensor, right: Tensor, unmatched_share: float = 0.35, color_noise: Tensor | None = None) -> Shots:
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
    falloff, gamma = between(-0.03, 0.13), between(0.7, 1.25)
    return through_other_optics(gray, radius, falloff, exposure, gamma).clamp_max(1)


def harshly_recorded(left: Tensor, right: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Harsh light and false colour, each by its own chance, or a network would take one for the other."""
    if chance(share):
        left, right = (torch.cat([left, right]) * between(1, 2.6) - between(0, 0.4)).clamp_min(0).split(1)
    if chance(share):
        return _with_false_color(left), _with_false_color(right)
    return left.clamp_max(1), right.clamp_max(1)


def _with_false_color(rgb: Tensor) -> Tensor:
    """As a camera with a sharp lens and crude processing would record it. Highlights above 1 fringe before clipping."""
    fringes = to_ycbcr(pick([_mosaic_fringes, _edge_fringes])(rgb))
    fringes[:, 0] *= between(0, 0.3)
    return (rgb.lerp(smooth(rgb), between(0, 1) ** 2) + to_rgb(fringes)).clamp(0, 1)


def _mosaic_fringes(rgb: Tensor) -> Tensor:
    # The picture is resampled after demosaicking, so the fringes have any size and phase.
    size = [round(side * min(1, between(0.7, 1.2)) / 2) * 2 for side in rgb.shape[2:]]
    sensed = F.interpolate(rgb, size, mode="bilinear")
    fringes = (spread_mosaic(mosaic(sensed), RGGB_SITES.to(rgb.device)) - sensed) * between(0.3, 2)
    return F.interpolate(fringes, rgb.shape[2:], mode="bicubic")


def _edge_fringes(rgb: Tensor) -> Tensor:
    """Each colour's edges are out of place, by an amount that wanders over a few pixels or many."""
    height, width = rgb.shape[2:]
    strength, fringes = between(0.1, 0.7), torch.zeros_like(rgb)
    for axis in (2, 3):
        along, across = pick([2, 4, 16]), pick([1, 2, 4])
        size = (height // across, width // along) if axis == 2 else (height // along, width // across)
        wander = F.interpolate(torch.randn(len(rgb), 3, *size, device=rgb.device), (height, width), mode="bilinear")
        fringes += (rgb.roll(1, axis) - rgb.roll(-below(2), axis)) * wander * strength
    return fringes


def narrow_view(color: Tensor) -> tuple[Tensor, Tensor]:
    """Working-size colour from a camera with a smaller field of view: edges repeat, and are marked invalid."""
    height, width = color.shape[2:]
    rows = torch.arange(height, device=color.device)
    columns = torch.arange(width, device=color.device)
    kept_rows = rows.clamp(below(height // 6), height - 1 - below(height // 6))
    kept_columns = columns.clamp(below(width // 8), width - 1 - below(width // 8))
    valid = (rows == kept_rows)[:, None] & (columns == kept_columns)
    return color[:, :, kept_rows][..., kept_columns], valid.float().expand_as(color[:, :1])
