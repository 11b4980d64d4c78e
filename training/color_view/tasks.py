"""Trains the networks that make one frame in the colour view, end to end."""

from __future__ import annotations

import logging

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import ColorFusion
from duolens.networks.layers import mosaic
from duolens.training.color_view import losses
from duolens.training.color_view.atlas import Atlas
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.echoes import Budget, Echoes
from duolens.training.color_view.faults import MonoView, draw_uses_mono, mono_view
from duolens.training.color_view.optics import centred, read_at, to_light
from duolens.training.color_view.render import Brief, Layout, Rendered, denoise, render
from duolens.training.color_view.scenes import Scene, draw_scene
from duolens.training.color_view.sensors import Sensor, demosaic_plainly
from duolens.training.color_view.shots import Shots, draw_shots, raw_shots
from duolens.training.data import Corpus, at_least
from duolens.training.loop import StaticTask
from duolens.training.losses import decibels, match_loss, squared_error

CROP, REACH = (192, 384), 96
CPU_BATCH, LARGEST_BATCH = 4, 32
GPU_BYTES_PER_IMAGE = 2**30  # with its echoes, and room for the tasks that share the GPU
CPU_ECHOES = Budget(capacity=3200, batch=7, most_steps=7)
IMAGES_PER_ECHO = 32  # while few images are kept, the denoiser takes fewer steps alone
FRINGED_EVERY, FRINGED_CHANCE = 4, 0.35
VALIDATION_CROP, VALIDATION_REACH = (352, 448), 128
VALIDATION_LIGHTS = (50, 500, 5000)
LIGHT_LAYOUTS = (Layout("left", 1), Layout("right", 2), Layout("left", 2), Layout("top", 3))
DEEP_LAYOUTS = (Layout("left", 1), Layout("right", 1), Layout("left", 2), Layout("top", 3))

log = logging.getLogger(__name__)


