"""The full-size passes around the networks. They have no weights, so on a CPU compiled kernels stand in for them.

Offsets are (B, 2, h, w): how many working pixels to the right and down the other plane shows each of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.curve import Levels
from duolens.networks.layers import double, halve, positions
from duolens.runtime.model.color_view import BILINEAR_SHARE, CELL, CERTAIN_CHANGE, LIKELY_CHANGE, LUMA_TAPS, SOFT_BLACK


class Painted(NamedTuple):
    """The planes that the denoiser writes for each cell, and how many of each there are."""

    detail: Tensor  # of each pixel's brightness
    quads: Tensor  # R, G and B of each 2×2 pixels, over the local mean
    slopes: Tensor  # how far R and B follow the detail, less one
    damping: Tensor  # how much of its own mean's luma and chroma the cell gives up for the coarse picture's


class Coarse(NamedTuple):
    """What the denoiser writes for each 2×2 cells. Colours are luma, R - G and B - G."""

    clean: Tensor
    noisy: Tensor
    slopes: Tensor  # these two add to the cells' own
    damping: Tensor
    keep: Tensor  # the share of an RGB frame that stays as it came


PAINTED_PLANES = (CELL * CELL, 3 * 4, 2, 2)
COARSE_PLANES = (3, 3, 2, 2, 1)


def enlarge(planes: Tensor, factor: int, like: Tensor, mode: str = "bilinear") -> Tensor:
    """`planes` made `factor` times as large, and cut to the size of `like`."""
    planes = F.interpolate(planes, (planes.shape[2] * factor, planes.shape[3] * factor), mode=mode)
    return planes[:, :, : like.shape[2], : like.shape[3]]


def _grid(planes: Tensor, shifts: Tensor) -> Tensor:
    """Places are kept within the outermost pixels' centres, because runtimes disagree on what lies beyond."""
    x = (shifts[:, 0] + positions(shifts.shape[3], shifts)) * 2 / (planes.shape[3] - 1)
    y = (shifts[:, 1] + positions(shifts.shape[2], shifts)[:, None]) * 2 / (planes.shape[2] - 1)
    return (torch.stack([x, y], 3) - 1).clamp(-1, 1)


def sample(planes: Tensor, shifts: Tensor) -> Tensor:
    """`planes` read at each pixel of `shifts` (B, 2, H, W), moved by that many pixels."""
    return F.grid_sample(planes, _grid(planes, shifts), "bilinear", "border", align_corners=True)


def sample_sharply(planes: Tensor, shifts: Tensor) -> Tensor:
    grid = _grid(planes, shifts)
    cubic, linear = (
        F.grid_sample(planes, grid, mode, "border", align_corners=True) for mode in ("bicubic", "bilinear")
    )
    return cubic * (1 - BILINEAR_SHARE) + linear * BILINEAR_SHARE


def warp_by_quads(plane: Tensor, offsets: Tensor, pitch: int, like: Tensor) -> Tensor:
    """`plane` in the view of `like`. Each 2×2 pixels move as one; `pitch` such quads are a working pixel's side."""
    shifts = enlarge(offsets * (2 * pitch), pitch, like[:, :, ::2, ::2])
    return sample_sharply(plane, F.interpolate(shifts, scale_factor=2.0))


def pool(planes: Tensor, pitch: int, size: Sequence[int]) -> Tensor:
    """Means over boxes of `pitch` pixels a side. Edges repeat until the result has this `size`."""
    batch, channels, height, width = planes.shape
    rows, columns = size
    planes = F.pad(planes, (0, columns * pitch - width, 0, rows * pitch - height), mode="replicate")
    boxes = planes.reshape(batch * channels, rows, pitch, columns, pitch)
    return boxes.mean((2, 4)).reshape(batch, channels, rows, columns)


def shrink(plane: Tensor, pitch: int, size: Sequence[int], *, is_mosaic: bool) -> tuple[Tensor, Tensor]:
    """The mean of each 2×2 pixels; and RGB or gray at the working `size`."""
    quads = halve(plane)
    if not is_mosaic:
        return quads, pool(quads, pitch, size)
    red, first_green, second_green, blue = pool(F.pixel_unshuffle(plane, 2), pitch, size).split(1, 1)
    return quads, torch.cat([red, (first_green + second_green) / 2, blue], 1)


def compare(own: Tensor, other: Tensor, offsets: Tensor, axes: Tensor, pitch: int, levels: Levels) -> Tensor:
    """How `other`, moved by `offsets`, differs from `own`: the sums of a Lucas-Kanade step, at working size.

    The planes are the error and the gradient along each column of `axes` (2, 2), then five of their products.
    """
    moved = levels.encode(sample(other, enlarge(offsets * pitch, pitch, own)) * levels.mono)
    padded = F.pad(moved, (1, 1, 1, 1), mode="replicate")
    right = (padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2]) / 2
    down = (padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]) / 2
    along, across = right * axes[0, 0] + down * axes[1, 0], right * axes[0, 1] + down * axes[1, 1]
    error = levels.encode(own * levels.quad_gain) - moved
    products = [error * along, error * across, along * along, across * across, error * error]
    return pool(torch.cat([error, along, across, *products], 1), pitch, offsets.shape[2:])


