"""Averages a camera's frames over time, before anything is denoised. Each camera follows its own motion."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.align import Refiner
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import align_conditions, working_view
from duolens.networks.color_view.noise import Noise
from duolens.networks.color_view.passes import sample
from duolens.networks.layers import blur, halve

PYRAMID_LEVELS = 4
GLOBAL_PULL = 0.1  # how strongly the whole frame's motion draws that of a place with average texture
LEAST_NOISE_LEFT = 1 / 20  # so a frame fades after about this many others
LARGEST_GAIN = 2.0  # a larger change of exposure leaves nothing worth keeping


def track(now: Tensor, past: Tensor) -> Tensor:
    """The offsets (B, 2, h, w) at which `past` shows what `now` does, by Lucas-Kanade steps from coarse to fine."""
    pyramid = [torch.cat([now, past], 1)]
    while len(pyramid) < PYRAMID_LEVELS:
        pyramid.append(halve(pyramid[-1]))
    offsets = _step(pyramid[-1], torch.zeros_like(pyramid[-1]))
    for pair in pyramid[-2::-1]:
        offsets = _step(pair, F.interpolate(2 * offsets, scale_factor=2.0, mode="bilinear"))
    return offsets


def _step(pair: Tensor, offsets: Tensor) -> Tensor:
    # A small frame's coarsest level is one pixel high or wide, which is too few to place a sample between.
    now, moved = pair[:, :1], sample(F.pad(pair[:, 1:], (0, 1, 0, 1), mode="replicate"), offsets)
    padded = F.pad(now + moved, (1, 1, 1, 1), mode="replicate") / 4
    right, down = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2], padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]
    error = now - moved
    # The mean takes in the one plane too: over rows and columns alone, TensorRT-RTX's compiler fails here.
    error = error - error.mean((1, 2, 3), keepdim=True) + right * offsets[:, :1] + down * offsets[:, 1:]
    sums = blur(blur(torch.cat([right * right, right * down, down * down, right * error, down * error], 1)))
    xx, xy, yy, along_x, along_y = (sums + GLOBAL_PULL * sums.mean((2, 3), keepdim=True)).split(1, 1)
    damping = 0.01 * (xx + yy) + 1e-7  # along a straight edge, or on nothing, the offset stays
    xx, yy = xx + damping, yy + damping
    along_x, along_y = along_x + damping * offsets[:, :1], along_y + damping * offsets[:, 1:]
    return torch.cat([yy * along_x - xy * along_y, xx * along_y - xy * along_x], 1) / (xx * yy - xy * xy)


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
