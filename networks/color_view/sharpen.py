"""Sharpens a stream's past by as much as moving it is about to blur it.

Bicubic sampling between pixels dulls and displaces fine detail, and a stream does that to its past in every frame.
Only the fraction of a pixel by which a place moves matters, so a still scene is left as it is.
"""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.passes import enlarge
from duolens.networks.layers import double
from duolens.runtime.model.color_view import DISPLACING_TAPS, DULLING_TAPS


def sharpen_plane(past: Tensor, motion: Tensor, pitch: Tensor) -> Tensor:
    """`motion` starts with the offsets. The pitch comes as the length of a vector."""
    shifts = enlarge(motion[:, :2] * (2 * pitch.shape[0]), pitch.shape[0], past[:, :, ::2, ::2])
    return _sharpened(past, double(shifts))


def sharpen_sites(past: Tensor, motion: Tensor, pitch: Tensor) -> Tensor:
    """The same for a mosaic, in which each site moves among its own kind."""
    sites = F.pixel_unshuffle(past, 2)
    shifts = enlarge(motion[:, :2] * pitch.shape[0], pitch.shape[0], sites)
    return F.pixel_shuffle(_sharpened(sites, shifts), 2)


def _sharpened(planes: Tensor, shifts: Tensor) -> Tensor:
    across, down = (shifts - shifts.floor()).split(1, 1)
    tall = F.pad(planes, (0, 0, 2, 2), mode="replicate")
    planes = _filtered(down, planes, tall[:, :, :-4], tall[:, :, 1:-3], tall[:, :, 3:-1], tall[:, :, 4:])
    wide = F.pad(planes, (2, 2, 0, 0), mode="replicate")
    return _filtered(across, planes, wide[..., :-4], wide[..., 1:-3], wide[..., 3:-1], wide[..., 4:])


def _filtered(
    fraction: Tensor, own: Tensor, far_before: Tensor, before: Tensor, after: Tensor, far_after: Tensor
) -> Tensor:
    between = fraction * (1 - fraction)
    dulled = DULLING_TAPS[0] * (before + after - 2 * own) + DULLING_TAPS[1] * (far_before + far_after - 2 * own)
    displaced = DISPLACING_TAPS[0] * (after - before) + DISPLACING_TAPS[1] * (far_after - far_before)
    return own + between * (between * dulled + (1 - 2 * fraction) * displaced)
