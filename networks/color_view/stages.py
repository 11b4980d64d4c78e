"""The functions of the colour view's graphs: the networks, with small facts packed into vectors (1, n, 1, 1)."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view import passes
from duolens.networks.color_view.align import Inspector, Refiner, Search
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import (
    align_conditions,
    denoise_conditions,
    denoise_maps,
    frame_left,
    on_map,
    working_view,
)
from duolens.networks.color_view.memory import Memory, first_offsets, own_levels
from duolens.networks.color_view.picture.pyramid import pyramid
from duolens.networks.color_view.sensing.gate import plain_faults
from duolens.networks.color_view.sensing.meter import Balancer, Metered, Sight, meter
from duolens.networks.color_view.sensing.noise import Noise, NoiseMeter, sample_patches
from duolens.networks.graph import Outputs
from duolens.networks.layers import halve, overall, positions
from duolens.runtime.model.color_view import Look, Settings

ROOT_SHORTFALL = (
    1.23  # by which the squared mean of roots falls short of the true squared error, on the training scenes
)
BEST_SCORE = 55.0  # dB; rounding to 8 bits leaves about this


def _pitches(pitch: Tensor) -> Tensor:
    """The pitch as a value. It comes as the length of a vector of zeros."""
    return (pitch + 1).sum().reshape(1, 1, 1, 1)


def measure_noise(network: NoiseMeter, plane: Tensor, kind: Tensor) -> Tensor:
    return network(sample_patches(plane), kind).pack()


def shrink_mosaic(plane: Tensor, pitch: Tensor, rows: Tensor, columns: Tensor) -> Outputs:
    return passes.shrink(plane, pitch.shape[0], (rows.shape[0], columns.shape[0]), is_mosaic=True)


def shrink_plane(plane: Tensor, pitch: Tensor, rows: Tensor, columns: Tensor) -> Outputs:
    return passes.shrink(plane, pitch.shape[0], (rows.shape[0], columns.shape[0]), is_mosaic=False)


def rescale(plane: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return F.interpolate(plane, [rows.shape[0], columns.shape[0]], mode="bicubic")


def track(now: Tensor, past: Tensor, noise: Tensor) -> Outputs:
    """Motion needs only half the working size."""
    measured = Noise.unpack(noise)
    return first_offsets(halve(now), halve(past), measured), own_levels(measured).pack()


def recall(
    network: Memory,
    now: Tensor,
    past: Tensor,
    left: Tensor,
    offsets: Tensor,
    sums: Tensor,
    noise: Tensor,
    pitch: Tensor,
) -> Outputs:
    return tuple(network(halve(now), halve(past), left, offsets, sums, Noise.unpack(noise), _pitches(pitch)))


def blend_mosaic(now: Tensor, luma: Tensor, colors: Tensor, motion: Tensor, terms: Tensor, pitch: Tensor) -> Outputs:
    return passes.blend_mosaic(now, luma, colors, motion, pitch.shape[0], terms)


def blend_plane(now: Tensor, past: Tensor, motion: Tensor, terms: Tensor, pitch: Tensor) -> Tensor:
    return passes.blend_plane(now, past, motion, pitch.shape[0], terms)


def meter_frames(
    balancer: Balancer,
    color_small: Tensor,
    mono_small: Tensor,
    color_noise: Tensor,
    mono_noise: Tensor,
    color_left: Tensor,
    mono_left: Tensor,
    settings: Tensor,
    earlier: Tensor,
) -> Outputs:
    """All that follows from the frames as wholes, and the views that alignment works on."""
    color, mono = Noise.unpack(color_noise), Noise.unpack(mono_noise)
    faults = plain_faults(color_small, mono_small, color, mono)
    is_gray = faults[:, 1:2] > 0.5
    has_light = 1 - faults[:, :1]
    sight = Sight(has_light, has_light - faults[:, 1:2])
    metered = meter(balancer, color_small, mono_small, sight, Settings(*settings.split(1, 1)), Metered.unpack(earlier))

    mono = mono.scaled(frame_left(mono_left))
    color = Noise.unpack(torch.where(is_gray, mono.pack(), color.scaled(frame_left(color_left)).pack()))
    levels = Levels.fit(color, mono, torch.where(is_gray, torch.ones_like(metered.balance), metered.balance))
    color_view = working_view(color_small, levels.balance / levels.quad_gain, color.level)
    mono_view = working_view(mono_small, torch.ones_like(mono.level), mono.level)
    return color_view, mono_view, levels.pack(), torch.cat([color.pack(), mono.pack()], 1), faults, metered.pack()


def search(network: Search, color: Tensor, mono: Tensor, reach: Tensor) -> Outputs:
    return network(color, mono, reach.shape[0])[:2]


def locate(flow: Tensor, into_mono: Tensor, to_aligned: Tensor) -> Tensor:
    """Offsets from a flow. `into_mono` holds each aligned pixel's place, and `to_aligned` offsets to that view."""
    x, y = passes.sample(passes.sample(into_mono, flow), to_aligned).split(1, 1)
    return torch.cat([x - positions(x.shape[3], x), y - positions(y.shape[2], y)[:, None]], 1)


