"""Building blocks shared by the networks."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Conv(nn.Conv2d):
    """A learned convolution: the only layer that ever runs below FP32.

    Images, coordinates and divisions around it stay exact, in mixed-precision training and in FP16 graphs alike.
    """

    def __init__(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, *, gain: float = 1.0, groups: int = 1
    ) -> None:
        super().__init__(inputs, outputs, size, stride, (size - stride + 1) // 2, groups=groups)
        self.precision = torch.float32
        self.simulate_int8 = False
        assert self.bias is not None
        nn.init.normal_(self.weight, std=gain / (size * (inputs / groups) ** 0.5))
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        assert bias is not None
        if self.simulate_int8:
            x = _round_to_int8(x, x.detach().abs().amax())
            weight = _round_to_int8(weight, weight.detach().abs().amax((1, 2, 3), keepdim=True))
        x = x.to(self.precision)
        if self.training:
            x = x.contiguous(memory_format=torch.channels_last)
        return self._conv_forward(x, weight.to(self.precision), bias.to(self.precision))


class Head(Conv):
    """The last convolution of a branch, whose result meets the image again in FP32."""

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x).float()
        return y.contiguous() if self.training else y


class ImageConv(nn.Conv2d):
    """A learned convolution that carries the image itself, and so stays in FP32."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, (size - stride + 1) // 2)


def _round_to_int8(x: Tensor, peak: Tensor) -> Tensor:
    step = peak.clamp_min(1e-8) / 127
    return x + ((x / step).round() * step - x).detach()


def set_precision(network: nn.Module, precision: torch.dtype, *, simulate_int8: bool = False) -> None:
    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.precision, layer.simulate_int8 = precision, simulate_int8


def conv_relu(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, size, stride, gain=1.4), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_relu(width, width), Conv(width, width, gain=0.3))

    def forward(self, x: Tensor) -> Tensor:
        change = self.branch(x)
        return x.to(change.dtype) + change


def double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="nearest")


def double_smoothly(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


def overall(x: Tensor) -> Tensor:
    """The mean of each plane, as (B, C, 1, 1)."""
    return x.mean((2, 3), keepdim=True)


def smooth(x: Tensor, edges: str = "replicate") -> Tensor:
    """A 3×3 tent filter."""
    x = F.pad(x, (1, 1, 1, 1), mode=edges)
    x = x[:, :, 1:] + x[:, :, :-1]
    x = x[:, :, 1:] + x[:, :, :-1]
    x = x[..., 1:] + x[..., :-1]
    return (x[..., 1:] + x[..., :-1]) / 16


def mosaic(rgb: Tensor) -> Tensor:
    """The RGGB samples (B, 1, H, W) of `rgb`."""
    sites = [rgb[:, 0, ::2, ::2], rgb[:, 1, ::2, 1::2], rgb[:, 1, 1::2, ::2], rgb[:, 2, 1::2, 1::2]]
    return F.pixel_shuffle(torch.stack(sites, 1), 2)


@cache
def constant(make: Callable[[], Tensor], device: torch.device) -> Tensor:
    """`make()`, uploaded once: a CUDA graph cannot capture an upload."""
    return make().to(device)


def bilinear_filters(cell: int) -> Tensor:
    """Weights that demosaic RGGB bilinearly: one filter for each colour of each pixel of a cell × cell block."""
    tent = torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]) / 4
    cross = torch.tensor([[0.0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    side = cell + 4
    site_colors = torch.tensor([[0, 1], [1, 2]]).repeat(side // 2, side // 2)
    filters = torch.zeros(3, cell, cell, side, side)
    for color, kernel in enumerate((tent, cross, tent)):
        for y in range(cell):
            for x in range(cell):
                filters[color, y, x, y + 1 : y + 4, x + 1 : x + 4] = kernel
        filters[color] *= site_colors == color
    return filters.reshape(-1, 1, side, side)


def halve(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2)


def stretch(x: Tensor, height: int, width: int) -> Tensor:
    """Bilinear resizing. On training crops, two matrix products are several times faster in both directions."""
    if not x.requires_grad:
        return F.interpolate(x, (height, width), mode="bilinear")
    rows, columns = (
        F.interpolate(torch.eye(old, device=x.device)[None], new, mode="linear")[0]
        for old, new in zip(x.shape[2:], (height, width))
    )
    return rows.T @ (x @ columns)


def positions(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device).float()


def take_rows(planes: Tensor, rows: Tensor) -> Tensor:
    """The `rows` (B, count) of `planes` (B or 1, C, H, W). Whole rows are copied, which is the fastest gather."""
    starts = positions(planes.shape[0] * planes.shape[1], planes).reshape(-1, planes.shape[1], 1) * planes.shape[2]
    return F.embedding((starts + rows[:, None]).long(), planes.reshape(-1, planes.shape[3]))


def unit_positions(count: int, like: Tensor) -> Tensor:
    """Pixel centres on the scale -1..1."""
    steps = positions(count, like)
    return (2 * steps + 1) / (steps[-1] + 1) - 1


def blur(x: Tensor) -> Tensor:
    """A 3×3 mean: a single node in a graph, where `smooth` is a dozen."""
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
