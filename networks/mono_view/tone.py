"""Maps the mono camera's gray to the colour camera's luma."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import constant, unit_positions

TOE = 0.02  # keeps the slope of the square root finite at black
# How far each term may stray from "no change", as a ridge: 1, m, √m, m², m·r², Cb, Cr.
RIDGE = (2e-5, 1e-6, 2e-5, 2e-5, 1e-4, 6e-5, 6e-5)


class Tone(NamedTuple):
    """Exposure, tone curve, vignetting and spectral response, as one linear model per frame."""

    terms: Tensor  # (B, 7, 1, 1)

    def tangent(self, mono: Tensor, radius: Tensor) -> Tensor:
        """The gain and offset (B, 2, H, W) of the tone curve at each value of `mono`."""
        offset, linear, root, square, vignette = self.terms[:, :5].split(1, 1)
        rooted = (mono + TOE).sqrt()
        bend = 0.5 * root / rooted + square * mono
        gain = bend + square * mono + (vignette * radius + (1 + linear))
        return torch.cat([gain, offset + root * rooted - bend * mono], 1)

    def retinting(self, share: Tensor | float) -> Tensor:
        """The matrices (B, 3, 3) that add to luma `share` of the colour that the mono sensor weighs differently."""
        tint = (self.terms[:, 5:] * share).reshape(-1, 1, 2)
        return F.pad(tint, (1, 0, 0, 2)) + constant(_identity, tint.device)[:3, :3]


def toned(tangent: Tensor, mono: Tensor) -> Tensor:
    gain, offset = tangent.detach().split(1, 1)
    return gain * mono + offset


class ToneShare(nn.Module):
    """How much of a tone change to apply. Even twin cameras differ a little, and the mono image is best left alone."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([0.8, 0.2, 0.1, 0.0]))

    def forward(self, tone: Tone, changes: Tensor) -> Tensor:
        sizes = torch.cat([changes, tone.terms[:, 5:].square().sum(1, keepdim=True)], 1).detach()
        logs = torch.cat([(sizes + 1e-6).log(), torch.ones_like(sizes[:, :1])], 1) - constant(_usual, sizes.device)
        return torch.sigmoid(4 * (logs * self.weights[:, None, None]).sum(1, keepdim=True))


def _usual() -> Tensor:
    """The logarithms of the sizes at which twins become rare: of the change, its bend, and the tint."""
    return torch.tensor([-7.1, -9.0, -5.0, 0.0])[:, None, None]


def fit_tone(mono: Tensor, seen: Tensor, weight: Tensor) -> tuple[Tone, Tensor]:
    """Weighted least squares against the matched YCbCr `seen`.

    With it come the mean squares (B, 2, 1, 1) of the change, and of the part of it that is no mere change of exposure.
    """
    terms = [torch.ones_like(mono), mono, (mono + TOE).sqrt(), mono * mono, mono * squared_radius(mono), seen[:, 1:]]
    samples = torch.cat([*terms, seen[:, :1] - mono], 1).flatten(2)
    weight = weight.flatten(2)
    moments = (samples[:, :-1] * (weight / (weight.sum(2, keepdim=True) + 1))) @ samples.transpose(1, 2)
    count = len(RIDGE)
    identity = constant(_identity, mono.device)
    system = moments + constant(_ridge, mono.device)
    for pivot in range(count):  # Gauss-Jordan, because ONNX has no solver
        row = system[:, pivot : pivot + 1] / system[:, pivot : pivot + 1, pivot : pivot + 1]
        system = system - (system[:, :, pivot : pivot + 1] - identity[:, pivot : pivot + 1]) * row
    solution = system[:, :, count:]
    products = moments[:, :, :count] @ solution
    change = solution.transpose(1, 2) @ products
    bend = change - products[:, 1:2].square() / (moments[:, 1:2, 1:2] + 1e-9)
    return Tone(solution[..., None]), torch.cat([change, bend], 1)[..., None].clamp_min(0)


def _identity() -> Tensor:
    return torch.from_numpy(np.eye(len(RIDGE), len(RIDGE) + 1, dtype=np.float32))


def _ridge() -> Tensor:
    return _identity() * torch.tensor(RIDGE)[:, None]


def squared_radius(image: Tensor) -> Tensor:
    """The squared distance from the centre: 1 in the corners."""
    rows, columns = unit_positions(image.shape[2], image), unit_positions(image.shape[3], image)
    return (rows[:, None].square() + columns.square()) / 2
