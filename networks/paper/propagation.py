"""Colour propagation by Levin, Lischinski and Weiss 2004, as a fixed number of multigrid steps."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.layers import constant, double, halve

LEVELS = 4
LEAST_VARIANCE = 2e-5
LEAST_AFFINITY = 1e-2  # no pixel is cut off entirely, so the system stays well conditioned


def _window() -> Tensor:
    return torch.tensor([[float(tap == place) for place in range(9)] for tap in range(9)]).reshape(9, 1, 3, 3)


def _centre() -> Tensor:
    return torch.tensor([0.0, 0, 0, 0, 1, 0, 0, 0, 0]).reshape(1, 9, 1, 1)


def _coarsening() -> Tensor:
    """Sums the stencils of a 2×2 block into the stencil of the block."""
    weights = [
        float(3 * ((y + tap // 3 + 1) // 2) + (x + tap % 3 + 1) // 2 == coarse_tap) / 4
        for coarse_tap, tap, y, x in itertools.product(range(9), range(9), range(2), range(2))
    ]
    return torch.tensor(weights).reshape(9, 9, 2, 2)


def _neighbours(x: Tensor) -> Tensor:
    return F.conv2d(x, constant(_window, x.device), padding=1)


def apply_stencil(stencil: Tensor, x: Tensor) -> Tensor:
    return (stencil * _neighbours(x)).sum(1, keepdim=True)


def affinities(gray: Tensor) -> Tensor:
    """Each pixel's weights (B, 9, H, W) on its 3×3 window; they sum to 1, and the centre's is 0."""
    inside = _neighbours(torch.ones_like(gray))
    difference = (_neighbours(gray) - gray) * inside
    count = inside.sum(1, keepdim=True)
    mean = difference.sum(1, keepdim=True) / count
    variance = ((difference * difference).sum(1, keepdim=True) / count - mean * mean).clamp_min(LEAST_VARIANCE)
    weights = (torch.exp(-difference * difference / (0.6 * variance)) + LEAST_AFFINITY) * inside
    weights = weights * (1 - constant(_centre, gray.device))
    return weights / weights.sum(1, keepdim=True)


def propagate(gray: Tensor, values: Tensor, known: Tensor, cycles: int = 18) -> Tensor:
    """`values` where `known` is 1; elsewhere each pixel is the weighted mean of its neighbours. All (B, 1, H, W).

    The sides must divide by 16. Each V-cycle gives one search direction of a generalized conjugate residual method.
    """
    free = 1 - known
    rows = (constant(_centre, gray.device) - affinities(gray)) * free
    mean = _dot(values, known) / (_dot(known, known) + 1e-6)
    solution = values * known + mean * free
    residual = -apply_stencil(rows, solution)
    stencils = [rows * _neighbours(free)]
    for _ in range(LEVELS):
        stencils.append(F.conv2d(stencils[-1], constant(_coarsening, gray.device), stride=2))
    levels = [(stencil, 0.9 / (stencil[:, 4:5] + 1e-6)) for stencil in stencils]
    steps: list[Tensor] = []
    effects: list[Tensor] = []
    for _ in range(cycles):
        step = _cycle(levels, residual) * free
        effect = apply_stencil(stencils[0], step)
        if steps:
            earlier_steps, earlier_effects = torch.cat(steps, 1), torch.cat(effects, 1)
            overlap = _dot(earlier_effects, effect)
            step = step - (earlier_steps * overlap).sum(1, keepdim=True)
            effect = effect - (earlier_effects * overlap).sum(1, keepdim=True)
        scale = (_dot(effect, effect) + 1e-12).rsqrt()
        steps.append(step * scale)
        effects.append(effect * scale)
        length = _dot(effects[-1], residual)
        solution, residual = solution + length * steps[-1], residual - length * effects[-1]
    return solution


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3), keepdim=True)


def _cycle(levels: list[tuple[Tensor, Tensor]], residual: Tensor) -> Tensor:
    (stencil, damping), *coarser = levels
    x = residual * damping
    if coarser:
        x = x + 1.4 * double(_cycle(coarser, halve(residual - apply_stencil(stencil, x))))
    for _ in range(2 if coarser else 4):
        x = x + (residual - apply_stencil(stencil, x)) * damping
    return x
