"""Finds the white balance, the exposure and the sensor's ceiling from a thumbnail, and follows them over a stream."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import ImageConv, overall
from duolens.runtime.model.color_view import Settings
from duolens.runtime.pixels.balance import (
    BALANCE_RATE,
    LEAST_BLOWN,
    LEAST_CAST,
    LOWEST_SATURATION,
    MAX_GAIN,
    SATURATION_SPREAD,
    UNCLIPPED,
)
from duolens.runtime.pixels.exposure import GAIN_RATE, KEY, MOST_GAIN

THUMBNAIL_RATIO = 4
BALANCE_ROUNDS = 2
BLOWN_SPREAD = 0.83  # across a real sensor, pixels saturate as low as this share of the highest
COLORFUL = 0.3  # the spread of log chroma from which a scene may be far from gray on average


class Sight(NamedTuple):
    """Flags, 0 or 1."""

    has_light: Tensor  # in either camera
    has_color: Tensor


class Metered(NamedTuple):
    """Each field is (B, planes, 1, 1)."""

    balance: Tensor
    gain: Tensor
    ceiling: Tensor  # where the sensor saturates
    ever_seen: Tensor  # each flag of `Sight`, for any frame so far

    def pack(self) -> Tensor:
        return torch.cat(self, 1)

    @classmethod
    def unpack(cls, packed: Tensor) -> Metered:
        return cls(*packed.split([3, 1, 1, 2], 1))


class Balancer(nn.Module):
    """Gray world believes every pixel. This learns which ones show the light's own colour, and how far they are off."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.vote = nn.Sequential(
            ImageConv(7, width), nn.ReLU(), ImageConv(width, width, 3, 2), nn.ReLU(), ImageConv(width, 3)
        )

    def forward(self, thumbnail: Tensor, ceiling: Tensor) -> Tensor:
        """The R, G and B gains (B, 3, 1, 1) for a `thumbnail` of unbalanced light, whose sides are even."""
        unclipped = ((SATURATION_SPREAD * ceiling - thumbnail.amax(1, keepdim=True)) * 20).clamp(1e-4, 1)
        means = F.relu(overall(thumbnail * unclipped) / overall(unclipped)) + 1e-7
        red, green, blue = (F.relu(thumbnail / means) + 0.03).log().split(1, 1)
        chroma, brightness = torch.cat([red - green, blue - green], 1), (red + 2 * green + blue) / 4
        cast = (means[:, ::2] / means[:, 1:2]).log().clamp(-3, 3)
        below_peak = brightness - brightness.amax((2, 3), keepdim=True)
        # A scene with no differences of colour is taken to be gray, whatever else the network would believe.
        doubt = (overall(chroma.abs().mean(1, keepdim=True) * unclipped) / overall(unclipped) / COLORFUL).clamp_max(1)
        for _ in range(BALANCE_ROUNDS):
            cues = [2 * chroma, brightness, below_peak, unclipped, cast.expand_as(chroma) + 0.5]
            logits, offsets = self.vote(torch.cat(cues, 1)).split([1, 2], 1)
            weights = (2 * logits).clamp(-10, 10).exp() * F.avg_pool2d(unclipped, 2)
            step = overall(weights * (F.avg_pool2d(chroma, 2) + doubt * offsets)) / overall(weights)
            chroma, cast = chroma - step, cast + step
        red, blue = (-cast).exp().clamp(1 / MAX_GAIN, MAX_GAIN).split(1, 1)
        return torch.cat([red, torch.ones_like(red), blue], 1)


def _choose(flag: Tensor, if_set: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(flag > 0.5, if_set, otherwise)


def _follow(earlier: Tensor, now: Tensor, rate: Tensor | float) -> Tensor:
    """A step in stops. Before a stream's first frame, `earlier` may hold anything."""
    return earlier * ((now / earlier).log() * rate).exp()


def _saturation(small: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The frame's peak, whether it has blown highlights, and the level that nearly all of those reach.

    A blown highlight is the brightest thing, and about equal in all colours.
    """
    peak, least = small.amax((1, 2, 3), keepdim=True), small.amin(1, keepdim=True)
    blown = (least > BLOWN_SPREAD * peak).float()
    share = overall(blown)
    level = overall(least * blown) / (share + 1e-9)
    level = level - 1.5 * overall((least - level).abs() * blown) / (share + 1e-9)
    return peak, (share > LEAST_BLOWN) & (level > LOWEST_SATURATION) & (level < UNCLIPPED), level


def _brightness(thumbnail: Tensor) -> Tensor:
    """The mean of the root lies between the mean, which a lamp would lead, and the log's, which the shadows would."""
    return overall(F.relu(thumbnail.mean(1, keepdim=True)).sqrt()).square() + 1e-9


def meter(
    balancer: Balancer, small: Tensor, mono: Tensor, sight: Sight, settings: Settings, earlier: Metered
) -> Metered:
    """`small` is unbalanced RGB. A frame that shows nothing changes nothing, and one without colour only the gain."""
    thumbnail, one = F.avg_pool2d(small, THUMBNAIL_RATIO), torch.ones_like(settings.gain)
    # A stream's first sight counts in full, however many black frames came before it.
    had_light, had_color = _choose(settings.remembers, earlier.ever_seen, 0 * one).split(1, 1)
    peak, is_blown, level = _saturation(small)
    found = _choose(sight.has_color, balancer(thumbnail, torch.where(is_blown, level, one)), one)
    found = _choose(had_color, _follow(earlier.balance, found, BALANCE_RATE * sight.has_color), found)
    balance = _choose(settings.finds_balance, found, torch.cat([settings.red, settings.green, settings.blue], 1))
    balance = balance / balance.amin(1, keepdim=True).clamp_max(1)  # a gain under one would tint highlights

    # Only a cast turns a blown highlight magenta. A stream keeps the level until a frame exceeds it.
    is_tinted = is_blown & (balance[:, ::2].amin(1, keepdim=True) > LEAST_CAST * balance[:, 1:2])
    still_holds = (had_color > 0.5) & (earlier.ceiling < 1) & (BLOWN_SPREAD * peak < earlier.ceiling)
    ceiling = torch.where(still_holds, earlier.ceiling, torch.where(is_tinted, level, one))
    ceiling = _choose(settings.finds_ceiling, ceiling, one)

    in_color, in_gray = _brightness(thumbnail * balance), _brightness(F.avg_pool2d(mono, THUMBNAIL_RATIO))
    gain = (KEY * ceiling / _choose(sight.has_color, in_color, in_gray)).clamp(1, MOST_GAIN)
    gain = _choose(sight.has_light, gain, one)
    gain = _choose(had_light, _follow(earlier.gain, gain, GAIN_RATE * sight.has_light), gain)
    ever_seen = torch.maximum(torch.cat([had_light, had_color], 1), torch.cat(sight, 1))
    return Metered(balance, _choose(settings.finds_gain, gain, settings.gain), ceiling, ever_seen)
