"""The passes that alignment needs."""

from __future__ import annotations

import cv2
import numpy as np

from duolens.runtime.backends.kernels.color_view.rows import (
    BLUE,
    GREEN,
    HALF,
    KNEE,
    MONO,
    ONE,
    QUARTER,
    RED,
    SCALE,
    TWO,
    ZERO,
    Array,
    encode,
    enlarged_row,
    pool_row,
    row_cache,
)
from duolens.runtime.workers import Workers, kernel

SUMS = 8


def rescale(workers: Workers, plane: Array, rows: Array, columns: Array, out: Array) -> None:
    cv2.resize(plane[0, 0], (len(columns), len(rows)), out[0, 0], interpolation=cv2.INTER_CUBIC)


@kernel
def _shrink(first: int, last: int, plane: Array, pitch: int, quads: Array, small: Array) -> None:
    height, width = quads.shape
    sums = np.empty((3, small.shape[2] * pitch + 1), np.float32)
    reds, greens, blues = sums[0], sums[1], sums[2]
    for y in range(first, last):
        sums[:] = 0
        for row in range(y * pitch, (y + 1) * pitch):
            row = min(row, height - 1)
            upper, lower, means = plane[2 * row], plane[2 * row + 1], quads[row]
            for x in range(width):
                means[x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) * QUARTER
            if len(small) == 1:
                for x in range(width):
                    reds[x] += means[x]
            else:
                for x in range(width):
                    reds[x] += upper[2 * x]
                    greens[x] += (upper[2 * x + 1] + lower[2 * x]) * HALF
                    blues[x] += lower[2 * x + 1]
        for color in range(len(small)):
            pool_row(sums[color], width, pitch, small[color, y])


def shrink_mosaic(
    workers: Workers, plane: Array, pitch: Array, rows: Array, columns: Array, quads: Array, small: Array
) -> None:
    workers.run(_shrink, len(rows), plane[0, 0], len(pitch), quads[0, 0], small[0])


def shrink_plane(workers: Workers, *arrays: Array) -> None:
    shrink_mosaic(workers, *arrays)


@kernel
def _sample_row(plane: Array, y: int, offsets: Array, reach: float, scratch: Array, out: Array) -> None:
    """`plane` read bilinearly along row `y`, moved by `reach` times the `offsets` (2, width)."""
    height, width = plane.shape
    across, down, corners, flat = scratch[0], scratch[1], scratch[2].view(np.uint32), plane.reshape(-1)
    last_x, last_y, stride = np.float32(width - 1), np.float32(height - 1), np.int32(width)
    rightward, downward = offsets[0], offsets[1]
    for x in range(len(out)):
        at_x = min(max(ZERO, np.float32(np.int32(x)) + rightward[x] * reach), last_x)
        at_y = min(max(ZERO, np.float32(y) + downward[x] * reach), last_y)
        left, top = np.floor(min(at_x, last_x - ONE)), np.floor(min(at_y, last_y - ONE))
        across[x], down[x], corners[x] = at_x - left, at_y - top, np.int32(top) * stride + np.int32(left)
    final, right, below, diagonal = np.uint32(len(flat) - width - 2), flat[1:], flat[width:], flat[width + 1 :]
    for x in range(len(out)):
        corner = min(corners[x], final)  # not even an offset that is NaN may lead outside
        upper = flat[corner] + (right[corner] - flat[corner]) * across[x]
        lower = below[corner] + (diagonal[corner] - below[corner]) * across[x]
        out[x] = upper + (lower - upper) * down[x]


@kernel
def _locate(first: int, last: int, planes: Array, offsets: Array, is_relative: bool, out: Array) -> None:
    scratch, moves = np.empty((3, out.shape[2]), np.float32), np.empty((2, out.shape[2]), np.float32)
    for y in range(first, last):
        for x in range(out.shape[2]):
            moves[0, x], moves[1, x] = offsets[0, y, x], offsets[1, y, x]
        for axis in range(2):
            _sample_row(planes[axis], y, moves, ONE, scratch, out[axis, y])
        if is_relative:
            for x in range(out.shape[2]):
                out[0, y, x] -= x
                out[1, y, x] -= y


