"""From a camera's samples to a plane of light."""

from __future__ import annotations

import torch
from torch import Tensor

from duolens.networks.layers import mosaic, smooth
from duolens.runtime.model.color_view import HOT_LIGHT, HOT_SPREAD, RGB_TABLE_STEPS, Coding


def mend_hot_pixels(padded: Tensor) -> Tensor:
    """`padded` without its border of HOT_REACH pixels, which hold a mosaic's own colour too."""
    plane = padded[:, :, 2:-2, 2:-2]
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


def _take(planes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return planes.index_select(0, rows.long()).index_select(1, columns.long())


def _look_up(table: Tensor, indices: Tensor) -> Tensor:
    return table.index_select(0, indices.long().flatten()).reshape(indices.shape)


def unpack(frame: Tensor, rows: Tensor, columns: Tensor, coding: Tensor, table: Tensor) -> Tensor:
    """The plane of light in the bytes of a gray or Bayer `frame`. TensorRT has no bit operations, so floats do them.

    `rows` are the rows to read. For each column, `columns` holds the place of the high byte and of the low one, and
    the value of the lowest bit that the low byte gives.
    """
    terms = Coding(*coding.split(1))
    values = frame.float()
    high, low = (_take(values, rows, columns[index]) for index in range(2))
    low = (low / columns[2]).floor()
    low = low - (low / terms.low_span).floor() * terms.low_span
    codes = ((high * terms.low_span + low) * terms.shift_factor).floor().minimum(terms.largest)
    from_table = _look_up(table, codes * terms.has_curve)
    light = torch.where(terms.has_curve > 0, from_table, (codes - terms.black) * terms.scale)
    return mend_hot_pixels(light.clamp_max(1)[None, None])


def unpack_rgb(frame: Tensor, rows: Tensor, columns: Tensor, table: Tensor) -> Tensor:
    rgb = _take(frame.float(), rows, columns).permute(2, 0, 1)[None]
    return _look_up(table, mosaic_of_rgb(rgb).clamp(0, 255) * RGB_TABLE_STEPS + 0.5)


def rgb_of_yuv(frame: Tensor, rows: Tensor, columns: Tensor, matrix: Tensor) -> Tensor:
    """`rows` (3, H) and `columns` (3, W) say where each pixel's Y, U and V are, and `matrix` (3, 4) makes RGB."""
    values = frame.float()
    yuv = torch.stack([_take(values, rows[index], columns[index]) for index in range(3)], 2)
    return (yuv @ matrix[:, :3].T + matrix[:, 3] + 0.5).clamp(0, 255).to(torch.uint8)
