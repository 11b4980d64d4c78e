"""From a camera's samples to a plane of light."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.layers import mosaic, smooth

# A pixel is hot when it lies above its brightest neighbour by these shares of the neighbours' spread and of that light.
HOT_SPREAD, HOT_LIGHT = 1.5, 0.5


def mend_hot_pixels(plane: Tensor) -> Tensor:
    """The neighbours are the two nearest pixels on each of four sides, so a mosaic's own colour is among them."""
    padded = F.pad(plane, (2, 2, 2, 2), mode="reflect")
    rows, columns = padded[:, :, :, 2:-2], padded[:, :, 2:-2]
    alike = [rows[:, :, :-4], rows[:, :, 4:], columns[..., :-4], columns[..., 4:]]
    adjacent = [rows[:, :, 1:-3], rows[:, :, 3:-1], columns[..., 1:-3], columns[..., 3:-1]]
    brightest = darkest = alike[0]
    for neighbour in alike[1:] + adjacent:
        brightest, darkest = torch.maximum(brightest, neighbour), torch.minimum(darkest, neighbour)
    is_hot = plane > brightest + HOT_SPREAD * (brightest - darkest) + HOT_LIGHT * brightest.abs()
    return torch.where(is_hot, (alike[0] + alike[1] + alike[2] + alike[3]) / 4, plane)


def mosaic_of_rgb(rgb: Tensor) -> Tensor:
    """A mosaic that loses little of `rgb`: all of its luma, under chroma that is smooth enough not to alias."""
    luma = (rgb[:, :1] + rgb[:, 2:]) * 0.25 + rgb[:, 1:2] * 0.5
    return luma + mosaic(smooth(rgb - luma))
