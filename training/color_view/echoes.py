"""Images that have been drawn and aligned, kept so that the denoiser can learn from them again.

On a CPU, drawing and aligning an image costs several times as much as denoising it. Crops of many kept images also
make a steadier gradient than a few whole ones.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from duolens.runtime.model.color_view import CELL, MAP_RATIO
from duolens.training.color_view.optics import to_display, to_light
from duolens.training.color_view.render import Brief
from duolens.training.draws import below, pick

CAPACITY = 1600  # images; about a gigabyte
CROP = (160, 192)
BATCH = 8


class Echoes:
    def __init__(self) -> None:
        self._images: deque[tuple[Brief, Tensor]] = deque(maxlen=CAPACITY)
        self._shelves: list[Tensor] = []  # one for each field. Kept one by one, images would pin many times their size.
        self._added = 0

    def __len__(self) -> int:
        return len(self._images)

    @torch.no_grad()
    def add(self, brief: Brief, truth: Tensor) -> None:
        """`truth` is in sRGB."""
        packed = brief._replace(
            color=brief.color.half(), mono=brief.mono.half(), frame=_to_bytes(to_display(brief.frame))
        )
        for image in zip(*packed, _to_bytes(truth)):
            *fields, own_truth = self._shelve(image)
            self._images.append((Brief(*fields), own_truth))

    def _shelve(self, fields: Sequence[Tensor]) -> list[Tensor]:
        """Copies of `fields`, in the place of the oldest image. All images have one area, upright or turned."""
        self._shelves = self._shelves or [field.new_empty(CAPACITY, field.numel()) for field in fields]
        place, self._added = self._added % CAPACITY, self._added + 1
        return [shelf[place].view(field.shape).copy_(field) for shelf, field in zip(self._shelves, fields)]

    def draw(self) -> tuple[Brief, Tensor]:
        briefs, truths = zip(*(_crop(*pick(self._images)) for _ in range(BATCH)))
        brief = Brief(*map(torch.stack, zip(*briefs)))
        lights = to_light(torch.arange(256) / 255)
        frame = lights[brief.frame.int()]
        return brief._replace(color=brief.color.float(), mono=brief.mono.float(), frame=frame), torch.stack(
            truths
        ) / 255


def _to_bytes(display: Tensor) -> Tensor:
    return (display * 255).round().byte()


def _crop(brief: Brief, truth: Tensor) -> tuple[Brief, Tensor]:
    top, left = (below((side - length) // MAP_RATIO + 1) * MAP_RATIO for side, length in zip(truth.shape[1:], CROP))

    def cut(planes: Tensor, ratio: int, extra: int = 0) -> Tensor:
        return planes.narrow(1, top // ratio, CROP[0] // ratio + extra).narrow(
            2, left // ratio, CROP[1] // ratio + extra
        )

    color, mono, means = (cut(cells, CELL, extra=1) for cells in (brief.color, brief.mono, brief.means))
    cropped = brief._replace(
        color=color, mono=mono, means=means, maps=cut(brief.maps, MAP_RATIO), frame=cut(brief.frame, 1)
    )
    return cropped, cut(truth, 1)
