"""Trains the white balance: published pictures are taken to be balanced, and get a sensor's cast."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color_view.sensing.meter import Balancer
from duolens.training.color_view.atlas import Atlas
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.optics import to_light
from duolens.training.loop import StaticTask

CROP, SHRINK = (288, 384), 8
BATCH = 6
CASTS_PER_CROP = 5
VALIDATION_ROUNDS = 10


def _draw_gains(dice: Dice) -> Tensor:
    """Most sensors need gain in red and blue, and warmer light trades one for the other. Some need anything."""
    overall, warmth = dice.between(0.35, 0.8), dice.mostly_small(0.6) + dice.between(-0.25, 0.25)
    usual = torch.cat([overall - warmth, overall + warmth], 1)
    red, blue = dice.sometimes(0.7, usual, dice.sometimes(0.6, dice.between(-0.3, 1.3, 2))).exp().split(1, 1)
    return torch.cat([red, torch.ones_like(red), blue], 1)


class BalanceTask(StaticTask):
    network: Balancer
    rate = 3e-3

    def __init__(self, network: Balancer, atlas: Atlas, held_out: Atlas, device: torch.device) -> None:
        super().__init__(network)
        self._atlas, self._held_out, self._device = atlas, held_out, device

    def loss(self) -> Tensor:
        return (self._squared_errors(self._atlas) + 1e-4).sqrt().mean()

    def validate(self) -> float:
        """The gains' error, in dB under one."""
        errors = torch.cat([self._squared_errors(self._held_out) for _ in range(VALIDATION_ROUNDS)])
        return -10 * (errors + 1e-4).log10().mean().item()

    def _squared_errors(self, atlas: Atlas) -> Tensor:
        with torch.no_grad():
            dice = Dice(BATCH, self._device)
            crops = atlas.crops(atlas.choose(dice, dice.chance(0.3), *CROP), *CROP)
            light = F.avg_pool2d(to_light(F.avg_pool2d(crops, 2)), SHRINK // 2).repeat(CASTS_PER_CROP, 1, 1, 1)
            dice = Dice(len(light), self._device)
            # Published pictures are more vivid, and warmer, than a sensor's own colours.
            light = torch.lerp(light.mean(1, keepdim=True), light, dice.sometimes(0.6, dice.between(0.1, 1), 1.0))
            # Things come in any colour, and some fill much of the frame.
            thing = dice.sometimes(0.4, (4 * dice.field((3, 4), (light.shape[2], light.shape[3])) - 2).clamp(0, 1))
            light = dice.sometimes(0.5, light.flip(3), light) * torch.lerp(
                torch.ones_like(light), dice.between(0.05, 1, 3), thing
            )
            gains = _draw_gains(dice)
            seen = (light * dice.sometimes(0.2, dice.between(1, 4), 1.0) / gains).clamp_max(1)
            seen = seen + torch.randn_like(seen) * dice.log_between(1e-4, 2e-2) * (seen + 0.05).sqrt()
            seen = seen * dice.sometimes(0.5, dice.log_between(0.02, 1), 1.0) ** (
                seen.amax((1, 2, 3), keepdim=True) < 0.95
            )
        found = self.network(seen, torch.ones_like(gains[:, :1]))
        return (found / gains).log().square().sum(1) / 2
