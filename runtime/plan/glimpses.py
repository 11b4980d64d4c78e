"""The little that the host sees of a pair in the mono view: its aligned planes, and strips at full size."""

from __future__ import annotations

import math

import numpy as np

from duolens.runtime.plan.plan import Copy, Plan, Step
from duolens.runtime.rig.geometry import Alignment
from duolens.runtime.rig.rig import Rig

STRIPS = 16
STRIP_WIDTH = 4  # two of a mosaic's quads
GLIMPSES = ("mono planes", "color planes", "mono strips", "color strips")


def is_stacked(rig: Rig) -> bool:
    """Strips run along the baseline, so that both cameras' show the same things. On a stacked rig they are columns."""
    return rig.mono_side in ("top", "bottom")


def glimpses(plan: Plan, rig: Rig, alignment: Alignment) -> list[Step]:
    """Adds the ports named in `GLIMPSES`, and gives the steps that fill them."""
    steps: list[Step] = []
    for role, positions, ratio in (
        ("mono", alignment.mono, alignment.mono_ratio),
        ("color", alignment.color, alignment.color_ratio),
    ):
        planes = f"{role} small" if positions is None else f"{role} aligned"
        steps.append(plan.copy(planes, plan.port(f"{role} planes", *plan.buffers[planes])))
        size = np.array(plan.buffers[role].shape[:2])
        corner = np.zeros(2, int)
        if rig.calibration and positions is not None and alignment.valid.any():
            corner, size = _box_around(positions[alignment.valid > 0][:, ::-1] * ratio, size)
        steps += _strips(plan, role, corner, size, across=int(is_stacked(rig)))
    return steps


def _box_around(points: np.ndarray, frame_size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corner and size of what both cameras see, within the frame. It is never too small for the strips."""
    least = STRIPS * STRIP_WIDTH
    corner = points.min(0).clip(0, frame_size - least).astype(int) // 2 * 2
    return corner, points.max(0).clip(corner + least, frame_size).astype(int) - corner


def _strips(plan: Plan, frame: str, corner: np.ndarray, size: np.ndarray, across: int) -> list[Step]:
    """Copies strips from a box of `frame`, and packs them side by side along the axis `across`."""
    channels = plan.buffers[frame].shape[2:]
    step, strip_size, packed_size = np.eye(2, dtype=int)[across], size.copy(), size.copy()
    strip_size[across], packed_size[across] = STRIP_WIDTH, STRIPS * STRIP_WIDTH
    port = plan.port(f"{frame} strips", (*packed_size.tolist(), *channels))

    def in_elements(place: np.ndarray) -> tuple[int, int]:
        return int(place[0]), int(place[1]) * math.prod(channels)

    copies: list[Step] = []
    for index in range(STRIPS):
        start = int((size[across] - STRIP_WIDTH) * (index + 0.5) / STRIPS) // 2 * 2  # even, to keep a mosaic's pattern
        source_at, target_at = in_elements(corner + start * step), in_elements(index * STRIP_WIDTH * step)
        copies.append(Copy(frame, port, source_at, target_at, in_elements(strip_size)))
    return copies
