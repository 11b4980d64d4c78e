"""The compiled equivalent of the graph `paint`, the one full-size pass of a fused frame."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import void
from numba.extending import intrinsic

from duolens.runtime.model.spec import NOISE_CEILING
from duolens.runtime.workers import Workers, frozen, kernel, to_byte

Array = np.ndarray
PLANES = 7
BLOCK = 512  # columns whose coefficients stay in the first-level cache
LANES = 8
vector_operation: Any = intrinsic  # its callers pass no typing context, which mypy cannot know
MAX_RATIO = 260  # above what any sizing gives the largest frame
PITCH = BLOCK + 2 * MAX_RATIO + LANES  # with room for a cell that overhangs each end


@vector_operation
def _store_ramp(typing: Any, line: Any, index: Any, first: Any, step: Any) -> Any:
    """line[index + k] = first + k * step for each k below LANES, as one vector. Numba leaves short loops scalar."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]) -> None:
        vector, lane = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        zeros = ir.VectorType(lane, LANES)([0] * LANES)
        start, slope = (
            builder.shuffle_vector(builder.insert_element(vector(None), value, lane(0)), vector(None), zeros)
            for value in arguments[2:]
        )
        ramp = builder.fadd(start, builder.fmul(slope, vector([float(k) for k in range(LANES)])))
        address = builder.gep(context.make_array(line)(context, builder, arguments[0]).data, [arguments[1]])
        builder.store(ramp, builder.bitcast(address, vector.as_pointer()), align=4)

    return void(line, index, first, step), generate


@kernel
def _widen(planes: Array, y: int, first_cell: int, cells: int, ratio: int, out: Array) -> None:
    """Interpolates along a row. Each ramp starts at the first pixel past a cell's centre, over the end of the last."""
    last, step = planes.shape[2] - 1, np.float32(1 / ratio)
    phase = np.float32((ratio // 2 + 0.5) / ratio - 0.5)
    for plane in range(PLANES):
        source, at = planes[plane, y], plane * PITCH
        left = source[max(first_cell, 0)]
        for cell in range(first_cell + 1, first_cell + 1 + cells):
            right = source[np.uint64(min(cell, last))]
            value, rise = left + (right - left) * phase, (right - left) * step
            _store_ramp(out, at, value, rise)
            if ratio > LANES:
                for more in range(LANES, ratio, LANES):
                    _store_ramp(out, at + more, value + rise * np.float32(more), rise)
            left, at = right, at + ratio


@kernel
def _paint(first: int, last: int, mono: Array, planes: Array, ratio: int, out: Array) -> None:
    height, width = mono.shape
    upper, lower = np.empty(PLANES * PITCH, np.float32), np.empty(PLANES * PITCH, np.float32)
    tall = np.empty(BLOCK + 2, np.uint16)
    ceiling, full, half = np.float32(NOISE_CEILING), np.float32(255), np.float32(0.5)
    for start in range(0, width, BLOCK):
        count = min(BLOCK, width - start)
        first_cell, overhang = divmod(start - ratio // 2, ratio)
        cells = (overhang + count - 1) // ratio + 1
        loaded = -2
        for y in range(first, last):
            position = min(max((y + 0.5) / ratio - 0.5, 0), planes.shape[1] - 1)
            cell = min(int(position), planes.shape[1] - 2)
            if cell != loaded:
                if cell == loaded + 1:
                    upper, lower = lower, upper
                else:
                    _widen(planes, cell, first_cell, cells, ratio, upper)
                _widen(planes, cell + 1, first_cell, cells, ratio, lower)
                loaded = cell
            down = np.float32(position - cell)
            up = np.float32(1) - down

            above, middle, below = mono[max(y - 1, 0)], mono[y], mono[min(y + 1, height - 1)]
            for index, x in ((0, max(start - 1, 0)), (count + 1, min(start + count, width - 1))):
                tall[index] = above[x] + 2 * middle[x] + below[x]
            above, middle, below, inner = above[start:], middle[start:], below[start:], tall[1:]
            for x in range(count):
                inner[x] = above[x] + 2 * middle[x] + below[x]

            line, top, bottom = out[y, 3 * start :], upper[overhang:], lower[overhang:]
            for x in range(count):
                value = np.float32(middle[x])
                mean = np.float32(np.int32(tall[x] + 2 * tall[x + 1] + tall[x + 2])) * np.float32(1 / 16)
                calm = top[6 * PITCH + x] * up + bottom[6 * PITCH + x] * down
                value -= calm * min(max(value - mean, -ceiling), ceiling)
                for color in range(3):
                    offset = top[color * PITCH + x] * up + bottom[color * PITCH + x] * down
                    slope = top[(3 + color) * PITCH + x] * up + bottom[(3 + color) * PITCH + x] * down
                    line[3 * x + color] = to_byte(offset * full + half + slope * value)


def paint(workers: Workers, mono: Array, coefficients: Array, cell: Array, out: Array) -> None:
    assert len(cell) <= MAX_RATIO and coefficients.shape[1] == PLANES
    workers.run(_paint, len(mono), frozen(mono), coefficients[0], len(cell), out.reshape(len(out), -1))
