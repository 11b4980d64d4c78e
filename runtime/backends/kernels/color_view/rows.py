"""What the kernels share: the curve, and bilinear enlargement one row at a time."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from duolens.runtime.workers import kernel

Array = np.ndarray
Float: TypeAlias = Any  # a float32, which mypy cannot follow through `min` and `max`
ZERO, QUARTER, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.25, 0.5, 1, 2))
# The places of `Levels`' fields in its vector.
SCALE, KNEE, RED, GREEN, BLUE, MONO = range(6)


@kernel
def encode(light: float, scale: float, knee: float) -> float:
    return light * scale / np.sqrt(abs(light) + knee)


@kernel
def _widen(row: Array, pitch: int, out: Array) -> None:
    """`out` has room for `pitch` values more than the widened row."""
    if pitch == 1:
        for x in range(len(row)):
            out[x] = row[x]
        return
    start = pitch // 2
    out[:start] = row[0]
    for phase in range(pitch):
        share, line = np.float32((start + phase + 0.5) / pitch - 0.5), out[start + phase :]
        for x in range(len(row) - 1):
            line[np.uint64(x * pitch)] = row[x] + (row[x + 1] - row[x]) * share
    out[start + (len(row) - 1) * pitch :] = row[-1]


@kernel
def row_cache(planes: Array, pitch: int) -> tuple[Array, Array]:
    """Room for the two widened rows that `enlarged_row` blends, and which rows they are."""
    return np.empty((2, len(planes), (planes.shape[2] + 1) * pitch), np.float32), np.full(2, -1)


@kernel
def enlarged_row(planes: Array, pitch: int, y: int, cache: tuple[Array, Array], out: Array) -> None:
    """Row `y` of `planes` (C, h, w) made `pitch` times as large, cut to the length of `out`."""
    widened, held = cache
    position = min(max((y + 0.5) / pitch - 0.5, 0.0), planes.shape[1] - 1.0)
    upper = min(int(position), planes.shape[1] - 2)
    for row in range(upper, upper + 2):
        if held[row % 2] != row:
            held[row % 2] = row
            for plane in range(len(planes)):
                _widen(planes[plane, row], pitch, widened[row % 2, plane])
    share = np.float32(position - upper)
    for plane in range(len(planes)):
        above, below, line = widened[upper % 2, plane], widened[(upper + 1) % 2, plane], out[plane]
        for x in range(len(line)):
            line[x] = above[x] + (below[x] - above[x]) * share


@kernel
def pool_row(sums: Array, length: int, pitch: int, out: Array) -> None:
    """Means over boxes, from the first `length` column sums. The last repeats; `sums` has room for that."""
    sums[length:] = sums[length - 1]
    share = np.float32(1 / (pitch * pitch))
    if pitch == 1:
        for x in range(len(out)):
            out[x] = sums[x]
    elif pitch == 2:  # a literal step vectorizes
        for x in range(len(out)):
            out[x] = (sums[2 * x] + sums[2 * x + 1]) * share
    elif pitch == 3:
        for x in range(len(out)):
            out[x] = (sums[3 * x] + sums[3 * x + 1] + sums[3 * x + 2]) * share
    elif pitch == 4:
        for x in range(len(out)):
            out[x] = (sums[4 * x] + sums[4 * x + 1] + sums[4 * x + 2] + sums[4 * x + 3]) * share
    else:
        for x in range(len(out)):
            total, box = ZERO, sums[x * pitch :]
            for phase in range(pitch):
                total += box[phase]
            out[x] = total * share