def locate(workers: Workers, flow: Array, into_mono: Array, to_aligned: Array, out: Array) -> None:
    places = np.empty_like(flow[0])
    _locate(0, flow.shape[2], into_mono[0], flow[0], False, places)
    _locate(0, out.shape[2], places, to_aligned[0], True, out[0])


@kernel
def _add_sums(own: Array, above: Array, middle: Array, below: Array, axes: Array, levels: Array, sums: Array) -> None:
    """The three moved rows have one more value at each end."""
    gain = np.float32(4) / (ONE / levels[RED] + TWO / levels[GREEN] + ONE / levels[BLUE])
    scale, knee = levels[SCALE], levels[KNEE]
    along_x, along_y, across_x, across_y = axes[0, 0] * HALF, axes[1, 0] * HALF, axes[0, 1] * HALF, axes[1, 1] * HALF
    errors, alongs, acrosses = sums[SUMS], sums[SUMS + 1], sums[SUMS + 2]
    # Short loops, because a loop over many arrays does not vectorize.
    for x in range(len(own)):
        errors[x] = encode(own[x] * gain, scale, knee) - middle[x + 1]
    for x in range(len(own)):
        right, down = middle[x + 2] - middle[x], below[x + 1] - above[x + 1]
        alongs[x], acrosses[x] = right * along_x + down * along_y, right * across_x + down * across_y
    for plane, values in ((0, errors), (1, alongs), (2, acrosses)):
        total = sums[plane]
        for x in range(len(own)):
            total[x] += values[x]
    for plane, first, second in (
        (3, errors, alongs),
        (4, errors, acrosses),
        (5, alongs, alongs),
        (6, acrosses, acrosses),
        (7, errors, errors),
    ):
        total = sums[plane]
        for x in range(len(own)):
            total[x] += first[x] * second[x]


@kernel
def _compare(
    first: int, last: int, own: Array, other: Array, offsets: Array, axes: Array, levels: Array, pitch: int, out: Array
) -> None:
    height, width = own.shape
    cache, moves, scratch = (
        row_cache(offsets, pitch),
        np.empty((2, width), np.float32),
        np.empty((3, width), np.float32),
    )
    window, sums = np.empty((3, width + 2), np.float32), np.empty((SUMS + 3, out.shape[2] * pitch + 1), np.float32)
    scale, knee, gain = levels[SCALE], levels[KNEE], levels[MONO]
    next_row = max(min(first * pitch, height - 1) - 1, 0)
    for y in range(first, last):
        sums[:SUMS] = 0
        for row in range(y * pitch, (y + 1) * pitch):
            row = min(row, height - 1)
            below = min(row + 1, height - 1)
            while next_row <= below:
                line = window[next_row % 3]
                inner = line[1 : width + 1]
                enlarged_row(offsets, pitch, next_row, cache, moves)
                _sample_row(other, next_row, moves, np.float32(pitch), scratch, inner)
                for x in range(width):
                    inner[x] = encode(inner[x] * gain, scale, knee)
                line[0], line[-1] = line[1], line[-2]
                next_row += 1
            _add_sums(own[row], window[max(row - 1, 0) % 3], window[row % 3], window[below % 3], axes, levels, sums)
        for plane in range(SUMS):
            pool_row(sums[plane], width, pitch, out[plane, y])


def compare(
    workers: Workers, own: Array, other: Array, offsets: Array, axes: Array, levels: Array, pitch: Array, out: Array
) -> None:
    workers.run(_compare, out.shape[2], own[0, 0], other[0, 0], offsets[0], axes, levels.ravel(), len(pitch), out[0])
