"""Judges the error in chroma's finest detail, which is invisible at working size, from full-size samples."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import to_ycbcr
from duolens.networks.layers import Head, ImageConv, blur, conv_relu, halve

WIDTH = 32
FILTERS = 16
HEADS = 4


class Grain(nn.Module):
    """One block cannot tell noise from false colour, so each is judged against what all say about the camera."""

    traits = WIDTH + 3

    def __init__(self) -> None:
        super().__init__()
        self.filters = ImageConv(3, FILTERS, 4, 2)
        self.describe = conv_relu(FILTERS + 2, WIDTH, 1)
        self.attend = Head(WIDTH, HEADS, 1, gain=0.3)
        self.camera = nn.Linear(WIDTH + 2, WIDTH)
        self.body = nn.Sequential(nn.ReLU(), conv_relu(WIDTH, WIDTH, 1))
        self.error = Head(WIDTH, 1, 1, gain=0.1)

    def forward(self, samples: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of each 8×8 block's squared error; and the frame's traits, first the logarithm of its mean."""
        ycbcr, count = to_ycbcr(samples), samples.shape[0]
        detail = (ycbcr - blur(ycbcr)) * 24
        responses = [self.filters(detail).square(), halve(detail[:, 1:].square().sum(1, keepdim=True))]
        energies = (F.avg_pool2d(torch.cat(responses, 1), 4) + 0.003).log()
        brightness = (F.avg_pool2d(ycbcr[:, :1], 8) + 0.02).log() + 1
        blocks = self.describe(torch.cat([energies / 2, brightness], 1)).float()
        attention = self.attend(blocks).flatten(2).softmax(2)[..., None]
        pooled = (blocks.reshape(count, HEADS, WIDTH // HEADS, -1) @ attention).flatten(1)
        share = cell[:1].reshape(-1, 1)
        sizes = torch.cat([share * 4 - 2, share.log() + 0.7], 1)
        features = self.body(blocks + self.camera(torch.cat([pooled, sizes], 1))[..., None, None])
        log_error = (self.error(features) + energies[:, -1:] * 0.7 - 8.5).clamp(-16, 0)
        return log_error, torch.cat([mean_error(log_error).log(), features.float().mean((2, 3)), sizes], 1)


def mean_error(logarithms: Tensor) -> Tensor:
    return logarithms.exp().mean((2, 3))
