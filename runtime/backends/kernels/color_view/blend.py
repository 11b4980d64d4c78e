"""Averages a plane with its past."""

from __future__ import annotations

import numpy as np

from duolens.runtime.backends.kernels.color_view.rows import HALF, ONE, QUARTER, ZERO, Array, enlarged_row, row_cache
from duolens.runtime.backends.kernels.color_view.sharp import sample_quads
from duolens.runtime.model.color_view import CERTAIN_CHANGE, LIKELY_CHANGE
from duolens.runtime.workers import Workers, kernel


@kernel
def _blend(
    first: int, last: int, now: Array, past: Array, motion: Array, terms: Array, pitch: int, is_mosaic: bool, out: Array
) -> None:
    width, gain, shot, read = now.shape[1] // 2, terms[0], terms[1], terms[2]
    cache, moves, earlier = row_cache(motion, pitch), np.empty((3, width), np.float32), np.empty((4, width), np.float32)
    certain, ramp = np.float32(CERTAIN_CHANGE), np.float32(1 / (CERTAIN_CHANGE - LIKELY_CHANGE))
    weights = moves[2]
    for y in range(first, last):
        enlarged_row(motion, pitch, y, cache, moves)
        sample_quads(past, is_mosaic, y, moves, pitch, earlier)
        upper, lower = now[2 * y], now[2 * y + 1]
        for x in range(width):
            a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
            da, db, dc, dd = (
                earlier[0, x] * gain - a,
                earlier[1, x] * gain - b,
                earlier[2, x] * gain - c,
                earlier[3, x] * gain - d,
            )
            light = max((a + b + c + d + (da + db + dc + dd) * HALF) * QUARTER, ZERO)
            surprise = (da * da + db * db + dc * dc + dd * dd) * QUARTER / (shot * light + read)
            weights[x] *= min(max((certain - surprise) * ramp, ZERO), ONE)
        for row in range(2):
            source, line, even, odd = now[2 * y + row], out[2 * y + row], earlier[2 * row], earlier[2 * row + 1]
            for x in range(width):
                left, right = source[2 * x], source[2 * x + 1]
                line[2 * x] = left + (even[x] * gain - left) * weights[x]
                line[2 * x + 1] = right + (odd[x] * gain - right) * weights[x]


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
