"""Warps the mono plane, and lays both planes out as the denoiser's cells."""

from __future__ import annotations

import numpy as np

from duolens.runtime.backends.kernels.color_view.bicubic import sample_quads
from duolens.runtime.backends.kernels.color_view.rows import (
    BLUE,
    GREEN,
    HALF,
    KNEE,
    MONO,
    QUARTER,
    RED,
    SCALE,
    TWO,
    Array,
    encode,
    enlarged_row,
    row_cache,
)
from duolens.runtime.model.color_view import Look
from duolens.runtime.workers import Workers, kernel

SITES = 4


@kernel
def _write_site(
    values: Array, gain: float, levels: Array, padded: Array, even: Array, odd: Array, total: Array
) -> None:
    """One site's row in the curve, as the cells' even and odd columns. Both add to the cells' `total`."""
    scale, knee, inner = levels[SCALE], levels[KNEE], padded[1:]
    for x in range(len(values)):
        inner[x] = encode(values[x] * gain, scale, knee)
    padded[0], padded[-1] = padded[1], padded[-2]
    for x in range(len(even)):
        left, right = padded[2 * x], padded[2 * x + 1]
        even[x], odd[x] = left, right
        total[x] += left + right


@kernel
def _gather(
    first: int,
    last: int,
    color: Array,
    mono: Array,
    offsets: Array,
    levels: Array,
    is_gray: bool,
    uses_mono: bool,
    pitch: int,
    cells: Array,
    mono_cells: Array,
    means: Array,
) -> None:
    height, width = color.shape[0] // 2, color.shape[1] // 2
    cache, moves = row_cache(offsets, pitch), np.empty((2, width), np.float32)
    own, moved = np.empty((SITES, width), np.float32), np.zeros((SITES, width), np.float32)
    padded, totals = np.empty(width + 2, np.float32), np.empty((4, cells.shape[2]), np.float32)
    gains, mono_gain = (levels[RED], levels[GREEN], levels[GREEN], levels[BLUE]), levels[MONO] * np.float32(uses_mono)
    for y in range(first, last):
        totals[:] = 0
        for half in range(2):
            row = min(max(2 * y + half - 1, 0), height - 1)
            if uses_mono or is_gray:
                enlarged_row(offsets, pitch, row, cache, moves)
                sample_quads(mono, False, row, moves, pitch, moved)
            for line in range(2):
                source, even, odd = color[2 * row + line], own[2 * line], own[2 * line + 1]
                for x in range(width):
                    even[x], odd[x] = source[2 * x], source[2 * x + 1]
            for site in range(SITES):
                plane, values = 4 * site + 2 * half, moved[site] if is_gray else own[site]
                _write_site(
                    values, gains[site], levels, padded, cells[plane, y], cells[plane + 1, y], totals[(site + 1) // 2]
                )
                _write_site(
                    moved[site], mono_gain, levels, padded, mono_cells[plane, y], mono_cells[plane + 1, y], totals[3]
                )
        for x in range(cells.shape[2]):
            red, green, blue = totals[0, x] * QUARTER, totals[1, x] * QUARTER * HALF, totals[2, x] * QUARTER
            means[0, y, x], means[1, y, x], means[2, y, x] = (
                (red + TWO * green + blue) * QUARTER,
                red - green,
                blue - green,
            )
            means[3, y, x] = totals[3, x] * QUARTER * QUARTER


def gather(
    workers: Workers,
    color: Array,
    mono: Array,
    offsets: Array,
    levels: Array,
    look: Array,
    pitch: Array,
    cells: Array,
    mono_cells: Array,
    means: Array,
) -> None:
    chosen = Look(*look.ravel().tolist())
    planes, flags = (color[0, 0], mono[0, 0], offsets[0]), (chosen.is_gray > 0.5, chosen.uses_mono > 0.5)
    workers.run(_gather, cells.shape[2], *planes, levels.ravel(), *flags, len(pitch), cells[0], mono_cells[0], means[0])
