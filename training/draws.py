"""Random draws from torch's global generator, which the loop seeds for each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from duolens.calibration.evaluation.simulate import with_shot_noise

T = TypeVar("T")


def between(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def chance(probability: float) -> bool:
    return between(0, 1) < probability


def below(count: int) -> int:
    return int(torch.randint(count, ()))


def pick(items: Sequence[T]) -> T:
    return items[below(len(items))]


def per_image(batch: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """A uniform draw for each image of a batch, shaped to broadcast over it."""
    return torch.empty(len(batch), channels, 1, 1, device=batch.device).uniform_(low, high)


def recolor(images: Tensor) -> Tensor:
    """The same random change of channel order, saturation and brightness to (..., 3, H, W) in 0..1."""
    mix = torch.eye(3)
    if chance(0.6):
        mix = mix[torch.randperm(3)]
    if chance(0.5):
        saturation = between(0.6, 1.6)
        mix = (saturation * mix + (1 - saturation) / 3) * torch.empty(3, 1).uniform_(0.85, 1.15) * between(0.7, 1.2)
    return (mix.to(images.device) @ images.flatten(-2)).clamp_(0, 1).view(images.shape)


def add_noise(signal: Tensor, level: Tensor | float) -> Tensor:
    """Shot noise of deviation level × √signal, rounded to 8 bits."""
    return quantize(with_shot_noise(signal, level, torch.randn_like(signal)))


def quantize(image: Tensor) -> Tensor:
    return (image * 255).round_().clamp_(0, 255).div_(255)
