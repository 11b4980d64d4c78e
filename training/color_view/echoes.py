"""Images that have been drawn and aligned, kept so that the denoiser can learn from them again.

Drawing and aligning an image costs several times as much as denoising it. Parts of many kept images also make a
steadier gradient than a few whole ones.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from duolens.training.color_view.optics import to_display, to_light
from duolens.training.color_view.render import Brief


class Budget(NamedTuple):
    capacity: int  # squares, of about 0.4 MB each
    batch: int
    most_steps: int  # of the denoiser alone, after each step of all networks


class Echoes:
    """Holds each image as two squares, so upright and turned ones share a batch. A CUDA graph can add and draw."""

    def __init__(self, budget: Budget, device: torch.device) -> None:
        self._budget = budget
        self._shelves: list[Tensor] = []  # one for each field
        self._added = torch.zeros((), dtype=torch.long, device=device)

    @torch.no_grad()
    def add(self, brief: Brief, truth: Tensor) -> None:
        """`truth` is in sRGB, and twice as long as it is wide. The oldest squares make room."""
        packed = brief._replace(
            color=brief.color.half(), mono=brief.mono.half(), frame=_to_bytes(to_display(brief.frame))
        )
        fields = [_squares(field) for field in (*packed, _to_bytes(truth))]
        capacity, count = self._budget.capacity, len(fields[0])
        self._shelves = self._shelves or [field.new_empty(capacity, *field.shape[1:]) for field in fields]
        places = (self._added + torch.arange(count, device=truth.device)) % capacity
        for shelf, field in zip(self._shelves, fields):
            shelf.index_copy_(0, places, field)
        self._added += count

    def draw(self) -> tuple[Brief, Tensor]:
        capacity, device = self._budget.capacity, self._added.device
        places = torch.randint(2**31, (self._budget.batch,), device=device) % self._added.clamp_max(capacity)
        *fields, truth = (shelf.index_select(0, places) for shelf in self._shelves)
        brief, lights = Brief(*fields), to_light(torch.arange(256, device=device) / 255)
        unpacked = brief._replace(color=brief.color.float(), mono=brief.mono.float(), frame=lights[brief.frame.int()])
        return unpacked, truth / 255


def _to_bytes(display: Tensor) -> Tensor:
    return (display * 255).round().byte()


def _squares(planes: Tensor) -> Tensor:
    """The squares at both ends of each image. Cells overlap there by one, and a fact of the whole frame repeats."""
    side = min(planes.shape[2:])
    return torch.cat([planes[:, :, :side, :side], planes[:, :, -side:, -side:]])
