"""A rig's well-lit captures in one tensor, from which a batch of crops is a single gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.fusion import LARGEST_TRAINED_PITCH
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.render import Layout
from duolens.training.color_view.tasks import CROP, REACH
from duolens.training.own_rig.reading import PLANES, Reading

HIGHLIGHTS, NEARLY_WHITE = 0.99, 0.8  # an underexposed frame is brightened until this quantile of it is that light
SPARSE = 8
USUAL_DISPARITIES = (0.1, 0.45)  # of REACH: where a crop's mean disparity is put if it is larger


class Crops(NamedTuple):
    """In the cameras' own orientation. The colour planes start on a red site."""

    picture: Tensor  # the model's own, in linear RGB
    samples: Tensor  # what the colour camera measured, balanced
    mono: Tensor
    balance: Tensor
    color_electrons: Tensor  # at white, in the capture
    mono_electrons: Tensor


class Album:
    def __init__(self, readings: Sequence[Reading], device: torch.device) -> None:
        side, pitch = readings[0].rig.mono_side, readings[0].pitch
        # A mono camera below is one above, read upside down.
        self.layout = Layout("top" if side == "bottom" else side, min(pitch, LARGEST_TRAINED_PITCH))
        self._is_stacked, self._is_upside_down = side in ("top", "bottom"), side == "bottom"
        self._toward_mono = -1 if side in ("right", "bottom") else 1
        self._planes = torch.cat([reading.planes for reading in readings]).to(device)
        self._ratio, sides = 2 * pitch, self._planes.shape[2:]
        self._size = [min(crop, side - 2) for crop, side in zip(CROP[:: -1 if self._is_stacked else 1], sides)]
        self._parallax = torch.cat([self._mean_parallax(reading.parallax) for reading in readings]).to(device)
        self._facts = torch.cat([_facts(reading) for reading in readings]).to(device)

    def _mean_parallax(self, parallax: Tensor) -> Tensor:
        """Over a crop around each place, as far as it is trusted."""
        shifts, trust = parallax.split([2, 1], 1)
        sums = torch.cat([shifts, torch.ones_like(trust)], 1) * (trust + 1e-3)
        rows, columns = (math.ceil(side / self._ratio) // 2 for side in self._size)
        for window, padding in (((2 * rows + 1, 1), (rows, 0)), ((1, 2 * columns + 1), (0, columns))):
            sums = F.avg_pool2d(F.pad(sums, (padding[1],) * 2 + (padding[0],) * 2), window, 1)
        return sums[:, :2] / sums[:, 2:]

    def draw(self, dice: Dice) -> Crops:
        """Views are cropped apart by most of their disparity, so that a search of REACH pixels covers the rest."""
        which = (dice.between(0, 0.9999) * len(self._planes)).long()
        # From a red site, a mosaic reads the same in both directions.
        middle = [
            crop // 2 + 2 * (dice.between(0, 0.9999) * ((side - crop) // 2)).long()
            for side, crop in zip(self._planes.shape[2:], self._size)
        ]
        shift_x, shift_y = _take(self._parallax, which, *(place // self._ratio for place in middle)).split(1, 1)
        along, across = (shift_y, shift_x) if self._is_stacked else (shift_x, shift_y)
        kept = (self._toward_mono * along).minimum(REACH * dice.between(*USUAL_DISPARITIES))
        shifts = [along - self._toward_mono * kept, across]
        steps = [-1 if self._is_upside_down else 1, torch.where(dice.chance(0.5), -1, 1)]
        if not self._is_stacked:
            shifts, steps = shifts[::-1], steps[::-1]

        rows, columns = (torch.arange(side, device=dice.device) - side // 2 for side in self._size)
        y, x = middle[0] + steps[0] * rows[:, None], middle[1] + steps[1] * columns
        picture, samples = _take(self._planes[:, :-1], which, y, x).split(PLANES[:2], 1)
        mono = _take(self._planes[:, -1:], which, y + shifts[0].round().long(), x + shifts[1].round().long())
        balance, gains, electrons = self._facts[which.flatten()].split([3, 2, 2], 1)
        return Crops(
            picture * gains[:, :1], samples * gains[:, :1], mono * gains[:, 1:], balance, *electrons.split(1, 1)
        )


def _take(planes: Tensor, which: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Past its edges, a plane repeats them."""
    channels = torch.arange(planes.shape[1], device=planes.device)[:, None, None]
    return planes[which, channels, y.clamp(0, planes.shape[2] - 1), x.clamp(0, planes.shape[3] - 1)].float()


def _facts(reading: Reading) -> Tensor:
    """The white balance; each camera's gain to a full exposure; and its electrons at that white."""
    picture, _, mono = reading.planes[:, :, ::SPARSE, ::SPARSE].float().split(PLANES, 1)
    highlights = torch.stack([light.amax(1).quantile(HIGHLIGHTS) for light in (picture, mono)]).view(1, 2, 1, 1)
    gains = (NEARLY_WHITE / highlights.clamp_min(1e-3)).clamp_min(1)
    electrons = torch.cat([reading.ceiling / reading.color_noise.shot, 1 / reading.mono_noise.shot], 1)
    return torch.cat([reading.balance, gains, electrons / gains], 1)
