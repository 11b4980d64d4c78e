"""Averages a plane with its past. Each row of 2×2 pixels is held as its four sites: (4, quads)."""

from __future__ import annotations

import numpy as np

from duolens.runtime.backends.kernels.color_view.bicubic import sample_quads
from duolens.runtime.backends.kernels.color_view.rows import HALF, ONE, QUARTER, ZERO, Array, enlarged_row, row_cache
from duolens.runtime.model.color_view import CERTAIN_CHANGE, LIKELY_CHANGE, LUMA_TAPS
from duolens.runtime.workers import Workers, kernel

CENTRE, NEAR, FAR = (np.float32(tap) for tap in LUMA_TAPS)


@kernel
def _calm_weights(upper: Array, lower: Array, earlier: Array, terms: Array, weights: Array) -> None:
    """Lowers `weights` where the rows of now differ from the `earlier` sites by more than noise."""
    gain, shot, read = terms[0], terms[1], terms[2]
    certain, ramp = np.float32(CERTAIN_CHANGE), np.float32(1 / (CERTAIN_CHANGE - LIKELY_CHANGE))
    for x in range(len(weights)):
        a, b = earlier[0, x] * gain - upper[2 * x], earlier[1, x] * gain - upper[2 * x + 1]
        c, d = earlier[2, x] * gain - lower[2 * x], earlier[3, x] * gain - lower[2 * x + 1]
        light = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + (a + b + c + d) * HALF) * QUARTER
        surprise = (a * a + b * b + c * c + d * d) * QUARTER / (shot * max(light, ZERO) + read)
        weights[x] *= min(max((certain - surprise) * ramp, ZERO), ONE)


@kernel
def _mix_row(now: Array, even: Array, odd: Array, gain: float, weights: Array, out: Array) -> None:
    for x in range(len(weights)):
        left, right = now[2 * x], now[2 * x + 1]
        out[2 * x] = left + (even[x] * gain - left) * weights[x]
        out[2 * x + 1] = right + (odd[x] * gain - right) * weights[x]


@kernel
def _luma_row(plane: Array, y: int, padded: Array, out: Array) -> None:
    """`padded` is scratch, two longer than a row at each end."""
    last, width = len(plane) - 1, len(out)
    middle, above, top = plane[y], plane[abs(y - 1)], plane[abs(y - 2)]
    below, bottom = plane[last - abs(last - y - 1)], plane[last - abs(last - y - 2)]
    for x in range(width):
        padded[x + 2] = CENTRE * middle[x] + NEAR * (above[x] + below[x]) + FAR * (top[x] + bottom[x])
    padded[0], padded[1], padded[-2], padded[-1] = padded[4], padded[3], padded[-4], padded[-5]
    for x in range(width):
        out[x] = CENTRE * padded[x + 2] + NEAR * (padded[x + 1] + padded[x + 3]) + FAR * (padded[x] + padded[x + 4])


@kernel
def _blend_plane(
    first: int, last: int, now: Array, past: Array, motion: Array, terms: Array, pitch: int, out: Array
) -> None:
    width = now.shape[1] // 2
    cache, moves, earlier = row_cache(motion, pitch), np.empty((3, width), np.float32), np.empty((4, width), np.float32)
    for y in range(first, last):
        enlarged_row(motion, pitch, y, cache, moves)
        sample_quads(past, False, y, moves, pitch, earlier)
        _calm_weights(now[2 * y], now[2 * y + 1], earlier, terms, moves[2])
        for row in range(2):
            _mix_row(now[2 * y + row], earlier[2 * row], earlier[2 * row + 1], terms[0], moves[2], out[2 * y + row])


@kernel
def _blend_mosaic(
    first: int,
    last: int,
    now: Array,
    past: tuple[Array, Array],
    motion: Array,
    terms: Array,
    pitch: int,
    out: tuple[Array, Array, Array],
) -> None:
    width = now.shape[1] // 2
    cache, moves, offsets = row_cache(motion, pitch), np.empty((3, width), np.float32), np.empty((3, width), np.float32)
    luma, earlier = np.empty((4, width), np.float32), np.empty((4, width), np.float32)
    padded, own_luma = np.empty(2 * width + 4, np.float32), np.empty(2 * width, np.float32)
    for y in range(first, last):
        enlarged_row(motion, pitch, y, cache, moves)
        for x in range(width):  # sampling overwrites its offsets
            offsets[0, x], offsets[1, x] = moves[0, x], moves[1, x]
        sample_quads(past[0], False, y, offsets, pitch, luma)
        sample_quads(past[1], True, y, moves, pitch, earlier)
        earlier += luma
        _calm_weights(now[2 * y], now[2 * y + 1], earlier, terms, moves[2])
        for row in range(2):
            line, line_luma, line_colors = out[0][2 * y + row], out[1][2 * y + row], out[2][2 * y + row]
            _luma_row(now, 2 * y + row, padded, own_luma)
            _mix_row(now[2 * y + row], earlier[2 * row], earlier[2 * row + 1], terms[0], moves[2], line)
            _mix_row(own_luma, luma[2 * row], luma[2 * row + 1], terms[0], moves[2], line_luma)
            for x in range(len(line)):
                line_colors[x] = line[x] - line_luma[x]


def blend_mosaic(
    workers: Workers, now: Array, luma: Array, colors: Array, motion: Array, terms: Array, pitch: Array, *outputs: Array
) -> None:
    past, out = (luma[0, 0], colors[0, 0]), tuple(planes[0, 0] for planes in outputs)
    workers.run(_blend_mosaic, now.shape[2] // 2, now[0, 0], past, motion[0], terms.ravel(), len(pitch), out)


def blend_plane(
    workers: Workers, now: Array, past: Array, motion: Array, terms: Array, pitch: Array, out: Array
) -> None:
    workers.run(_blend_plane, now.shape[2] // 2, now[0, 0], past[0, 0], motion[0], terms.ravel(), len(pitch), out[0, 0])
