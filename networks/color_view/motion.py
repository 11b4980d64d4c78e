"""Finds how a camera's frame has moved since the last, by Lucas-Kanade steps from coarse to fine.

In the dark, a small window's own estimate is mostly noise, and a stream that followed it would blur. So each place
moves with the whole frame, and departs from that only as far as the departure explains its error.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.passes import sample
from duolens.networks.layers import blur, double_smoothly, halve, overall

# The share of a window's error that its own step must explain for half of that step to be taken.
WIDE_PROOF, NEAR_PROOF = 0.1, 0.5
WIDE_WINDOW = 5  # near windows along its side
STRAY_PENALTY = 10.0  # per squared pixel: a place that moves by itself has little say in the whole frame's motion
DAMPING = 0.01  # along a straight edge, the offset stays
TINY = 1e-7


def track(now: Tensor, past: Tensor) -> Tensor:
    """The offsets (B, 2, h, w) at which `past` shows what `now` does. The sides must divide by 8."""
    half = halve(torch.cat([now, past], 1))
    quarter = halve(half)
    coarse = _improve(quarter, _improve(quarter, torch.zeros_like(quarter)))  # one step falls short of a fast pan
    fine = _improve(half, double_smoothly(2 * coarse))
    return double_smoothly(2 * fine)  # the memory's network takes the last step


def _improve(pair: Tensor, offsets: Tensor) -> Tensor:
    near = blur(halve(_products(pair, offsets)))
    wide = F.avg_pool2d(near, WIDE_WINDOW, 1, WIDE_WINDOW // 2, count_include_pad=False)
    usual, error = overall(offsets), near[:, -1:]
    stray = (halve(offsets) - usual).square().sum(1, keepdim=True)
    say = 1 / ((error + overall(error) + TINY) * (1 + STRAY_PENALTY * stray))
    found = usual + _step(overall(near * say), usual)[0]
    for window, proof in ((wide, WIDE_PROOF), (near, NEAR_PROOF)):
        step, explained = _step(window, found)
        found = found + step * (explained.square() / (explained.square() + proof**2))
    return double_smoothly(found)


def _products(pair: Tensor, offsets: Tensor) -> Tensor:
    """The planes whose means `_step` reads. They stand for whole offsets, so places that differ can share a window."""
    now, moved = pair[:, :1], sample(pair[:, 1:], offsets)
    padded = F.pad(now + moved, (1, 1, 1, 1), mode="replicate") / 4
    right, down = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2], padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]
    error = now - moved
    # The mean takes in the one plane too: over rows and columns alone, TensorRT-RTX's compiler fails here.
    error = error - error.mean((1, 2, 3), keepdim=True)
    unmoved = error + right * offsets[:, :1] + down * offsets[:, 1:]
    return torch.cat([right * right, right * down, down * down, right * unmoved, down * unmoved, error * error], 1)


def _step(means: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """The best step from the offsets `start`, and the share of the error that it explains."""
    xx, xy, yy, along_x, along_y, error = means.split(1, 1)
    x, y = start.split(1, 1)
    pull_x, pull_y = along_x - xx * x - xy * y, along_y - xy * x - yy * y
    damping = DAMPING * (xx + yy) + TINY
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    step_x, step_y = (yy * pull_x - xy * pull_y) / determinant, (xx * pull_y - xy * pull_x) / determinant
    return torch.cat([step_x, step_y], 1), (step_x * pull_x + step_y * pull_y) / (error + TINY)
