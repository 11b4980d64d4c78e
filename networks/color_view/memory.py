"""Averages a camera's frames over time, before anything is denoised. Each camera follows its own motion."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from duolens.networks.color_view.align import Refiner
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import align_conditions, working_view
from duolens.networks.color_view.motion import track
from duolens.networks.color_view.passes import sample
from duolens.networks.color_view.sensing.noise import Noise
from duolens.networks.layers import halve

LEAST_NOISE_LEFT = 1 / 20  # so a frame fades after about this many others
LARGEST_GAIN = 2.0  # a larger change of exposure leaves nothing worth keeping


def own_levels(noise: Noise) -> Levels:
    """The curve for comparing a camera with itself."""
    return Levels.fit(noise, noise, torch.ones_like(noise.level).expand(-1, 3, -1, -1))


def first_offsets(now: Tensor, past: Tensor, noise: Noise) -> Tensor:
    """`track` on small frames of light, gray or RGB."""
    views = (
        working_view(small.mean(1, keepdim=True), torch.ones_like(noise.level), noise.level) for small in (now, past)
    )
    return track(*views)


class Recalled(NamedTuple):
    motion: Tensor  # offsets, and the weight of the past
    terms: Tensor  # for `blend`
    noise_left: Tensor  # after the blend, as a share of one frame's variance


class Memory(nn.Module):
    """Refines the motion, and decides for each place how much of the past still holds."""

    def __init__(self) -> None:
        super().__init__()
        self.refiner = Refiner(16)

    def forward(
        self, now: Tensor, past: Tensor, noise_left: Tensor, offsets: Tensor, sums: Tensor, noise: Noise, pitch: Tensor
    ) -> Recalled:
        """`now` and `past` are small frames of light, gray or RGB; `noise_left` is the past's."""
        levels = own_levels(noise)
        moved, noise_left = sample(torch.cat([past, noise_left], 1), offsets).split([now.shape[1], 1], 1)
        change = torch.tanh((levels.encode(now) - levels.encode(moved)) / 2).expand(-1, 3, -1, -1)
        conditions = align_conditions(noise, noise, levels, pitch)
        refined = self.refiner(offsets, halve(noise_left).log() / 2, sums, change + 1, conditions, pitch)

        trust = torch.sigmoid(2 * refined.trust + 1)
        noise_left = noise_left.clamp(LEAST_NOISE_LEFT, 1)
        weight = trust / (1 + noise_left)  # with full trust, the weight that leaves the least noise
        brightness = [(small * trust).mean((1, 2, 3), keepdim=True) + 1e-3 * noise.level for small in (now, moved)]
        gain = (brightness[0].abs() / (brightness[1].abs() + 1e-12)).clamp(1 / LARGEST_GAIN, LARGEST_GAIN)
        least_read = noise.read + 1e-5 * noise.level.square()
        terms = torch.cat([gain, noise.shot, least_read], 1)
        return Recalled(
            torch.cat([refined.flow, weight], 1), terms, (1 - weight).square() + weight.square() * noise_left
        )
