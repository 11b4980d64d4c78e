"""Whether each camera sees anything, and so which of them make the picture."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.sensing.meter import THUMBNAIL_RATIO
from duolens.networks.color_view.sensing.noise import Noise
from duolens.runtime.model.spec import UNMATCHED

REASONS = (
    "neither camera sees anything: they are covered, or it is far too dark",
    "the colour camera is covered, dazzled or far too dark, so this is the mono camera's picture, in gray",
    "the mono camera is covered or far too dark",
    "the mono camera is overexposed",
    UNMATCHED,
    "the mono camera is out of focus",
)
LEAST_SIGNAL = 0.08  # the mean over one sample's noise, under which averaging finds no picture
# A covered lens lets a little light in, and a black level is never exact. Such a frame is faint, flat or noisy,
# and far darker than the other camera's.
FAINT, FAR_DARKER, FLAT, NOISY = 0.004, 0.03, 0.2, 1.5
BLANK, SCENIC = 0.025, 0.3  # a colour frame's contrast, and the mono frame's that shows it to be fogged or blown
BRIGHT, BLOWN, MOSTLY = 0.5, 0.95, 0.85


def _contrast(small: Tensor, noise: Noise) -> Tensor:
    thumbnail = F.avg_pool2d(small, THUMBNAIL_RATIO)
    return (thumbnail - thumbnail.mean((2, 3), keepdim=True)).abs().mean((1, 2, 3), keepdim=True) / noise.level


def is_blind(contrast: Tensor, noise: Noise, other: Noise) -> Tensor:
    signal = noise.mean / (noise.shot * noise.level + noise.read).sqrt()
    is_covered = (noise.mean < FAINT) & (noise.mean < FAR_DARKER * other.mean) & ((contrast < FLAT) | (signal < NOISY))
    return (signal < LEAST_SIGNAL) | is_covered


def is_blown(small: Tensor) -> Tensor:
    peak = small.amax((1, 2, 3), keepdim=True)
    return (peak > BRIGHT) & ((small > BLOWN * peak).float().mean((1, 2, 3), keepdim=True) > MOSTLY)


def plain_faults(color_small: Tensor, mono_small: Tensor, color: Noise, mono: Noise) -> Tensor:
    """The first four of REASONS, as flags (B, 4, 1, 1). They need no alignment."""
    color_contrast, mono_contrast = _contrast(color_small, color), _contrast(mono_small, mono)
    no_mono = is_blind(mono_contrast, mono, color)
    is_blank = (color_contrast < BLANK) & (mono_contrast > SCENIC) & ~no_mono
    no_color = is_blind(color_contrast, color, mono) | is_blank
    is_dazzled = (mono.mean > BRIGHT) & (mono_contrast < 2 * BLANK) & (color_contrast > SCENIC)
    is_overexposed = is_dazzled | (is_blown(mono_small) & ~is_blown(color_small))
    flags = no_color & no_mono, no_color & ~no_mono, no_mono, is_overexposed
    return torch.cat([flag.float() for flag in flags], 1)
