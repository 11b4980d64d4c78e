"""The fallback frame: the colour camera's own image, demosaiced and denoised at full size."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.graph import GRAY_FRAME, RGB_FRAME, Graph, frame_graph
from duolens.networks.layers import Conv, ImageConv, Residual, bilinear_filters, conv_relu

CELL = 4


class Restorer(nn.Module):
    """Works on 4×4 cells, so that a run of fallback frames does not stall a stream."""

    halo = 16

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear = ImageConv(channels, 3 * CELL**2, CELL + 4, CELL)
        self.stem = Conv(3 * CELL**2, width, 1, gain=4)
        self.body = nn.Sequential(Residual(width), conv_relu(width, width))
        self.keep = Conv(width, 3 * CELL**2, 1, gain=0.1)
        self.add = Conv(width, 3 * CELL**2, 1, gain=0.01)
        self.synthesis = ImageConv(3 * CELL**2, 3 * CELL**2, 1)
        with torch.no_grad():
            basis = _cosine_basis()
            self.synthesis.weight.copy_(basis.T[..., None, None] / 4)
            self.linear.weight.copy_(torch.einsum("kp,pcyx->kcyx", basis, _pixel_filters(channels)) * 4)
            for layer in (self.linear, self.synthesis):
                assert layer.bias is not None
                layer.bias.zero_()

    def forward(self, frame: Tensor) -> Tensor:
        """RGB from a noisy RGGB mosaic or RGB image (B, 1 or 3, H, W), both in 0..1."""
        bands = self.linear(frame - 0.5)
        features = self.body(self.stem(bands / 4))
        bands = bands * torch.sigmoid(self.keep(features).float() + 1) + self.add(features).float()
        return F.pixel_shuffle(self.synthesis(bands) + 0.5, CELL)


def _cosine_basis() -> Tensor:
    """An orthonormal transform over colour, rows and columns, in which noise and signal lie apart."""

    def cosines(size: int) -> Tensor:
        steps = torch.arange(size)
        return F.normalize(torch.cos(torch.pi * steps[:, None] * (steps + 0.5) / size), dim=1)

    return torch.kron(cosines(3), torch.kron(cosines(CELL), cosines(CELL)))


def _pixel_filters(channels: int) -> Tensor:
    if channels == 1:
        return bilinear_filters(CELL)
    return F.pad(torch.eye(3 * CELL**2).reshape(-1, 3, CELL, CELL), (2, 2, 2, 2))


class Fallback(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.bayer = Restorer(1, width)
        self.rgb = Restorer(3, width)

    def graphs(self) -> list[Graph]:
        return [
            frame_graph(name, network, frame, stage="restore", path="fallback", halo=network.halo)
            for name, network, frame in (
                ("restore_bayer", self.bayer, GRAY_FRAME),
                ("restore_rgb", self.rgb, RGB_FRAME),
            )
        ]
