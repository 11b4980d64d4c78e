"""Trains the denoiser on darker frames that are simulated from a rig's well-lit ones.

The noise meter, the alignment and the gate stay as they are: captures hold no truth for them.
"""

from __future__ import annotations

import torch
from torch import Tensor

from duolens.networks.color_view.fusion import ColorFusion
from duolens.networks.layers import mosaic
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.faults import draw_uses_mono, mono_view
from duolens.training.color_view.optics import to_display
from duolens.training.color_view.render import Rendered, render
from duolens.training.color_view.scenes import Scene, add_lamps
from duolens.training.color_view.sensors import draw_electrons
from duolens.training.color_view.shots import Shots, average_some, developed_shots, raw_shots
from duolens.training.color_view.tasks import REACH, batch_size, denoiser_loss
from duolens.training.loop import StaticTask
from duolens.training.losses import mean_psnr
from duolens.training.own_rig.album import Album, Crops
from duolens.training.own_rig.captures import RigCaptures

VALIDATION_CROPS = 60
EXPOSURE_SPREAD = 1.5  # each camera has its own exposure, so the ratio of their light varies by about this


class OwnRigTask(StaticTask):
    rate = 3e-3

    def __init__(self, fusion: ColorFusion, captures: RigCaptures, device: torch.device) -> None:
        fusion.requires_grad_(False)
        super().__init__(fusion.denoiser.requires_grad_())
        self._fusion, self._captures = fusion, captures
        self._album, self._held_out = Album(captures.training, device), Album(captures.held_out, device)
        self._dice = Dice(batch_size(device), device)
        self._lamp_response = torch.full((1, 1, 3), 1 / 3, device=device)

    def loss(self) -> Tensor:
        rendered, truth = self._render(self._album)
        return denoiser_loss(rendered.light, rendered.doubt, rendered.brief, truth)

    def validate(self) -> float:
        """The mean PSNR on the held-out captures, with the lights, lamps and faults of training."""
        batches = (self._render(self._held_out) for _ in range(0, VALIDATION_CROPS, self._dice.count))
        return mean_psnr((to_display(rendered.light), truth) for rendered, truth in batches)

    def _render(self, album: Album) -> tuple[Rendered, Tensor]:
        """A fresh batch, and its truth in sRGB."""
        dice, layout = self._dice, album.layout
        with torch.no_grad():
            crops = album.draw(dice)
            measured = _with_samples(crops.picture, crops.samples)
            color, mono = add_lamps(dice, layout.turn(measured), layout.turn(crops.mono), self._lamp_response, REACH)
            gray = color.mean(1, keepdim=True)
            seen = mono_view(Scene(color, gray, mono.clamp_min(0), torch.nan * color[:, :2]), dice, REACH)
            color, mono = layout.turn(color).contiguous(), layout.turn(seen.light).contiguous()
            shots = average_some(self._shots(crops, measured, color, mono), color, mono)
        rendered = render(self._fusion, shots, layout, REACH // (2 * layout.pitch), draw_uses_mono(seen, dice))
        return rendered, shots.truth

    def _shots(self, crops: Crops, measured: Tensor, color: Tensor, mono: Tensor) -> Shots:
        """`color` is `measured` with lamps."""
        dice, captures = self._dice, self._captures
        if not captures.is_raw:
            return developed_shots(color, mono, dice)
        electrons = draw_electrons(dice)
        spread = dice.log_between(1 / EXPOSURE_SPREAD, EXPOSURE_SPREAD)
        color_sensor = captures.color_sensor.draw(dice, electrons)
        mono_sensor = captures.mono_sensor.draw(dice, electrons * spread * crops.mono_electrons / crops.color_electrons)
        # Measured samples hold what the model's own picture has lost, so they are the truth. But they also hold the
        # capture's noise, and the model would learn to keep that wherever the added noise does not drown it.
        added_share = crops.color_electrons / (crops.color_electrons + electrons)
        truth = torch.where(color == measured, torch.lerp(crops.picture, measured, added_share.square()), color)
        shots = raw_shots(color, mono, crops.balance, color_sensor, mono_sensor)
        return shots._replace(truth=to_display(truth.clamp(0, 1)))


def _with_samples(picture: Tensor, samples: Tensor) -> Tensor:
    """`picture`, with the one colour that each pixel has measured in its place. Its mosaic is `samples`."""
    channels = torch.arange(3, device=picture.device)[:, None, None]
    is_measured = mosaic(channels.expand_as(picture[:1]).float()) == channels
    return torch.where(is_measured, samples, picture)
