"""From a frame's bytes to a plane of light."""

from __future__ import annotations

import math

import numpy as np

from duolens.runtime.backends.kernels.color_view.rows import HALF, ONE, QUARTER, Array
from duolens.runtime.model.color_view import HOT_LIGHT, HOT_REACH, HOT_SPREAD, RGB_TABLE_STEPS, Coding
from duolens.runtime.workers import Workers, frozen, kernel, to_byte

WINDOW = 2 * HOT_REACH + 1


@kernel
def _even_run(places: Array, step: int) -> tuple[int, int]:
    """The stretch of `places`, after the left padding, in which each is `step` past the one before."""
    start = int(np.argmin(places[: 2 * WINDOW]))
    end = start + 1
    while end < len(places) and places[end] == places[end - 1] + step:
        end += 1
    return start, end


@kernel
def _read_codes(row: Array, columns: Array, low_bits: int, run: tuple[int, int], codes: Array) -> None:
    """In `run`, samples are plain bytes or words."""
    start, end = run
    inner = codes[start:end]
    if low_bits == 0:
        source = row[columns[0, start] :]
        for x in range(len(inner)):
            inner[x] = source[x]
    else:
        source = row[columns[1, start] :]
        for x in range(len(inner)):
            inner[x] = (np.uint32(source[2 * x + 1]) << np.uint32(8)) | np.uint32(source[2 * x])
    high, low, lowest_bit, mask = columns[0], columns[1], columns[2], (1 << low_bits) - 1
    for first, last in ((0, start), (end, len(codes))):
        for x in range(np.uint64(first), np.uint64(last)):
            codes[x] = (row[high[x]] << low_bits) | ((row[low[x]] >> lowest_bit[x]) & mask)


@kernel
def _mend(window: Array, middle: int, out: Array) -> None:
    """`window` is a ring of padded rows, in which `middle` is the row to mend."""
    row = window[middle % WINDOW]
    far_up, up = window[(middle - 2) % WINDOW, HOT_REACH:], window[(middle - 1) % WINDOW, HOT_REACH:]
    down, far_down = window[(middle + 1) % WINDOW, HOT_REACH:], window[(middle + 2) % WINDOW, HOT_REACH:]
    for x in range(len(out)):
        a, b, c, d, value = far_up[x], far_down[x], row[x], row[x + 4], row[x + 2]
        e, f, g, h = up[x], down[x], row[x + 1], row[x + 3]
        brightest = max(max(max(a, b), max(c, d)), max(max(e, f), max(g, h)))
        darkest = min(min(min(a, b), min(c, d)), min(min(e, f), min(g, h)))
        limit = brightest + np.float32(HOT_SPREAD) * (brightest - darkest) + np.float32(HOT_LIGHT) * abs(brightest)
        out[x] = (a + b + c + d) * QUARTER if value > limit else value


