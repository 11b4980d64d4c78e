"""The last pass: from the denoiser's planes to the picture's bytes."""

from __future__ import annotations

import torch
from torch import Tensor

from duolens.networks.color import mix
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.passes import from_cells
from duolens.networks.graph import to_frame
from duolens.runtime.model.color_view import SHOULDER, Look


def expose(rgb: Tensor, gain: Tensor) -> Tensor:
    """Highlights give way so that white stays white. All three colours do so together, so a red lamp stays red."""
    bend = 1 / (1 - SHOULDER) - 1 / (gain.clamp_min(1) - SHOULDER)
    brightest = (rgb.amax(1, keepdim=True) * gain).clamp_min(SHOULDER)
    over = brightest - SHOULDER
    return rgb * (gain * (SHOULDER + over / (1 + over * bend)) / brightest)


def _to_picture(light: Tensor, look: Look, matrix: Tensor, curve: Tensor) -> Tensor:
    light = (light / look.ceiling).clamp_max(1)
    light = torch.where(look.is_gray > 0.5, light.mean(1, keepdim=True), mix(matrix, light))
    light = expose(light.clamp(1e-9, 1), look.gain)
    toe_slope, knee, lift, exponent = curve.split(1)
    return to_frame(torch.where(light < knee, light * toe_slope, (1 + lift) * (light.log() * exponent).exp() - lift))


def _cut(planes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return planes.index_select(2, rows.long()).index_select(3, columns.long())


def display(
    painted: Tensor,
    coarse: Tensor,
    means: Tensor,
    levels: Tensor,
    look: Tensor,
    matrix: Tensor,
    curve: Tensor,
    rows: Tensor,
    columns: Tensor,
) -> Tensor:
    """`rows` and `columns` are the picture's within the padded planes."""
    light, _ = from_cells(painted, coarse, means, Levels.unpack(levels))
    return _to_picture(_cut(light, rows, columns), Look(*look.split(1, 1)), matrix, curve)


def display_rgb(
    painted: Tensor,
    coarse: Tensor,
    means: Tensor,
    levels: Tensor,
    look: Tensor,
    matrix: Tensor,
    curve: Tensor,
    rows: Tensor,
    columns: Tensor,
    frame: Tensor,
    table: Tensor,
) -> Tensor:
    """The same for a `frame` that came as RGB. Where that is clean, the denoiser asks for it to be kept."""
    light, keep = (_cut(planes, rows, columns) for planes in from_cells(painted, coarse, means, Levels.unpack(levels)))
    as_it_came = table.index_select(0, frame.float().permute(2, 0, 1).long().flatten()).reshape(light.shape)
    chosen = Look(*look.split(1, 1))
    return _to_picture(light + keep * (1 - chosen.is_gray) * (as_it_came - light), chosen, matrix, curve)
