"""Measures a camera's noise from one frame."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import ImageConv, positions

PATCH = 16
PATCHES_ALONG_A_SIDE = 12
FILTERS = 16
WIDTH = 32
FAINTEST = 1e-6  # of white: keeps a black frame from dividing by zero
# The network's outputs are logarithms relative to a camera like this, at the frame's level.
TYPICAL_VARIANCE = 1e-2


class Noise(NamedTuple):
    """Each field is (B, 1, 1, 1). At the light x, a sample's variance is shot * x + read."""

    shot: Tensor
    read: Tensor
    mean: Tensor  # of the frame
    level: Tensor  # the same, but never lost in the noise, so that it can divide
    # Logarithms of how much more noise is left in a mean than independent samples would leave:
    in_blocks: Tensor
    in_rows: Tensor
    in_columns: Tensor

    def pack(self) -> Tensor:
        return torch.cat(self, 1)

    @classmethod
    def unpack(cls, packed: Tensor) -> Noise:
        return cls(*packed.split(1, 1))

    def scaled(self, factor: Tensor | float) -> Noise:
        """The noise that is left when averaging has scaled the variance by `factor`."""
        return self._replace(shot=self.shot * factor, read=self.read * factor)

    @property
    def least_read(self) -> Tensor:
        """The read noise, kept above zero so that it can divide."""
        return self.read + 1e-5 * self.level.square()

    def relative_variance(self) -> Tensor:
        return (self.shot * self.level + self.read) / self.level.square()


def sample_patches(plane: Tensor) -> Tensor:
    """Patches (B, count, PATCH, PATCH) spread evenly over `plane` (B, 1, H, W), whose sides divide by PATCH."""
    batch, _, height, width = plane.shape
    steps = (positions(PATCHES_ALONG_A_SIDE, plane) + 0.5) / PATCHES_ALONG_A_SIDE
    rows = (steps * (height // PATCH)).long()[:, None, None] * PATCH + positions(PATCH, plane).long()
    columns = (steps * (width // PATCH)).long()[:, None]
    segments = plane.reshape(batch, -1, PATCH).index_select(1, (rows * (width // PATCH) + columns).flatten())
    return segments.reshape(batch, -1, PATCH, PATCH)


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))


class NoiseMeter(nn.Module):
    """Texture and noise both put energy into a patch. The patches vote, and the network learns whom to believe."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = ImageConv(1, FILTERS, 4, 2)
        self.filters.padding = (0, 0)
        self.describe = _mlp(FILTERS + 8, WIDTH)
        self.compare = _mlp(2 * WIDTH, 2 * WIDTH)
        self.conclude = _mlp(2 * WIDTH, 5)

    def forward(self, patches: Tensor, kind: Tensor) -> Noise:
        """`kind` (B, 2, 1, 1) says whether the frame came through a display curve, and whether it was RGB."""
        batch, count = patches.shape[:2]
        quads = patches.reshape(batch, count, PATCH // 2, 2, PATCH // 2, 2)
        sites = quads.mean((2, 4), keepdim=True)
        detail = (quads - sites).reshape(batch, count, PATCH, PATCH)
        mean = patches.mean((1, 2, 3), keepdim=True)
        level = torch.maximum(mean, 0.25 * detail.square().mean((1, 2, 3), keepdim=True).sqrt()) + FAINTEST

        described = self.describe(self._features(detail / level, sites.reshape(batch, count, 4) / level[:, 0], kind))
        overall = described.mean(1, keepdim=True)
        votes, weights = self.compare(torch.cat([described, overall.expand_as(described)], 2)).chunk(2, 2)
        elected = (votes * torch.softmax(weights, 1)).sum(1, keepdim=True)
        logs = self.conclude(torch.cat([elected, overall], 2)).reshape(batch, -1, 1, 1)
        shot, read = ((2 * logs[:, :2]).clamp(-12, 8).exp() * TYPICAL_VARIANCE).split(1, 1)
        return Noise(shot * level, read * level.square(), mean, level, *logs[:, 2:].split(1, 1))

    def _features(self, detail: Tensor, sites: Tensor, kind: Tensor) -> Tensor:
        batch, count = detail.shape[:2]
        bands = self.filters(detail.reshape(-1, 1, PATCH, PATCH)).reshape(batch, count, FILTERS, -1)
        lines = torch.stack([detail.mean(3), detail.mean(2)], 2)
        ripples = lines[..., 2:-2] * 2 - lines[..., 4:] - lines[..., :-4]
        energies = torch.cat([bands.square().mean(3), ripples.square().mean(3)], 2)
        logs = [(energies / TYPICAL_VARIANCE + 1e-4).log() / 2, (F.relu(sites) + 0.02).log()]
        return torch.cat([*logs, kind.reshape(batch, 1, 2).expand(-1, count, -1)], 2)