def to_cells(mosaic: Tensor, mono: Tensor, levels: Levels) -> tuple[Tensor, Tensor, Tensor]:
    """Each plane in the curve, as cells (B, 16, h + 1, w + 1); and each cell's mean luma, R - G, B - G and mono."""
    color = levels.encode(F.pixel_unshuffle(mosaic, 2) * levels.site_gains)
    gray = levels.encode(F.pixel_unshuffle(mono, 2) * levels.mono)
    quads = F.pad(torch.cat([color, gray], 1), (1, 1, 1, 1), mode="replicate")  # so they straddle the written cells
    red, first_green, second_green, blue, grays = halve(quads).split([1, 1, 1, 1, 4], 1)
    green = (first_green + second_green) / 2
    means = torch.cat([(red + 2 * green + blue) / 4, red - green, blue - green, grays.mean(1, keepdim=True)], 1)
    color_cells, mono_cells = (F.pixel_unshuffle(sites, 2) for sites in quads.split(4, 1))
    return color_cells, mono_cells, means


def local_means(means: Tensor) -> Tensor:
    """The mean around each written cell, from the four cells that straddle it."""
    return F.avg_pool2d(means, 2, 1)


def from_cells(painted: Tensor, coarse: Tensor, means: Tensor, levels: Levels) -> tuple[Tensor, Tensor]:
    """The guided upsample: linear RGB from the denoiser's planes, and the share of an RGB frame to keep."""
    cells = Painted(*painted.split(PAINTED_PLANES, 1))
    wide = Coarse(*F.interpolate(coarse, scale_factor=2.0, mode="bilinear").split(COARSE_PLANES, 1))
    damping, slopes = cells.damping + wide.damping, cells.slopes + wide.slopes + 1
    passed = 1 - torch.cat([damping, damping[:, 1:]], 1)
    luma, red, blue = (wide.clean + passed * (local_means(means[:, :3]) - wide.noisy)).split(1, 1)
    green = luma - (red + blue) / 4
    base = torch.cat([green + red, green, green + blue], 1)
    quads = F.pixel_shuffle(cells.quads, 2) + F.interpolate(base, scale_factor=2.0)
    slopes = torch.cat([slopes[:, :1], torch.ones_like(green), slopes[:, 1:]], 1)
    slopes, keep = (F.interpolate(planes, scale_factor=float(CELL)) for planes in (slopes, wide.keep))
    values = F.interpolate(quads, scale_factor=2.0, mode="bilinear") + slopes * F.pixel_shuffle(cells.detail, CELL)
    return levels.decode((values + (values.square() + SOFT_BLACK).sqrt()) / 2), keep


def blend_plane(now: Tensor, past: Tensor, motion: Tensor, pitch: int, terms: Tensor) -> Tensor:
    """`now`, averaged with `past`. `motion` holds the offsets and then the weight of the past.

    `terms` are the gain of the past and the camera's shot and read noise.
    """
    earlier = warp_by_quads(past, motion[:, :2], pitch, now) * terms[:, :1]
    return torch.lerp(now, earlier, _weight_of_past(now, earlier, motion, pitch, terms))


def blend_mosaic(
    now: Tensor, luma: Tensor, colors: Tensor, motion: Tensor, pitch: int, terms: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`blend_plane` for a mosaic whose past is `luma` + `colors`. Returns the average, and the same two parts of it.

    Each colour's sites are too sparse for fine detail, so moving them among their own kind garbles it, and more with
    every frame. The luma carries that detail at full size, and leaves the colours smooth.
    """
    offsets, gain, sites = motion[:, :2], terms[:, :1], F.pixel_unshuffle(colors, 2)
    moved_luma = warp_by_quads(luma, offsets, pitch, now) * gain
    earlier = moved_luma + F.pixel_shuffle(sample_sharply(sites, enlarge(offsets * pitch, pitch, sites)), 2) * gain
    weight = _weight_of_past(now, earlier, motion, pitch, terms)
    average, average_luma = torch.lerp(now, earlier, weight), torch.lerp(mosaic_luma(now), moved_luma, weight)
    return average, average_luma, average - average_luma


def mosaic_luma(plane: Tensor) -> Tensor:
    """A mosaic without its pattern, and with as much of its detail as a small filter can keep."""
    centre, near, far = LUMA_TAPS
    x = F.pad(plane, (2, 2, 2, 2), mode="reflect")
    x = centre * x[:, :, 2:-2] + near * (x[:, :, 1:-3] + x[:, :, 3:-1]) + far * (x[:, :, :-4] + x[:, :, 4:])
    return centre * x[..., 2:-2] + near * (x[..., 1:-3] + x[..., 3:-1]) + far * (x[..., :-4] + x[..., 4:])


def _weight_of_past(now: Tensor, earlier: Tensor, motion: Tensor, pitch: int, terms: Tensor) -> Tensor:
    """None for 2×2 pixels that have changed far more than noise would change them: they may be a lamp that blinks."""
    _, shot, read = terms.split(1, 1)
    variance = shot * F.relu(halve(now + earlier) / 2) + read
    surprise = halve((earlier - now).square()) / variance
    calm = ((CERTAIN_CHANGE - surprise) / (CERTAIN_CHANGE - LIKELY_CHANGE)).clamp(0, 1)
    return double(calm * enlarge(motion[:, 2:], pitch, calm))