def batch_size(device: torch.device) -> int:
    """A multiple of `CPU_BATCH` that fits the device."""
    if device.type != "cuda":
        return CPU_BATCH
    fitting = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_IMAGE
    return min(max(fitting // CPU_BATCH, 1) * CPU_BATCH, LARGEST_BATCH)


def _echo_budget(device: torch.device) -> Budget:
    batch = batch_size(device)
    return Budget(capacity=375 * batch, batch=2 * batch, most_steps=3) if device.type == "cuda" else CPU_ECHOES


class ColorFusionTask(StaticTask):
    network: ColorFusion
    rate = 3e-3

    def __init__(self, network: ColorFusion, corpus: Corpus, atlas: Atlas) -> None:
        super().__init__(network)
        self._corpus, self._atlas = corpus, atlas
        self._dice, self._budget = Dice(batch_size(corpus.device), corpus.device), _echo_budget(corpus.device)
        self._layouts = DEEP_LAYOUTS if network.architecture.is_deep else LIGHT_LAYOUTS
        self._layout: Layout | None = self._layouts[0]  # None in a step of the denoiser alone
        self._echoes = Echoes(self._budget, corpus.device)
        self._fresh_steps = self._echoes_due = 0

    def choose_variant(self, step: int) -> Layout | None:
        if self._echoes_due:
            self._echoes_due -= 1
            self._layout = None
        else:
            self._layout = self._layouts[self._fresh_steps % len(self._layouts)]
            self._fresh_steps += 1
            self._echoes_due = min(self._budget.most_steps, self._fresh_steps * self._dice.count // IMAGES_PER_ECHO)
        return self._layout

    def loss(self) -> Tensor:
        if self._layout:
            return self._fresh_loss(self._layout)
        brief, truth = self._echoes.draw()
        return denoiser_loss(*denoise(self.network, brief), brief, truth)

    def _fresh_loss(self, layout: Layout) -> Tensor:
        dice = self._dice
        with torch.no_grad():
            scene = _with_deep_shadows(draw_scene(self._atlas, dice, CROP, REACH), dice)
            seen = mono_view(scene, dice, REACH)
            color = _with_flaws(scene.color, dice)
            shots = draw_shots(layout.turn(color).contiguous(), layout.turn(seen.light).contiguous())
            uses_mono = draw_uses_mono(seen, dice)
        rendered = render(self.network, shots, layout, REACH // (2 * layout.pitch), uses_mono)
        self._echoes.add(rendered.brief, shots.truth)
        recordings = shots.color.single, shots.mono.single
        return (
            denoiser_loss(rendered.light, rendered.doubt, rendered.brief, shots.truth)
            + 0.1 * sum(losses.noise_loss(*pair) for pair in zip(rendered.noises, recordings))
            + _alignment_loss(rendered, scene, seen, layout.pitch)
        )

    def validate(self) -> float:
        """The mean PSNR on held-out real pairs from night to day; a quarter of it with the mono lens capped."""
        pairs = [at_least(views, *VALIDATION_CROP) for views in self._corpus.validation_pairs]
        left, right = to_light(
            torch.stack([views[..., : VALIDATION_CROP[0], -VALIDATION_CROP[1] :] for views in pairs], 1) / 255
        )
        figures = []
        for electrons in VALIDATION_LIGHTS:
            shots = _plain_shots(right, left.mean(1, keepdim=True), electrons)
            for pitch, uses_mono in ((1, 1.0), (2, 1.0), (3, 1.0), (1, 0.0)):
                switch = torch.full_like(shots.balance[:, :1], uses_mono)
                light = render(
                    self.network, shots, Layout("left", pitch), VALIDATION_REACH // (8 * pitch) * 4, switch
                ).light
                figures.append(
                    decibels(squared_error(losses.display_error(light, shots.truth), 0 * shots.truth)).mean()
                )
        log.info("PSNR by light, at pitches 1, 2, 3 and capped: %s", " ".join(f"{figure:.2f}" for figure in figures))
        return torch.stack(figures).mean().item()


def denoiser_loss(light: Tensor, doubt: Tensor, brief: Brief, truth: Tensor) -> Tensor:
    error = losses.display_error(light, truth)
    return losses.picture_loss(error) + 0.01 * losses.doubt_loss(doubt, error, Levels.unpack(brief.levels).scale)


def _with_deep_shadows(scene: Scene, dice: Dice) -> Scene:
    """Published pictures seldom hold true black, and a night is full of it."""
    depth = dice.sometimes(0.12, dice.between(0.1, 0.6)) * scene.gray.mean((2, 3), keepdim=True)
    color, gray, mono = (F.relu(light - depth) for light in scene[:3])
    return Scene(color, gray, mono, scene.flow)


def _with_flaws(color: Tensor, dice: Dice) -> Tensor:
    """Some scenes have false colour of their own, as a screen has, and some are too bright for the sensor."""
    some = slice(1, None, FRINGED_EVERY)
    root = (color[some] + 0.01).sqrt()
    own_dice = Dice(len(root), dice.device)
    x, y = centred(root.shape[2], root.shape[3], root)
    # An earlier camera's mosaic lay on another grid, so its false colour beats against this one's.
    across, down, scale = own_dice.between(-1, 1), own_dice.between(-1, 1), 1 + own_dice.mostly_small(0.02)
    seen = read_at(root, x * scale + across, y * scale + down)
    false_color = (demosaic_plainly(mosaic(seen)) - seen) * own_dice.between(0.7, 2)
    false_color = read_at(false_color, (x - across) / scale, (y - down) / scale)
    fringed = ((root + false_color).clamp_min(0.1).square() - 0.01).clamp_max(1)
    flawed = color.clone()
    flawed[some] = own_dice.sometimes(FRINGED_CHANCE, fringed, color[some])
    return flawed * dice.sometimes(0.1, dice.between(1, 2.5), 1.0)


def _plain_shots(color: Tensor, mono: Tensor, electrons: float) -> Shots:
    one = torch.ones_like(mono[:, :, :1, :1])
    sensor = Sensor(electrons * one, 1.8 * one, 0.15 * one, 0 * one, 1e-4 * one, 0.1 * one, 1000 * one)
    return raw_shots(
        color, mono, torch.cat([1.8 * one, one, 1.8 * one], 1), sensor, sensor._replace(electrons=2.5 * electrons * one)
    )


def _alignment_loss(rendered: Rendered, scene: Scene, seen: MonoView, pitch: int) -> Tensor:
    ratio = 2 * pitch
    truth = torch.where(seen.is_unmatched, torch.nan, scene.flow)
    at_working = F.avg_pool2d(truth[:, :, pitch - 1 :, pitch - 1 :], 2, ratio)
    at_half = F.avg_pool2d(truth[:, :1, ratio - 1 :, ratio - 1 :], 2, 2 * ratio)
    total = 0.1 * match_loss(rendered.logits, at_half.flip(3)[:, 0] / (2 * ratio))
    can_match = ~seen.is_unmatched
    for refined in rendered.refined:
        squared, agreement = losses.mismatch(scene.gray, seen.light.clamp_max(1), refined.flow, pitch)
        trust_loss = F.binary_cross_entropy_with_logits(refined.trust, F.avg_pool2d(agreement, pitch) * can_match)
        fetch_loss = ((squared + 1e-4).sqrt() * can_match).mean() * 10
        total = total + (
            0.05 * losses.flow_loss(refined.flow * ratio, at_working) + fetch_loss + 0.1 * trust_loss
        ) / len(rendered.refined)
    faults = torch.cat([seen.is_unmatched, seen.is_blurred & can_match], 1).float()
    return total + 0.05 * F.binary_cross_entropy_with_logits(rendered.faults, faults)
