"""A batch of what a rig hands to the networks, with the truth behind it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.passes import mosaic_luma, sample_sharply
from duolens.networks.layers import mosaic
from duolens.runtime.model.color_view import MAP_RATIO
from duolens.training.color_view import sensors
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.optics import to_display, to_light
from duolens.training.color_view.sensors import Recording

DEVELOPED_SHARE = 0.25  # the last images of a batch come through an ISP
AVERAGED_EVERY = 4  # every fourth has been averaged over time


class Camera(NamedTuple):
    single: Recording  # one frame, from which the noise is measured
    plane: Tensor  # the same after any averaging over time
    noise_left: Tensor  # by that averaging, at an eighth of the size
    kind: Tensor  # (B, 2, 1, 1), as `NoiseMeter` takes it


class Shots(NamedTuple):
    color: Camera
    mono: Camera
    balance: Tensor
    frame: Tensor  # the colour frame in linear RGB, where it came as RGB
    truth: Tensor  # sRGB


def _unaveraged(recording: Recording, kind: Tensor) -> Camera:
    return Camera(recording, recording.noisy, torch.ones_like(recording.noisy[:, :, ::MAP_RATIO, ::MAP_RATIO]), kind)


def raw_shots(
    color: Tensor, mono: Tensor, balance: Tensor, sensor: sensors.Sensor, mono_sensor: sensors.Sensor
) -> Shots:
    kind = color.new_zeros(len(color), 2, 1, 1)
    recordings = sensors.record_raw(mosaic(color / balance), sensor), sensors.record_raw(mono, mono_sensor)
    color_camera, mono_camera = (_unaveraged(recording, kind) for recording in recordings)
    return Shots(
        color_camera,
        mono_camera,
        balance,
        torch.zeros_like(color),
        to_display(color.clamp_max(1)),
    )


def _draw_sensors(dice: Dice) -> tuple[Tensor, sensors.Sensor, sensors.Sensor]:
    electrons = sensors.draw_electrons(dice)
    sensitivity = dice.sometimes(0.85, dice.between(2, 4.5), dice.log_between(0.7, 10))
    return (
        sensors.draw_balance(dice),
        sensors.draw_sensor(dice, electrons),
        sensors.draw_sensor(dice, electrons * sensitivity),
    )


def developed_shots(color: Tensor, mono: Tensor, dice: Dice) -> Shots:
    balance, sensor, mono_sensor = _draw_sensors(dice)
    brighter = dice.log_between(1, 6)  # an ISP's frames are seldom as dark as raw ones
    sensor, mono_sensor = (each._replace(electrons=each.electrons * brighter) for each in (sensor, mono_sensor))
    is_clean, is_rgb = dice.chance(0.12), dice.chance(0.6)
    display = sensors.develop(color, balance, sensor, dice, is_clean)
    gray = to_light(sensors.develop(mono, balance, mono_sensor, dice, is_clean))
    kind = torch.cat([torch.ones_like(is_rgb), is_rgb], 1).float()
    mono_kind = torch.cat([torch.ones_like(is_rgb), torch.zeros_like(is_rgb)], 1).float()
    cameras = (
        _unaveraged(sensors.record_developed(display, color, is_rgb), kind),
        _unaveraged(Recording(gray, mono.clamp_max(1)), mono_kind),
    )
    return Shots(*cameras, torch.ones_like(balance), to_light(display), to_display(color.clamp_max(1)))


def _joined(first: tuple, second: tuple) -> tuple:
    return type(first)(
        *(_joined(*pair) if isinstance(pair[0], tuple) else torch.cat(pair) for pair in zip(first, second))
    )


def draw_shots(color: Tensor, mono: Tensor) -> Shots:
    """`color` (B, 3, H, W) and `mono` are the light at each lens."""
    count, device = len(color), color.device
    raw = count - round(count * DEVELOPED_SHARE)
    shots = Shots(
        *_joined(
            raw_shots(color[:raw], mono[:raw], *_draw_sensors(Dice(raw, device))),
            developed_shots(color[raw:], mono[raw:], Dice(count - raw, device)),
        )
    )
    return average_some(shots, color, mono)


def average_some(shots: Shots, color: Tensor, mono: Tensor) -> Shots:
    """Changes some of `shots` into what a stream would make of them."""
    some = slice(0, None, AVERAGED_EVERY)
    dice = Dice(len(color[some]), color.device)
    frames = dice.sometimes(0.5, dice.between(10, 20), dice.log_between(1.5, 20))
    motion = dice.sometimes(0.6, dice.between(-2, 2, 2))
    for camera, light in ((shots.color, (color / shots.balance).clamp_max(1)), (shots.mono, mono.clamp_max(1))):
        camera.plane[some], camera.noise_left[some] = _average(camera.single, some, light[some], frames, motion, dice)
    return shots


def draw_noise_left(dice: Dice, frames: Tensor, size: Sequence[int]) -> Tensor:
    """What the mean of so many `frames` leaves. Where a thing has moved, the past is forgotten, in part or whole."""
    field = dice.field((5, 9), size) + dice.between(0, 0.4) * dice.field((14, 25), size)
    forgotten = ((field - dice.between(0.5, 2)) * dice.log_between(2, 20)).clamp(0, 1)
    return frames ** (dice.chance(0.8) * forgotten - 1)


def kept_luma(plane: Tensor, light: Tensor) -> Tensor:
    """The luma that a stream keeps of `plane`, a noisy mosaic of `light`.

    Over moving frames the mosaic's false detail averages out, so this is nearer the truth than one frame's.
    """
    red, green, blue = light.split(1, 1)
    false_detail = mosaic_luma(mosaic(light)) - (red + 2 * green + blue) / 4
    return mosaic_luma(plane) - false_detail / 2


def _average(
    single: Recording, some: slice, light: Tensor, frames: Tensor, motion: Tensor, dice: Dice
) -> tuple[Tensor, Tensor]:
    """A frame as `Memory` leaves it: with less noise in most places, and with what resampling the past does to it."""
    noisy, clean = single.noisy[some], single.clean[some]
    height, width = noisy.shape[2:]
    noise_left = draw_noise_left(dice, frames, (height // MAP_RATIO, width // MAP_RATIO))
    weight = F.interpolate(noise_left, (height, width), mode="bilinear")
    earlier = sample_sharply(light, motion.expand(-1, -1, height, width))
    other_noise = (noisy - clean) * torch.randn_like(noisy).sign() * (weight / (1 - weight + 1e-3)).sqrt()
    back = -motion.expand(-1, -1, height, width)
    if light.shape[1] == 3:
        plane = mosaic(earlier) + other_noise
        luma = kept_luma(plane, earlier)
        colors = sample_sharply(F.pixel_unshuffle(plane - luma, 2), back[:, :, ::2, ::2] / 2)
        past = sample_sharply(luma, back) + F.pixel_shuffle(colors, 2) - mosaic(light)
    else:
        past = sample_sharply(earlier + other_noise, back) - light
    return torch.lerp(clean + past, noisy, weight), noise_left