@kernel
def _unpack(
    first: int, last: int, frame: Array, rows: Array, columns: Array, terms: Array, table: Array, out: Array
) -> None:
    low_bits, shift, largest = int(terms[0]), np.int32(terms[1]), np.int32(terms[2])
    black, scale, has_curve = terms[3], terms[4], terms[5] > 0
    run = _even_run(columns[0], 1 + low_bits // 8) if low_bits % 8 == 0 else (0, 0)
    codes, window = np.empty(columns.shape[1], np.int32), np.empty((WINDOW, columns.shape[1]), np.float32)
    for y in range(first, last + 2 * HOT_REACH):
        _read_codes(frame[int(rows[y])], columns, low_bits, run, codes)
        line = window[y % WINDOW]
        if has_curve:
            for x in range(len(codes)):
                line[x] = min(table[np.uint32(min(codes[x] >> shift, largest))], ONE)
        else:
            for x in range(len(codes)):
                code = min(np.int32(np.int32(codes[x]) >> shift), largest)
                line[x] = min((np.float32(code) - black) * scale, ONE)
        if y >= first + 2 * HOT_REACH:
            _mend(window, y - HOT_REACH, out[y - 2 * HOT_REACH])


def unpack(
    workers: Workers, frame: Array, rows: Array, columns: Array, coding: Array, table: Array, out: Array
) -> None:
    given = Coding(*coding)
    terms = np.array([round(math.log2(given.low_span)), round(-math.log2(given.shift_factor)), *given[2:]], np.float32)
    places = columns.astype(np.uint32)
    places[2] = np.log2(columns[2]) + 0.5
    workers.run(_unpack, out.shape[2], frozen(frame), rows, places, terms, table, out[0, 0])


@kernel
def _split_row(source: Array, columns: Array, run: tuple[int, int], out: Array) -> None:
    """R, G, B and luma of one row, with one more pixel at each end."""
    start, end = run
    red, green, blue, luma = out[0], out[1], out[2], out[3]
    inner = source[3 * columns[start] :]
    reds, greens, blues = red[start + 1 :], green[start + 1 :], blue[start + 1 :]
    for x in range(end - start):
        reds[x], greens[x], blues[x] = inner[3 * x], inner[3 * x + 1], inner[3 * x + 2]
    for first, last in ((-1, start), (end, len(columns) + 1)):
        for x in range(first, last):
            at = 3 * columns[min(max(x, 0), len(columns) - 1)]
            red[x + 1], green[x + 1], blue[x + 1] = source[at], source[at + 1], source[at + 2]
    for x in range(len(luma)):
        luma[x] = (red[x] + blue[x]) * QUARTER + green[x] * HALF


@kernel
def _unpack_rgb(first: int, last: int, frame: Array, rows: Array, columns: Array, table: Array, out: Array) -> None:
    width, run = len(columns), _even_run(columns, 1)
    window, tall = np.empty((3, 4, width + 2), np.float32), np.empty((2, width + 2), np.float32)
    steps = np.empty(width, np.uint32)
    for y in range(first - 2, last):
        _split_row(frame[int(rows[min(max(y + 1, 0), len(rows) - 1)])], columns, run, window[(y + 1) % 3])
        if y < first:
            continue
        above, middle, below = window[(y - 1) % 3], window[y % 3], window[(y + 1) % 3]
        for side in range(2):
            color, line = y % 2 + side, tall[side]
            for x in range(width + 2):
                own = above[color, x] + middle[color, x] + middle[color, x] + below[color, x]
                line[x] = own - (above[3, x] + middle[3, x] + middle[3, x] + below[3, x])
        even, odd, luma = tall[0], tall[1], middle[3]
        for pair in range(width // 2):
            x = 2 * pair
            steps[x] = _table_step(luma[x + 1], even[x] + even[x + 1] + even[x + 1] + even[x + 2])
            steps[x + 1] = _table_step(luma[x + 2], odd[x + 1] + odd[x + 2] + odd[x + 2] + odd[x + 3])
        line = out[y]
        for x in range(width):
            line[x] = table[steps[x]]


@kernel
def _table_step(luma: float, tent_sum: float) -> np.int32:
    value = min(max(luma + tent_sum * np.float32(1 / 16), np.float32(0)), np.float32(255))
    return np.int32(value * np.float32(RGB_TABLE_STEPS) + HALF)


def unpack_rgb(workers: Workers, frame: Array, rows: Array, columns: Array, table: Array, out: Array) -> None:
    lines = frozen(frame.reshape(len(frame), -1))
    workers.run(_unpack_rgb, len(rows), lines, rows, columns.astype(np.uint32), table, out[0, 0])


@kernel
def _rgb_of_yuv(first: int, last: int, frame: Array, rows: Array, columns: Array, matrix: Array, out: Array) -> None:
    width = columns.shape[1]
    yuv, terms = np.empty((3, width), np.float32), matrix.copy()
    for y in range(first, last):
        for plane in range(3):
            if y == first or rows[plane, y] != rows[plane, y - 1]:
                source, places, line = frame[int(rows[plane, y])], columns[plane], yuv[plane]
                for x in range(width):
                    line[x] = source[places[x]]
        pixels = out[y]
        for x in range(width):
            luma, u, v = yuv[0, x], yuv[1, x], yuv[2, x]
            for color in range(3):
                value = terms[color, 0] * luma + terms[color, 1] * u + terms[color, 2] * v
                pixels[3 * x + color] = to_byte(value + terms[color, 3] + HALF)


def rgb_of_yuv(workers: Workers, frame: Array, rows: Array, columns: Array, matrix: Array, out: Array) -> None:
    workers.run(
        _rgb_of_yuv, len(out), frozen(frame), rows, columns.astype(np.uint32), matrix, out.reshape(len(out), -1)
    )
