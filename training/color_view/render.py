"""Runs the networks on a batch, in the order in which a pipeline's plan runs their graphs."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view import passes
from duolens.networks.color_view.align import Refined
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import (
    ColorFusion,
    align_conditions,
    denoise_conditions,
    denoise_maps,
    frame_left,
    on_map,
    working_view,
)
from duolens.networks.color_view.picture.pyramid import pyramid
from duolens.networks.color_view.sensing.noise import Noise, sample_patches
from duolens.runtime.model.color_view import working_length
from duolens.training.color_view.shots import Shots


class Layout(NamedTuple):
    """Where the mono camera is, and how many quads make a working pixel's side."""

    side: str  # "left", "right" or "top"
    pitch: int

    def turn(self, planes: Tensor) -> Tensor:
        """Between the aligned view and the cameras' own, either way."""
        return planes.flip(3) if self.side == "right" else planes.transpose(2, 3) if self.side == "top" else planes

    def offsets(self, flow: Tensor) -> Tensor:
        along, across = self.turn(flow).split(1, 1)
        return torch.cat({"left": [along, across], "right": [-along, across], "top": [across, along]}[self.side], 1)

    def axes(self, like: Tensor) -> Tensor:
        return self.offsets(torch.eye(2, device=like.device)[..., None, None])[..., 0, 0].T


class Brief(NamedTuple):
    """All that is needed from the denoiser on."""

    color: Tensor
    mono: Tensor
    means: Tensor
    maps: Tensor
    conditions: Tensor
    levels: Tensor
    frame: Tensor
    is_rgb: Tensor


class Rendered(NamedTuple):
    light: Tensor  # linear RGB
    doubt: Tensor
    levels: Levels
    noises: tuple[Noise, Noise]  # of single frames
    logits: Tensor
    refined: list[Refined]
    faults: Tensor
    brief: Brief


def render(network: ColorFusion, shots: Shots, layout: Layout, reach: int, uses_mono: Tensor) -> Rendered:
    """`reach` is in working pixels, and `uses_mono` (B, 1, 1, 1) stands for the gate's decision."""
    cameras, pitch = (shots.color, shots.mono), layout.pitch
    patches = torch.cat([sample_patches(camera.single.noisy) for camera in cameras])
    measured = network.noise(patches, torch.cat([camera.kind for camera in cameras])).pack().chunk(2)
    left = [frame_left(camera.noise_left) for camera in cameras]
    color_noise, mono_noise = (Noise.unpack(packed.detach()).scaled(share) for packed, share in zip(measured, left))
    levels = Levels.fit(color_noise, mono_noise, shots.balance)

    size = [working_length(side, pitch) for side in shots.color.plane.shape[2:]]
    color_quads, color_small = passes.shrink(shots.color.plane, pitch, size, is_mosaic=True)
    mono_quads, mono_small = passes.shrink(shots.mono.plane, pitch, size, is_mosaic=False)
    color_view = layout.turn(working_view(color_small, levels.balance / levels.quad_gain, color_noise.level))
    mono_view = layout.turn(working_view(mono_small, torch.ones_like(levels.mono), mono_noise.level))
    flow, confidence, logits = network.search(color_view, mono_view, reach)
    steps = []
    pitches = torch.full_like(levels.scale[:1], pitch)
    conditions = align_conditions(color_noise, mono_noise, levels, pitches)
    for refiner in network.refiners:
        with torch.no_grad():
            sums = passes.compare(color_quads, mono_quads, layout.offsets(flow), layout.axes(flow), pitch, levels)
        steps.append(refiner(flow.detach(), confidence, layout.turn(sums), color_view, conditions, pitches))
        flow, confidence = steps[-1].flow, F.avg_pool2d(torch.sigmoid(steps[-1].trust), 2)

    mono = passes.warp_by_quads(shots.mono.plane, layout.offsets(flow), pitch, shots.color.plane)
    color_cells, mono_cells, means = passes.to_cells(shots.color.plane, mono * uses_mono, levels)
    trust = layout.turn(torch.sigmoid(steps[-1].trust))
    maps = denoise_maps(
        on_map(trust, pitch, shots.color.noise_left.shape[2:]), shots.color.noise_left, shots.mono.noise_left, uses_mono
    )
    told = denoise_conditions(color_noise, mono_noise, levels, shots.color.kind, left[0], uses_mono)
    brief = Brief(color_cells, mono_cells, means, maps, told, levels.pack(), shots.frame, shots.color.kind[:, 1:])
    noises = Noise.unpack(measured[0]), Noise.unpack(measured[1])
    faults = network.inspector(steps[-1].features, steps[-1].trust)
    return Rendered(*denoise(network, brief), levels, noises, logits, steps, faults, brief)


def denoise(network: ColorFusion, brief: Brief) -> tuple[Tensor, Tensor]:
    """Linear RGB, and the doubt."""
    painted, coarse, doubt = network.denoiser(
        brief.color, brief.mono, pyramid(brief.means, brief.maps), brief.conditions
    )
    light, keep = passes.from_cells(painted, coarse, brief.means, Levels.unpack(brief.levels))
    return torch.lerp(light, brief.frame, keep * brief.is_rgb), doubt
