"""Trains the memory: how a frame has moved since the last, and where the past still holds."""

from __future__ import annotations

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view import passes
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import ColorFusion, denoise_conditions, denoise_maps, frame_left, on_map
from duolens.networks.color_view.memory import Memory, first_offsets, own_levels
from duolens.networks.color_view.sensing.noise import Noise
from duolens.networks.layers import mosaic
from duolens.runtime.model.color_view import MAP_RATIO
from duolens.training.color_view import sensors
from duolens.training.color_view.atlas import Atlas
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.losses import display_error, flow_loss, picture_loss
from duolens.training.color_view.optics import centred, mix_colors, read_at, to_display, to_light
from duolens.training.color_view.render import Brief, denoise
from duolens.training.color_view.scenes import draw_lamp, draw_outline, draw_palette, opacity
from duolens.training.color_view.shots import draw_noise_left, kept_luma
from duolens.training.loop import StaticTask

CROP = (192, 384)
MARGIN = 32
GPU_BATCH, CPU_BATCH = 12, 3
VARIANTS = ((2, True), (2, False), (4, True), (6, False), (6, True), (4, False))  # pitches, and whether a mosaic
VALIDATION_ROUNDS = 2
PATCHES_SHARE = 0.5  # of the loss: a ghost is small, and must not hide in the mean


class Clip(NamedTuple):
    now: Tensor  # linear RGB
    past: Tensor
    offsets: Tensor  # in pixels; NaN where the past does not show the present


def _draw_layer(atlas: Atlas, dice: Dice, speed: Tensor) -> tuple[Clip, Tensor, Tensor]:
    """A photo that has moved and turned a little, and where in it each pixel of the past lies."""
    size = CROP[0] + 2 * MARGIN, CROP[1] + 2 * MARGIN
    places = atlas.choose(dice, dice.chance(0.3), *size)
    photo = to_light(mix_colors(draw_palette(dice), atlas.crops(places, *size)).clamp_(0, 1))
    x, y = centred(*CROP, photo)
    offsets = speed * (
        dice.between(-1, 1, 2) + dice.sometimes(0.5, dice.mostly_small(0.003, 2) * x + dice.mostly_small(0.003, 2) * y)
    )
    past_x, past_y = x - offsets[:, :1], y - offsets[:, 1:]
    now = photo[:, :, MARGIN:-MARGIN, MARGIN:-MARGIN]
    return Clip(now, read_at(photo, past_x, past_y).clamp_min(0), offsets), past_x, past_y


def draw_clip(atlas: Atlas, dice: Dice) -> Clip:
    """Two moments of a scene, with a thing that crosses it, a lamp that blinks, a change of exposure or a cut."""
    (now, past, offsets), _, _ = _draw_layer(atlas, dice, dice.sometimes(0.7, dice.log_between(0.5, 20)))
    thing, past_x, past_y = _draw_layer(atlas, dice, dice.log_between(1, 30))
    outline = draw_outline(dice, CROP, dice.chance(0.6))
    x, y = centred(*CROP, now)
    covers = opacity(outline, x, y)
    now, past = torch.lerp(now, thing.now, covers), torch.lerp(past, thing.past, opacity(outline, past_x, past_y))
    offsets = torch.where(covers > 0.5, thing.offsets, offsets)
    for _ in range(2):
        light, lit, _ = draw_lamp(dice, CROP)
        comes_on = dice.chance(0.5)
        now, past = torch.lerp(now, light, lit * comes_on), torch.lerp(past, light, lit * ~comes_on)
    is_cut = dice.chance(0.12)
    past = torch.where(is_cut, dice.sometimes(0.5, past.flip(2), past.roll(1, 0)), past)
    return Clip(
        now, past * dice.sometimes(0.2, dice.mostly_small(0.8).exp(), 1.0), torch.where(is_cut, torch.nan, offsets)
    )


