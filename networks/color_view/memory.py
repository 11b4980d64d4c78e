"""Averages a camera's frames over time, before anything is denoised. Each camera follows its own motion."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.align import Refiner
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.fusion import align_conditions, working_view
from duolens.networks.color_view.motion import track
from duolens.networks.color_view.passes import sample
from duolens.networks.color_view.sensing.noise import Noise
from duolens.networks.layers import blur, double_smoothly, halve, overall

LEAST_NOISE_LEFT = 1 / 20  # so a frame fades after about this many others
SAME_FRAME = 1e-4  # of the level: the largest change that rounding could make
BLURRING_MOVE = 0.5  # pixels
FADING_IN_MOTION = 0.2  # about ten frames then count
LARGEST_GAIN = 2.0  # a larger change of exposure leaves nothing worth keeping
WINDOW = 6  # small pixels along the side of `blur(halve(...))`
HARMLESS_CHANGE = 0.005  # squared, of one sample's variance: less than the denoiser's own error
CHANCE_SURPRISE, MOST_SURPRISE = 3, 20
# Log odds per unit of surprise. In a stream a ghost lasts for many frames, which training on two does not show.
ODDS_IN_TRAINING, ODDS_IN_STREAMS = 0.7, 4.0
CUT_TRUST, CUT_SPREAD = 0.35, 0.06  # a frame whose mean trust is under this shows another scene


def own_levels(noise: Noise) -> Levels:
    """The curve for comparing a camera with itself."""
    return Levels.fit(noise, noise, torch.ones_like(noise.level).expand(-1, 3, -1, -1))


def first_offsets(now: Tensor, past: Tensor, noise: Noise) -> Tensor:
    """`track` on small frames of light, gray or RGB."""
    views = (
        working_view(small.mean(1, keepdim=True), torch.ones_like(noise.level), noise.level) for small in (now, past)
    )
    return track(*views)


def _faint_change(now: Tensor, moved: Tensor, noise_left: Tensor, noise: Noise, pitch: Tensor) -> Tensor:
    """The surprise at a wide window's change. A dark thing on a dark ground hides in the noise of any small one."""
    colors = now.shape[1]
    totals = [overall(small).sum(1, keepdim=True) + noise.level for small in (now, moved)]
    difference, light = blur(halve(torch.cat([now - moved * (totals[0] / totals[1]), now], 1))).chunk(2, 1)
    variance = (noise.shot * F.relu(light) + noise.least_read) * (1 + halve(noise_left))
    samples = (2 * pitch * WINDOW).square() / colors
    surprise = (difference.square() / (variance * (1 / samples + HARMLESS_CHANGE))).sum(1, keepdim=True)
    beyond_noise = blur(surprise) - colors - CHANCE_SURPRISE  # noise alone gives each colour about one
    return double_smoothly(beyond_noise.clamp(0, MOST_SURPRISE))


def _whole_frame_holds(trust: Tensor, now: Tensor, past: Tensor, noise: Noise) -> Tensor:
    """Zero if no part of the past is of use, whatever the trust in it."""
    is_same_scene = torch.sigmoid((overall(trust) - CUT_TRUST) / CUT_SPREAD)  # after a cut, places match by chance
    # A frame that is sent again brings its noise again, so averaging would take out none of it.
    is_new = (now - past).abs().amax((1, 2, 3), keepdim=True) > SAME_FRAME * noise.level
    return is_same_scene * is_new.float()


class Recalled(NamedTuple):
    motion: Tensor  # offsets, and the weight of the past
    terms: Tensor  # for `blend`
    noise_left: Tensor  # after the blend, as a share of one frame's variance


class Memory(nn.Module):
    """Refines the motion, and decides for each place how much of the past still holds."""

    def __init__(self) -> None:
        super().__init__()
        self.refiner = Refiner(16)

    def forward(
        self, now: Tensor, past: Tensor, noise_left: Tensor, offsets: Tensor, sums: Tensor, noise: Noise, pitch: Tensor
    ) -> Recalled:
        """`now` and `past` are small frames of light, gray or RGB; `noise_left` is the past's."""
        levels = own_levels(noise)
        moved, noise_left = sample(torch.cat([past, noise_left], 1), offsets).split([now.shape[1], 1], 1)
        change = torch.tanh((levels.encode(now) - levels.encode(moved)) / 2).expand(-1, 3, -1, -1)
        conditions = align_conditions(noise, noise, levels, pitch)
        refined = self.refiner(offsets, halve(noise_left).log() / 2, sums, change + 1, conditions, pitch)

        noise_left = noise_left.clamp(LEAST_NOISE_LEFT, 1)
        odds = ODDS_IN_TRAINING if self.training else ODDS_IN_STREAMS
        trust = torch.sigmoid(2 * refined.trust + 1 - odds * _faint_change(now, moved, noise_left, noise, pitch))
        trust = trust * _whole_frame_holds(trust, now, past, noise)
        # With full trust, this weight leaves the least noise. But each move blurs the past, so then it fades sooner.
        moves = ((refined.flow * (2 * pitch / BLURRING_MOVE)).square().sum(1, keepdim=True)).clamp_max(1)
        weight = trust / (1 + torch.maximum(noise_left, moves * FADING_IN_MOTION))
        brightness = [(small * trust).mean((1, 2, 3), keepdim=True) + 1e-3 * noise.level for small in (now, moved)]
        gain = (brightness[0].abs() / (brightness[1].abs() + 1e-12)).clamp(1 / LARGEST_GAIN, LARGEST_GAIN)
        terms = torch.cat([gain, noise.shot, noise.least_read], 1)
        return Recalled(
            torch.cat([refined.flow, weight], 1), terms, (1 - weight).square() + weight.square() * noise_left
        )
