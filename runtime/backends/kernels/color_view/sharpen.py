"""Sharpens a stream's past before it is moved."""

from __future__ import annotations

import numpy as np

from duolens.runtime.backends.kernels.color_view.rows import ONE, TWO, Array, Float, enlarged_row, row_cache
from duolens.runtime.model.color_view import DISPLACING_TAPS, DULLING_TAPS
from duolens.runtime.workers import Workers, kernel

DULLING_NEAR, DULLING_FAR, DISPLACING_NEAR, DISPLACING_FAR = map(np.float32, (*DULLING_TAPS, *DISPLACING_TAPS))
REACH = 2  # neighbours on each side


@kernel
def _filtered(fraction: Float, own: Float, far_before: Float, before: Float, after: Float, far_after: Float) -> Float:
    between = fraction * (ONE - fraction)
    dulled = DULLING_NEAR * (before + after - TWO * own) + DULLING_FAR * (far_before + far_after - TWO * own)
    displaced = DISPLACING_NEAR * (after - before) + DISPLACING_FAR * (far_after - far_before)
    return own + between * (between * dulled + (ONE - TWO * fraction) * displaced)


@kernel
def _within(index: int, length: int, step: int) -> int:
    """The nearest place of the same kind, for kinds that come every `step` places."""
    kind = index % step
    return min(max(index, kind), length - step + kind)


@kernel
def _sharpen_row(plane: Array, y: int, step: int, fractions: Array, padded: Array, out: Array) -> None:
    """`padded` is scratch, with room for the neighbours at each end of a row."""
    (height, width), margin, own = plane.shape, REACH * step, plane[y]
    top, above = plane[_within(y - margin, height, step)], plane[_within(y - step, height, step)]
    below, bottom = plane[_within(y + step, height, step)], plane[_within(y + margin, height, step)]
    across, down, middle = fractions[0], fractions[1], padded[margin:]
    for x in range(width):
        middle[x] = _filtered(down[x], own[x], top[x], above[x], below[x], bottom[x])
    for x in range(margin):
        padded[x] = middle[_within(x - margin, width, step)]
        middle[width + x] = middle[_within(width + x, width, step)]
    left, right, far_right = padded[step:], middle[step:], middle[margin:]
    for x in range(width):
        out[x] = _filtered(across[x], middle[x], padded[x], left[x], right[x], far_right[x])


@kernel
def _sharpen(first: int, last: int, past: Array, offsets: Array, pitch: int, step: int, out: Array) -> None:
    width, unit = past.shape[1], np.float32(2 * pitch // step)
    cache, moves = row_cache(offsets, pitch), np.empty((2, width // 2), np.float32)
    fractions, padded = np.empty((2, width), np.float32), np.empty(width + 2 * REACH * step, np.float32)
    for y in range(first, last):
        enlarged_row(offsets, pitch, y, cache, moves)
        for axis in range(2):
            of_quads, of_pixels = moves[axis], fractions[axis]
            for x in range(len(of_quads)):
                shift = of_quads[x] * unit
                of_pixels[2 * x] = of_pixels[2 * x + 1] = shift - np.floor(shift)
        for row in range(2 * y, 2 * y + 2):
            _sharpen_row(past, row, step, fractions, padded, out[row])


def sharpen_plane(workers: Workers, past: Array, motion: Array, pitch: Array, out: Array) -> None:
    workers.run(_sharpen, past.shape[2] // 2, past[0, 0], motion[0, :2], len(pitch), 1, out[0, 0])


def sharpen_sites(workers: Workers, past: Array, motion: Array, pitch: Array, out: Array) -> None:
    workers.run(_sharpen, past.shape[2] // 2, past[0, 0], motion[0, :2], len(pitch), 2, out[0, 0])
