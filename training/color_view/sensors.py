"""What sensors record of the light, from a bright day down to a few electrons, raw or through an ISP."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.sensing.samples import mend_hot_pixels, mosaic_of_rgb
from duolens.networks.layers import halve, mosaic, positions, smooth
from duolens.runtime.model.color_view import HOT_REACH
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.optics import defocus, to_display, to_light
from duolens.training.draws import quantize

BLOCK = 8  # of JPEG


class Sensor(NamedTuple):
    """Each field is (B, 1, 1, 1). Noise is in electrons."""

    electrons: Tensor  # at white
    read: Tensor
    rows: Tensor
    columns: Tensor
    hot_share: Tensor
    pedestal: Tensor  # how far below black it records, of white
    steps: Tensor  # from black to white


class Recording(NamedTuple):
    """A plane of light as the networks get it, and the same without noise."""

    noisy: Tensor
    clean: Tensor


def draw_electrons(dice: Dice) -> Tensor:
    return dice.sometimes(0.7, dice.log_between(30, 900), dice.log_between(8, 30_000))


def draw_balance(dice: Dice) -> Tensor:
    red, blue = dice.sometimes(0.9, dice.log_between(1.15, 2.8, 2), 1.0).split(1, 1)
    return torch.cat([red, torch.ones_like(red), blue], 1)


def draw_sensor(dice: Dice, electrons: Tensor) -> Sensor:
    read = dice.log_between(0.8, 5)
    rows, columns = (read * dice.sometimes(share, dice.log_between(0.05, 0.6)) for share in (0.5, 0.25))
    hot_share = dice.sometimes(0.6, dice.log_between(1e-5, 5e-4))
    pedestal = dice.sometimes(0.92, dice.log_between(0.03, 0.6))
    return Sensor(
        electrons, read, rows, columns, hot_share, pedestal, dice.sometimes(0.9, dice.log_between(900, 16_000), 255.0)
    )


def expose(light: Tensor, sensor: Sensor) -> Tensor:
    charge = torch.poisson(light.clamp_min(0) * sensor.electrons) + sensor.read * torch.randn_like(light)
    charge = (
        charge + sensor.rows * torch.randn_like(light[..., :1]) + sensor.columns * torch.randn_like(light[:, :, :1])
    )
    luck = torch.rand_like(light) / (sensor.hot_share + 1e-12)
    recorded = charge / sensor.electrons + (luck < 1) * luck * 2
    return (recorded * sensor.steps).round().div(sensor.steps).clamp_max(1).maximum(-sensor.pedestal)


def record_raw(light: Tensor, sensor: Sensor) -> Recording:
    """`light` is gray or a mosaic."""
    return Recording(mend_hot_pixels(F.pad(expose(light, sensor), (HOT_REACH,) * 4, "reflect")), light.clamp_max(1))


def demosaic_plainly(plane: Tensor) -> Tensor:
    """Bilinear green, and bilinear differences from it: about what a cheap ISP does."""
    odd_row, odd_column = positions(plane.shape[2], plane)[:, None] % 2, positions(plane.shape[3], plane) % 2
    is_red, is_blue = (1 - odd_row) * (1 - odd_column), odd_row * odd_column
    is_green = 1 - is_red - is_blue
    green = torch.lerp(2 * smooth(plane * is_green, "reflect"), plane, is_green)
    red, blue = (green + 4 * smooth((plane - green) * site, "reflect") for site in (is_red, is_blue))
    return torch.cat([red, green, blue], 1)


def _compress(display: Tensor, step: Tensor) -> Tensor:
    """Rounds each block's cosine transform, more coarsely at higher frequencies."""
    order = positions(BLOCK, display)
    basis = torch.cos((order + 0.5) * order[:, None] * (math.pi / BLOCK))
    basis = F.normalize(basis, dim=1)
    batch, channels, height, _ = display.shape
    blocks = display.reshape(batch, channels, height // BLOCK, BLOCK, -1, BLOCK).transpose(3, 4)
    steps = step[..., None, None] * (1 + 0.5 * (order + order[:, None]))
    rounded = (basis @ blocks @ basis.T / steps).round() * steps
    return (basis.T @ rounded @ basis).transpose(3, 4).reshape(display.shape)


def develop(light: Tensor, balance: Tensor, sensor: Sensor, dice: Dice, is_clean: Tensor) -> Tensor:
    """The 8-bit sRGB frame, gray or RGB, that an ISP or a video file would give."""
    light = light.clamp_max(1)
    is_color = light.shape[1] == 3
    recording = record_raw(mosaic(light / balance) if is_color else light, sensor)
    noise = recording.noisy - recording.clean
    noise = demosaic_plainly(noise * mosaic(balance.expand_as(light))) if is_color else noise
    display, exact = to_display(light + defocus(noise, dice.sometimes(0.5, dice.between(0.3, 1)), 2)), to_display(light)
    even = torch.randn_like(light) * sensor.electrons.rsqrt() * 0.7 * (exact + 0.01) ** dice.between(0, 0.6)
    display = torch.where(is_clean, exact, dice.sometimes(0.35, exact + even, display)).clamp(0, 1)

    luma = display.mean(1, keepdim=True)
    is_video, step = dice.chance(0.25) & ~is_clean, dice.log_between(1, 8) / 255
    chroma = F.interpolate(_compress(halve(display - luma), step), scale_factor=2.0)
    return quantize(torch.where(is_video, _compress(luma, step) + chroma, display))


def record_developed(display: Tensor, light: Tensor, is_rgb: Tensor) -> Recording:
    """The colour camera's plane from `display`, which came whole or, as from some cameras, as an 8-bit mosaic."""
    both = (display, to_display(light.clamp_max(1)))
    return Recording(*(to_light(torch.where(is_rgb, mosaic_of_rgb(rgb), mosaic(rgb)).clamp(0, 1)) for rgb in both))
