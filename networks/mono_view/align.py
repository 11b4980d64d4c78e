"""Fetches the colour camera's view, and sharpens the disparity as the resolution doubles."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Conv, Head, blur, double, positions, take_rows

SURFACE_WINDOW = 5


def shift_view(view: Tensor, disparity: Tensor) -> Tensor:
    """`view` sampled `disparity` pixels to the left. Two gathers take a third of GridSample's time on a CPU."""
    columns = positions(view.shape[3], view)
    source = (columns - disparity).clamp_min(0).minimum(columns[-1] - 1e-3)
    before = source.detach().floor()
    index = before.long().expand_as(view)
    left, right = view.gather(3, index), view.roll(-1, 3).gather(3, index)
    return left + (right - left) * (source - before)


def shift_rows(view: Tensor, drop: Tensor) -> Tensor:
    """`view` sampled `drop` (B, 1, 1, 1) pixels below."""
    rows = positions(view.shape[2], view)
    drop = drop.detach()
    whole = drop.floor()
    source = (torch.cat([rows, rows[-1:] + 1]) + whole[:, 0, 0]).clamp_min(0).minimum(rows[-1])
    upper, lower = take_rows(view, source[:, :-1]), take_rows(view, source[:, 1:])
    return upper + (lower - upper) * (drop - whole)


def gradient(x: Tensor, axis: int) -> Tensor:
    """Central differences, zero at the ends."""
    if axis == 2:
        return F.pad(x[:, :, 2:] - x[:, :, :-2], (0, 0, 1, 1))
    return F.pad(x[..., 2:] - x[..., :-2], (1, 1))


def misalignment(gray: Tensor, luma: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Lucas-Kanade steps in pixels of twice this size: sideways per pixel, and one vertical step for the frame."""
    error = (luma.detach() - gray).clamp(-0.1, 0.1)
    across, down = gradient(gray, 3), gradient(gray, 2)
    sideways = blur(error * across) / (blur(across * across) * 0.25 + 2.5e-4)
    down_weighted = down * weight
    vertical = (error * down_weighted).mean((2, 3), keepdim=True)
    vertical = vertical / ((down * down_weighted).mean((2, 3), keepdim=True) + 1e-5)
    return sideways, (vertical * -3).clamp(-3, 3)


class SurfaceChooser(nn.Module):
    """Near a depth edge, each pixel picks the matched surface, or a rival: the nearest, then the farthest around."""

    def __init__(self, width: int, rivals: int) -> None:
        super().__init__()
        self.rivals = rivals
        self.head = Head(width, 12, 1, gain=0.05)
        self.prefer = Head(width, rivals + 1, 1, gain=0.05)

    def forward(
        self, features: Tensor, disparity: Tensor, nudge: Tensor, gray: Tensor, view: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Disparity and the fetched `view` at the size of `gray`, from inputs of half that size."""
        slide, follow, side = self.head(features).split(4, 1)
        own = F.pixel_shuffle(2 * disparity + slide + nudge * (follow + 0.7) + gradient(disparity, 3) * side, 2)
        settled = (2 * disparity + nudge * 0.7).detach()
        rivals = [double(F.max_pool2d(settled, SURFACE_WINDOW, 1, 2))]
        if self.rivals > 1:
            rivals.append(double(-F.max_pool2d(-settled, SURFACE_WINDOW, 1, 2)))
        bias, sharpness = self.prefer(features).split([self.rivals, 1], 1)
        chosen, *options = (shift_view(view, candidate) for candidate in (own, *rivals))
        cost = (torch.cat([seen[:, :1] for seen in (chosen, *options)], 1).detach() - gray).abs().clamp_max(0.12)
        own_cost, costs = (blur(cost) + 0.3 * cost).split([1, self.rivals], 1)
        shares = torch.sigmoid((own_cost - costs) * double(torch.sigmoid(sharpness) * 200) + double(bias - 2))
        for index in reversed(range(self.rivals)):
            share = shares[:, index : index + 1]
            chosen = chosen + share * (options[index] - chosen)
            # Colours blend, but a disparity between two surfaces belongs to neither.
            own = own + share.detach().round() * (rivals[index] - own)
        return own, chosen


class Sharpener(nn.Module):
    """One more Lucas-Kanade step, and the colour camera's view at twice the size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.recall = Conv(width, width, 1)
        self.look = Conv(4, width)
        self.head = Head(width, 2, 1, gain=0.05)

    def forward(
        self, features: Tensor, disparity: Tensor, gray: Tensor, seen: Tensor, view: Tensor, drop: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Features at the size of `gray`, and `view` fetched at its own size."""
        luma = seen[:, :1].detach()
        mismatch = (luma - gray) * 16
        nudge, more_drop = misalignment(gray, luma, 1 / (1 + mismatch * mismatch * 0.5))
        cues = torch.cat([mismatch, nudge, gradient(disparity.detach(), 3), gray * 4 - 2], 1).clamp(-4, 4)
        features = F.relu(double(self.recall(features)) + self.look(cues))
        slide, follow = self.head(features).split(1, 1)
        disparity = double(2 * disparity + slide + nudge * (follow + 0.8))
        return features, shift_view(shift_rows(view, 2 * drop + more_drop), disparity)
