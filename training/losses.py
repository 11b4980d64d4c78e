"""Losses and validation figures that several tasks share. Images are in 0..1."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.mono_view.matcher import BEHIND


def squared_error(image: Tensor, truth: Tensor) -> Tensor:
    """The mean squared error of each image of a batch."""
    return (image - truth).square().mean((1, 2, 3))


def decibels(squared: Tensor) -> Tensor:
    return -10 * torch.log10(squared + 1e-8)


def root_error(image: Tensor, truth: Tensor, border_weight: float = 1.0) -> Tensor:
    """Mean RMS error per patch. A patch has far more border than a frame, so its border may count for less."""
    weight = F.pad(torch.ones_like(truth[0, 0, 2:-2, 2:-2]), (2, 2, 2, 2), value=border_weight)
    return 30 * (squared_error(image * weight, truth * weight) + 1e-6).sqrt().mean()


def mean_psnr(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    return torch.cat([decibels(squared_error(image.clamp(0, 1), truth)) for image, truth in pairs]).mean().item()


def match_loss(logits: Tensor, disparity: Tensor) -> Tensor:
    """Cross entropy against the two candidates around `disparity` (B, H, W), where that is not NaN."""
    last = logits.shape[3] - 1
    index = last - BEHIND - disparity
    known = (index >= 0) & (index < last)
    index = torch.where(known, index, 0)[..., None]
    before, after = F.log_softmax(logits, 3).gather(3, torch.cat([index, index + 1], 3).long()).split(1, 3)
    return -(before.lerp(after, index.frac())[..., 0] * known).sum() / (known.sum() + 1)