def compare(own: Tensor, other: Tensor, offsets: Tensor, axes: Tensor, levels: Tensor, pitch: Tensor) -> Tensor:
    return passes.compare(own, other, offsets, axes, pitch.shape[0], Levels.unpack(levels))


def _both(noises: Tensor) -> tuple[Noise, Noise]:
    color, mono = noises.split(len(Noise._fields), 1)
    return Noise.unpack(color), Noise.unpack(mono)


def refine(
    network: Refiner,
    flow: Tensor,
    confidence: Tensor,
    sums: Tensor,
    color: Tensor,
    noises: Tensor,
    levels: Tensor,
    pitch: Tensor,
) -> Outputs:
    conditions = align_conditions(*_both(noises), Levels.unpack(levels), _pitches(pitch))
    flow, trust, features = network(flow, confidence, sums, color, conditions, _pitches(pitch))
    return flow, halve(torch.sigmoid(trust)), torch.cat([flow[:, :1], trust], 1), features


def judge(
    inspector: Inspector,
    features: Tensor,
    found: Tensor,
    offsets: Tensor,
    far_offsets: Tensor,
    faults: Tensor,
    noises: Tensor,
    levels: Tensor,
    metered: Tensor,
    color_left: Tensor,
    mono_left: Tensor,
    kinds: Tensor,
    settings: Tensor,
    pitch: Tensor,
    rows: Tensor,
    columns: Tensor,
) -> Outputs:
    """Decides which cameras make the picture, and briefs the denoiser. `far_offsets` are those of zero disparity."""
    disparity, logits = found.split(1, 1)
    trust, chosen, measured = torch.sigmoid(logits), Settings(*settings.split(1, 1)), Metered.unpack(metered)
    checks = torch.cat([2 * faults - 1, inspector(features, logits)], 1)
    checks = torch.where(chosen.uses_gate > 0.5, checks, torch.cat([checks[:, :2], -checks[:, 2:].abs()], 1))
    is_gray, uses_mono = faults[:, 1:2], (checks.amax(1, keepdim=True) <= 0).float() * (1 - chosen.refuses_mono)

    size, working = (rows.shape[0], columns.shape[0]), pitch.shape[0]
    own_left = torch.where(is_gray > 0.5, frame_left(mono_left), frame_left(color_left))
    mono_seen = passes.sample(mono_left, halve(offsets) / 2)
    color_map, mono_map = (
        on_map(left, 2 * working, size) for left in (color_left * (1 - is_gray) + is_gray, mono_seen)
    )
    maps = denoise_maps(on_map(trust, working, size), color_map, mono_map, uses_mono)
    kind = torch.where(is_gray > 0.5, kinds[:, 2:], kinds[:, :2])
    conditions = denoise_conditions(*_both(noises), Levels.unpack(levels), kind, own_left, uses_mono)
    look = torch.cat(Look(measured.ceiling, measured.gain, is_gray, uses_mono), 1)
    shown = torch.cat([disparity * (2 * _pitches(pitch)), trust], 1) * uses_mono
    return (
        torch.where(is_gray > 0.5, far_offsets, offsets),
        maps,
        conditions,
        look,
        torch.cat([overall(trust), checks], 1),
        shown,
    )


def gather(color: Tensor, mono: Tensor, offsets: Tensor, levels: Tensor, look: Tensor, pitch: Tensor) -> Outputs:
    chosen = Look(*look.split(1, 1))
    moved = passes.warp_by_quads(mono, offsets, pitch.shape[0], color)
    return passes.to_cells(
        torch.where(chosen.is_gray > 0.5, moved, color), moved * chosen.uses_mono, Levels.unpack(levels)
    )


def denoise(
    network: nn.Module, color: Tensor, mono: Tensor, means: Tensor, maps: Tensor, conditions: Tensor
) -> Outputs:
    return tuple(network(color, mono, pyramid(means, maps), conditions))


def score(doubt: Tensor, levels: Tensor, look: Tensor, checks: Tensor) -> Tensor:
    """The verdict: the chroma PSNR to expect, the mean trust, and the checks' logits."""
    chosen = Look(*look.split(1, 1))
    # The mean of the roots, since a few wild guesses would lead the mean of the squares.
    expected = overall((doubt.clamp_max(20) / 2).exp()).square() * ROOT_SHORTFALL
    squared = expected / Levels.unpack(levels).scale.square() * chosen.gain / chosen.ceiling
    return torch.cat([(squared + 10 ** (-BEST_SCORE / 10)).log() * (-10 / math.log(10)), checks], 1).flatten(1)
