"""Averages a plane with its past."""

from __future__ import annotations

import numpy as np

from duolens.runtime.backends.kernels.color_view.rows import HALF, ONE, QUARTER, ZERO, Array, enlarged_row, row_cache
from duolens.runtime.backends.kernels.color_view.sharp import sample_quads
from duolens.runtime.model.color_view import CERTAIN_CHANGE, LIKELY_CHANGE
from duolens.runtime.workers import Workers, kernel


@kernel
def _find_changes(row: Array, gain: float, even: Array, odd: Array, lights: Array, squares: Array) -> None:
    """Turns the past's `even` and `odd` samples into their differences from `row`, and adds to each quad's sums."""
    for x in range(len(even)):
        left, right = row[2 * x], row[2 * x + 1]
        to_left, to_right = even[x] * gain - left, odd[x] * gain - right
        even[x], odd[x] = to_left, to_right
        lights[x] += left + right + (to_left + to_right) * HALF
        squares[x] += to_left * to_left + to_right * to_right


@kernel
def _blend(
    first: int, last: int, now: Array, past: Array, motion: Array, terms: Array, pitch: int, is_mosaic: bool, out: Array
) -> None:
    width, gain, shot, read = now.shape[1] // 2, terms[0], terms[1], terms[2]
    cache, moves, changes = row_cache(motion, pitch), np.empty((3, width), np.float32), np.empty((4, width), np.float32)
    certain, ramp = np.float32(CERTAIN_CHANGE), np.float32(1 / (CERTAIN_CHANGE - LIKELY_CHANGE))
    totals = np.empty((2, width), np.float32)
    weights, lights, squares = moves[2], totals[0], totals[1]
    for y in range(first, last):
        enlarged_row(motion, pitch, y, cache, moves)
        sample_quads(past, is_mosaic, y, moves, pitch, changes)
        totals[:] = 0
        for row in range(2):
            _find_changes(now[2 * y + row], gain, changes[2 * row], changes[2 * row + 1], lights, squares)
        for x in range(width):
            surprise = squares[x] * QUARTER / (shot * max(lights[x] * QUARTER, ZERO) + read)
            weights[x] *= min(max((certain - surprise) * ramp, ZERO), ONE)
        for row in range(2):
            source, line, even, odd = now[2 * y + row], out[2 * y + row], changes[2 * row], changes[2 * row + 1]
            for x in range(width):
                left, right = source[2 * x] + even[x] * weights[x], source[2 * x + 1] + odd[x] * weights[x]
                line[2 * x], line[2 * x + 1] = left, right


def _run(
    workers: Workers, is_mosaic: bool, now: Array, past: Array, motion: Array, terms: Array, pitch: Array, out: Array
) -> None:
    workers.run(
        _blend, now.shape[2] // 2, now[0, 0], past[0, 0], motion[0], terms.ravel(), len(pitch), is_mosaic, out[0, 0]
    )


def blend_mosaic(workers: Workers, *arrays: Array) -> None:
    _run(workers, True, *arrays)


def blend_plane(workers: Workers, *arrays: Array) -> None:
    _run(workers, False, *arrays)
