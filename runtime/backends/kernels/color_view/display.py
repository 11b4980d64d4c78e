"""From the denoiser's planes to the picture's bytes."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from duolens.runtime.backends.kernels.color_view.rows import (
    HALF,
    KNEE,
    ONE,
    QUARTER,
    SCALE,
    ZERO,
    Array,
    Float,
    enlarged_row,
    row_cache,
)
from duolens.runtime.model.color_view import CELL, SHOULDER, SOFT_BLACK, Look
from duolens.runtime.pixels.curves import Curve
from duolens.runtime.workers import Workers, frozen, kernel, to_byte

# Where each group begins among the painted planes, and among the coarse ones.
QUADS, SLOPES, DAMPING = 16, 28, 30
NOISY, COARSE_SLOPES, COARSE_DAMPING, KEEP = 3, 6, 8, 10
DEGREE = 5
NEAR, FAR = np.float32(0.75), np.float32(0.25)  # the weights of a bilinear doubling
NO_FRAME, NO_TABLE = frozen(np.empty((0, 0), np.uint8)), np.empty(0, np.float32)


@lru_cache(8)
def _curve_terms(curve: Curve) -> Array:
    """The toe's slope and end, and the rest as a polynomial in the root of the light: within a tenth of a step."""
    roots = np.linspace(curve.knee**0.5, 1, 256)
    return np.array(
        [255 * curve.toe_slope, curve.knee, *np.polyfit(roots, 255 * curve.encode(roots**2), DEGREE)], np.float32
    )


@kernel
def _cell_colors(painted: Array, coarse: Array, means: Array, y: int, out: Array) -> None:
    """R, G and B (3, w) under the cells of row `y`. `coarse` is that row of the enlarged coarse planes."""
    for plane in range(3):
        above, below, damping = means[plane, y], means[plane, y + 1], painted[DAMPING + min(plane, 1), y]
        clean, noisy, line = coarse[plane], coarse[NOISY + plane], out[plane]
        wide_damping = coarse[COARSE_DAMPING + min(plane, 1)]
        for x in range(len(line)):
            mean = (above[x] + above[x + 1] + below[x] + below[x + 1]) * QUARTER
            line[x] = clean[x] + (ONE - damping[x] - wide_damping[x]) * (mean - noisy[x])
    first, second, third = out[0], out[1], out[2]
    for x in range(len(first)):
        red, blue = second[x], third[x]
        green = first[x] - (red + blue) * QUARTER
        first[x], second[x], third[x] = green + red, green, green + blue


@kernel
def _quad_row(painted: Array, base: Array, y: int, half: int, padded: Array, out: Array) -> None:
    """One row of quads' colours, widened to pixels (3, W)."""
    for color in range(3):
        even, odd = painted[QUADS + 4 * color + 2 * half, y], painted[QUADS + 4 * color + 2 * half + 1, y]
        under, inner, line = base[color], padded[1:], out[color]
        for x in range(len(under)):
            inner[2 * x], inner[2 * x + 1] = under[x] + even[x], under[x] + odd[x]
        padded[0], padded[-1] = padded[1], padded[-2]
        for x in range(2 * len(under)):
            own = NEAR * padded[x + 1]
            line[2 * x], line[2 * x + 1] = own + FAR * padded[x], own + FAR * padded[x + 2]


@kernel
def _repeat(values: Array, out: Array) -> None:
    for x in range(len(values)):
        out[4 * x] = out[4 * x + 1] = out[4 * x + 2] = out[4 * x + 3] = values[x]


@kernel
def _slope_row(own: Array, wide: Array, out: Array) -> None:
    for x in range(len(own)):
        out[4 * x] = out[4 * x + 1] = out[4 * x + 2] = out[4 * x + 3] = own[x] + wide[x] + ONE


@kernel
def _light_row(
    painted: Array, y: int, near: Array, far: Array, slopes: Array, levels: Array, detail: Array, out: Array
) -> None:
    """Linear R, G and B of pixel row `y`, between its `near` and `far` rows of quads."""
    cell, plane = y // CELL, y % CELL * CELL
    a, b, c, d = painted[plane, cell], painted[plane + 1, cell], painted[plane + 2, cell], painted[plane + 3, cell]
    for x in range(len(a)):
        detail[4 * x], detail[4 * x + 1], detail[4 * x + 2], detail[4 * x + 3] = a[x], b[x], c[x], d[x]
    inverse, knees = HALF / levels[SCALE], np.float32(4) * levels[KNEE]
    for color in range(3):
        own, other, slope, line = near[color], far[color], slopes[color], out[color]
        for x in range(len(line)):
            value = NEAR * own[x] + FAR * other[x] + slope[x] * detail[x]
            root = (value + np.sqrt(value * value + np.float32(SOFT_BLACK))) * inverse
            line[x] = root * (root + np.sqrt(root * root + knees)) * HALF


