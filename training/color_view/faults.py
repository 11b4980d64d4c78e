"""How a real mono camera differs from an ideal one, on a good day and on a bad one."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.training.color_view.dice import Dice
from duolens.training.color_view.optics import centred, defocus, read_at
from duolens.training.color_view.scenes import Scene

OUT_OF_FOCUS = 2.2  # the deviation of a blur, in pixels, from which a lens has nothing to add
CAPPED_SHARE = 0.08
FINGER_SHARE = 0.12


class MonoView(NamedTuple):
    light: Tensor  # in which the sensor's white is one
    is_unmatched: Tensor  # (B, 1, 1, 1): whether no search along the rows can match it
    is_blurred: Tensor


def mono_view(scene: Scene, dice: Dice, reach: int) -> MonoView:
    light, (height, width) = scene.mono, scene.mono.shape[2:]
    x, y = centred(height, width, light)
    elsewhere, bent, wrong_side = dice.chance(0.04), dice.chance(0.025), dice.chance(0.015)
    rows = bent * dice.between(8, 24) * dice.between(-1, 1).sign()
    lost = read_at(
        torch.where(wrong_side, scene.gray, light), x + wrong_side * dice.between(14, reach), y + rows, "nearest"
    )
    light = torch.where(elsewhere, light.roll(1, 0), torch.where(bent | wrong_side, lost, light))

    softness = dice.sometimes(0.05, dice.between(1, 4), dice.sometimes(0.2, dice.between(0.3, 0.8)))
    light = defocus(light, softness, 8).clamp_min(0)  # a capture's noise goes below black, where no curve is defined
    curved = (light + 1e-5) ** dice.sometimes(0.15, dice.between(0.7, 1.3), 1.0)
    light = dice.sometimes(0.015, (light - scene.mono.mean((2, 3), keepdim=True)).abs(), curved)  # a strange response
    coarse = height // 4, width // 4
    shading = dice.sometimes(0.4, dice.field((2, 3), coarse) * dice.between(0, 0.2)).exp()
    covered = ((dice.field((2, 3), coarse) - dice.between(-0.3, 0.7)) * dice.log_between(2, 15)).clamp(0, 1)
    # A finger lets so little through that the mono camera would take any shadow behind it for black.
    finger = dice.log_between(0.003, 0.2) ** (covered * dice.chance(FINGER_SHARE))
    shading = F.interpolate(shading * finger, (height, width), mode="bilinear")
    exposure = dice.sometimes(0.05, dice.log_between(1.5, 9), dice.between(0.5, 1.1))
    return MonoView(light * shading * exposure, elsewhere | bent | wrong_side, softness > OUT_OF_FOCUS)


def draw_uses_mono(seen: MonoView, dice: Dice) -> Tensor:
    """The gate's decision. It will sometimes let a useless frame through, so the denoiser must cope with those too."""
    is_refused = (seen.is_unmatched | seen.is_blurred) & dice.chance(0.5)
    return (~(is_refused | dice.chance(CAPPED_SHARE))).float()