class MemoryTask(StaticTask):
    network: Memory
    rate = 3e-3

    def __init__(
        self, network: Memory, fusion: ColorFusion, atlas: Atlas, held_out: Atlas, device: torch.device
    ) -> None:
        super().__init__(network)
        self._fusion = copy.deepcopy(fusion).requires_grad_(False)
        self._atlas, self._held_out = atlas, held_out
        self._dice = Dice(GPU_BATCH if device.type == "cuda" else CPU_BATCH, device)
        self._variant = VARIANTS[0]

    def choose_variant(self, step: int) -> tuple[int, bool]:
        self._variant = VARIANTS[step % len(VARIANTS)]
        return self._variant

    def loss(self) -> Tensor:
        picture, motion = self._losses(self._atlas, *self._variant)
        return picture + 0.1 * motion

    def validate(self) -> float:
        """The PSNR of the denoised picture, half of it that of its patches."""
        found = [self._losses(self._held_out, *variant)[0] for variant in VARIANTS * VALIDATION_ROUNDS]
        return -4.343 * torch.stack(found).mean().item()

    def _losses(self, atlas: Atlas, pitch: int, is_mosaic: bool) -> tuple[Tensor, Tensor]:
        dice = self._dice
        with torch.no_grad():
            clip = draw_clip(atlas, dice)
            balance = sensors.draw_balance(dice) ** is_mosaic  # a gray plane needs none
            now, past = (mosaic(rgb / balance) if is_mosaic else rgb.mean(1, keepdim=True) for rgb in clip[:2])
            sensor = sensors.draw_sensor(dice, sensors.draw_electrons(dice) * (1 if is_mosaic else 2.5))
            noise = _noise_of(sensor, now, dice)
            like = now[:, :, :: 2 * pitch, :: 2 * pitch]
            noise_left = draw_noise_left(dice, dice.sometimes(0.9, dice.log_between(1, 20), 1.0), like.shape[2:])
            seen, seen_before = (sensors.record_raw(plane, sensor).noisy for plane in (now, past))
            now, past = now.clamp_max(1), past.clamp_max(1)
            seen_before = torch.lerp(past, seen_before, passes.enlarge(noise_left.sqrt(), 2 * pitch, past))
            quads, small = passes.shrink(seen, pitch, like.shape[2:], is_mosaic=is_mosaic)
            past_quads, past_small = passes.shrink(seen_before, pitch, like.shape[2:], is_mosaic=is_mosaic)
            offsets, levels = first_offsets(small, past_small, noise), own_levels(noise)
            sums = passes.compare(quads, past_quads, offsets, torch.eye(2, device=now.device), pitch, levels)
        recalled = self.network(
            small, past_small, noise_left, offsets, sums, noise, torch.full_like(noise.level[:1], pitch)
        )

        if is_mosaic:
            luma = kept_luma(seen_before, (clip.past / balance).clamp_max(1))
            blended = passes.blend_mosaic(seen, luma, seen_before - luma, recalled.motion, pitch, recalled.terms)[0]
        else:
            blended = passes.blend_plane(seen, seen_before, recalled.motion, pitch, recalled.terms)
        light = self._denoised(blended, recalled.noise_left.detach(), noise, balance, pitch)
        error = display_error(light, to_display((clip.now if is_mosaic else now).clamp_max(1)))
        motion = flow_loss(recalled.motion[:, :2] * (2 * pitch), F.avg_pool2d(clip.offsets, 2 * pitch))
        return picture_loss(error, PATCHES_SHARE), motion

    def _denoised(self, plane: Tensor, noise_left: Tensor, noise: Noise, balance: Tensor, pitch: int) -> Tensor:
        """The picture from one camera alone. Only that can weigh a ghost against the noise that it saves."""
        no = torch.zeros_like(noise.level)
        noise = noise.scaled(frame_left(noise_left))
        levels = Levels.fit(noise, noise, balance)
        left = on_map(noise_left, pitch, [side // MAP_RATIO for side in CROP])
        conditions = denoise_conditions(noise, noise, levels, no.expand(-1, 2, -1, -1), frame_left(noise_left), no)
        cells = passes.to_cells(plane, torch.zeros_like(plane), levels)
        brief = Brief(*cells, denoise_maps(left, left, left, no), conditions, levels.pack(), no, no)
        return denoise(self._fusion, brief)[0]


def _noise_of(sensor: sensors.Sensor, light: Tensor, dice: Dice) -> Noise:
    """The sensor's true noise, as far off as a measurement may be."""
    mean, error = light.mean((2, 3), keepdim=True), dice.mostly_small(0.5).exp()
    read = (sensor.read / sensor.electrons).square() + 1 / (12 * sensor.steps.square())
    return Noise(error / sensor.electrons, error * read, mean, torch.maximum(mean, 0.25 * read.sqrt()), *[0 * mean] * 3)