@kernel
def _keep_frame(pixels: Array, table: Array, keep: Array, light: Array, left: int) -> None:
    for color in range(3):
        line, source = light[color, left:], pixels[color:]
        for x in range(len(pixels) // 3):
            line[x] += keep[x] * (table[source[3 * x]] - line[x])


@kernel
def _grade(light: Array, matrix: Array, ceiling: Float, gain: Float) -> None:
    """The ceiling, the colour matrix and the exposure, in place."""
    reds, greens, blues, inverse, terms = light[0], light[1], light[2], ONE / ceiling, matrix.copy()
    shoulder = np.float32(SHOULDER)
    bend = ONE / (ONE - shoulder) - ONE / (max(gain, ONE) - shoulder)
    for x in range(len(reds)):
        red, green, blue = min(reds[x] * inverse, ONE), min(greens[x] * inverse, ONE), min(blues[x] * inverse, ONE)
        r = min(terms[0, 0] * red + terms[0, 1] * green + terms[0, 2] * blue, ONE)
        g = min(terms[1, 0] * red + terms[1, 1] * green + terms[1, 2] * blue, ONE)
        b = min(terms[2, 0] * red + terms[2, 1] * green + terms[2, 2] * blue, ONE)
        brightest = max(max(r, max(g, b)) * gain, shoulder)
        over = brightest - shoulder
        give = ONE + over * bend
        factor = gain * (shoulder * give + over) / (give * brightest)
        reds[x], greens[x], blues[x] = r * factor, g * factor, b * factor


@kernel
def _to_bytes(light: Array, left: int, curve: Array, out: Array) -> None:
    toe_slope, knee, a, b, c, d, e, f = curve[0], curve[1], curve[2], curve[3], curve[4], curve[5], curve[6], curve[7]
    for color in range(3):
        line = light[color]
        for x in range(len(line)):
            value = min(max(line[x], ZERO), ONE)
            root = np.sqrt(value)
            power = ((((a * root + b) * root + c) * root + d) * root + e) * root + f
            line[x] = (value * toe_slope if value < knee else power) + HALF
    reds, greens, blues = light[0, left:], light[1, left:], light[2, left:]
    for x in range(len(out) // 3):
        out[3 * x], out[3 * x + 1], out[3 * x + 2] = to_byte(reds[x]), to_byte(greens[x]), to_byte(blues[x])


@kernel
def _display(
    first: int,
    last: int,
    painted: Array,
    coarse: Array,
    means: Array,
    levels: Array,
    look: tuple[float, float, bool],
    matrix: Array,
    curve: Array,
    corner: tuple[int, int],
    frame: Array,
    table: Array,
    out: Array,
) -> None:
    (ceiling, gain, is_graded), (top, left), (height, width) = look, corner, painted.shape[1:]
    cache, coarse_rows = row_cache(coarse, 2), np.empty((2, len(coarse), width), np.float32)
    base, padded = np.empty((3, width), np.float32), np.empty(2 * width + 2, np.float32)
    quads, light = np.empty((3, 3, CELL * width), np.float32), np.empty((3, CELL * width), np.float32)
    slopes, detail, keep = np.ones_like(light), np.empty_like(light[0]), np.empty_like(light[0])
    next_quad, based, sloped = max((first + top - 1) // 2, 0), -1, -1
    for y in range(first + top, last + top):
        near, far = y // 2, min(max(y // 2 + 2 * (y % 2) - 1, 0), 2 * height - 1)
        while next_quad <= max(near, far):
            if based != next_quad // 2:
                based = next_quad // 2
                enlarged_row(coarse, 2, based, cache, coarse_rows[based % 2])
                _cell_colors(painted, coarse_rows[based % 2], means, based, base)
            _quad_row(painted, base, based, next_quad % 2, padded, quads[next_quad % 3])
            next_quad += 1
        if sloped != y // CELL:
            sloped = y // CELL
            wide = coarse_rows[sloped % 2]
            _slope_row(painted[SLOPES, sloped], wide[COARSE_SLOPES], slopes[0])
            _slope_row(painted[SLOPES + 1, sloped], wide[COARSE_SLOPES + 1], slopes[2])
            _repeat(wide[KEEP], keep)
        _light_row(painted, y, quads[near % 3], quads[far % 3], slopes, levels, detail, light)
        if len(frame):
            _keep_frame(frame[y - top], table, keep[left:], light, left)
        if is_graded:
            _grade(light, matrix, np.float32(ceiling), np.float32(gain))
        _to_bytes(light, left, curve, out[y - top])


def display(workers: Workers, *arrays: Array) -> None:
    *inputs, out = arrays
    display_rgb(workers, *[*inputs, NO_FRAME, NO_TABLE, out])


def display_rgb(
    workers: Workers,
    painted: Array,
    coarse: Array,
    means: Array,
    levels: Array,
    look: Array,
    matrix: Array,
    curve: Array,
    rows: Array,
    columns: Array,
    frame: Array,
    table: Array,
    out: Array,
) -> None:
    chosen = Look(*look.ravel().tolist())
    if chosen.is_gray > 0.5:
        matrix, frame = np.full((3, 3), 1 / 3, np.float32), NO_FRAME
    is_graded = (chosen.ceiling, chosen.gain, matrix.tolist()) != (1, 1, [[1, 0, 0], [0, 1, 0], [0, 0, 1]])
    lines = frozen(frame.reshape(len(frame), 3 * frame.shape[1]))
    planes, corner = (painted[0], coarse[0], means[0]), (int(rows[0]), int(columns[0]))
    grading = (chosen.ceiling, chosen.gain, is_graded), matrix, _curve_terms(Curve(*curve.tolist()))
    workers.run(_display, len(out), *planes, levels.ravel(), *grading, corner, lines, table, out.reshape(len(out), -1))
