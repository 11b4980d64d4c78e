"""Compiled CPU equivalents of the graphs that have no weights; the tests hold each to its graph.

ONNX Runtime writes every full-size intermediate to memory, which makes these passes ten times slower as graphs.
Each function takes the graph's inputs and then its outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from duolens.runtime.backends.paint import paint
from duolens.runtime.pixels.curves import Curve
from duolens.runtime.workers import Workers, frozen, kernel, to_byte

Array = np.ndarray
SMALL_FRAME = 100_000  # bytes; under this, waking a thread costs more than it saves


@lru_cache(64)
def _taps(length: int, ratio: int, outputs: int, kind: str) -> tuple[Array, Array]:
    """Which samples, with which weights, make each output: arrays of (output, phase, tap)."""
    boxes = np.minimum(np.arange(outputs * ratio), length - 1).reshape(outputs, 1, ratio)
    if kind != "mosaic":
        indices = boxes * 3 + np.arange(3)[:, None] if kind == "channels" else boxes
        return indices.astype(np.uint32), np.full(indices.shape, 1 / ratio, np.float32)
    samples = np.abs(boxes[:, 0, :, None] + [-1, 0, 1])
    samples = np.where(samples == length, length - 2, samples)
    start = samples.min((1, 2)) // 2 * 2
    offsets = samples - start[:, None, None]
    weights = np.zeros((outputs, 2, offsets.max() // 2 + 1), np.float32)
    np.add.at(weights, (np.arange(outputs)[:, None, None], offsets % 2, offsets // 2), np.array([0.5, 1, 0.5]) / ratio)
    indices = start[:, None, None] + np.arange(2)[:, None] + 2 * np.arange(weights.shape[2])
    return np.minimum(indices, length - 1).astype(np.uint32), weights


@kernel
def _shrink(
    first: int,
    last: int,
    frame: Array,
    rows: Array,
    row_weights: Array,
    columns: Array,
    column_weights: Array,
    mixing: Array,
    out: Array,
) -> None:
    row_phases, column_phases, width = rows.shape[1], columns.shape[1], out.shape[2]
    line, sums = np.empty(frame.shape[1], np.float32), np.empty(width, np.float32)
    for y in range(first, last):
        out[:, y] = 0
        for row_phase in range(row_phases):
            line[:] = 0
            for tap in range(rows.shape[2]):
                source, weight = frame[rows[y, row_phase, tap]], row_weights[y, row_phase, tap]
                if weight:
                    for x in range(len(line)):
                        line[x] += weight * np.float32(source[x])
            for phase in range(column_phases):
                sums[:] = 0
                for tap in range(columns.shape[0]):
                    places, weights = columns[tap, phase], column_weights[tap, phase]
                    for x in range(width):
                        sums[x] += line[places[x]] * weights[x]
                for channel in range(len(out)):
                    share, target = mixing[channel, row_phase * column_phases + phase], out[channel, y]
                    if share:
                        for x in range(width):
                            target[x] += share * sums[x]


@lru_cache(64)
def _column_taps(length: int, ratio: int, outputs: int, kind: str) -> tuple[Array, ...]:
    return tuple(np.ascontiguousarray(table.T) for table in _taps(length, ratio, outputs, kind))


def _run_shrink(workers: Workers, frame: Array, cell: Array, mixing: Array, out: Array, kind: str) -> None:
    height, width = out.shape[2:]
    rows = _taps(len(frame), len(cell), height, kind if kind == "mosaic" else "plain")
    columns = _column_taps(frame.shape[1], len(cell), width, kind)
    mixing = mixing.reshape(len(mixing), -1) / np.float32(255)
    arguments = frozen(frame.reshape(len(frame), -1)), *rows, *columns, mixing, out[0]
    if frame.size < SMALL_FRAME:
        _shrink(0, height, *arguments)
    else:
        workers.run(_shrink, height, *arguments)


def shrink_gray(workers: Workers, frame: Array, cell: Array, out: Array) -> None:
    _run_shrink(workers, frame, cell, np.ones((1, 1), np.float32), out, "plain")


def shrink_rgb(workers: Workers, frame: Array, cell: Array, mixing: Array, out: Array) -> None:
    _run_shrink(workers, frame, cell, mixing, out, "channels")


def shrink_bayer(workers: Workers, frame: Array, cell: Array, mixing: Array, out: Array) -> None:
    _run_shrink(workers, frame, cell, mixing, out, "mosaic")


def warp(workers: Workers, planes: Array, grid: Array, out: Array) -> None:
    height, width = planes.shape[2:]
    pixels = cv2.transform(grid[0], np.array([[width, 0, width - 1], [0, height, height - 1]]) / 2)
    for source, target in zip(planes[0], out[0]):
        cv2.remap(source, pixels, None, cv2.INTER_LINEAR, target, cv2.BORDER_REPLICATE)


@kernel
def _grade(first: int, last: int, image: Array, linear: Array, matrix: Array, display: Array, out: Array) -> None:
    top = np.float32(len(display) - 1)
    for y in range(first, last):
        source, line = image[y], out[y]
        for x in range(len(source) // 3):
            red, green, blue = linear[source[3 * x]], linear[source[3 * x + 1]], linear[source[3 * x + 2]]
            for color in range(3):
                light = matrix[color, 0] * red + matrix[color, 1] * green + matrix[color, 2] * blue
                line[3 * x + color] = display[np.uint32(min(max(light * top + np.float32(0.5), np.float32(0)), top))]


def grade_frame(workers: Workers, image: Array, matrix: Array, curve: Array, out: Array) -> None:
    transfer = Curve(*curve.tolist())
    linear = transfer.decode(np.arange(256) / 255).astype(np.float32)
    display = np.rint(255 * transfer.encode(np.linspace(0, 1, 2**14))).astype(np.uint8)
    rows = len(image)
    workers.run(_grade, rows, frozen(image.reshape(rows, -1)), linear, matrix, display, out.reshape(rows, -1))


def resize(workers: Workers, image: Array, rows: Array, columns: Array, out: Array) -> None:
    cv2.resize(image, (len(columns), len(rows)), out)


def swap(workers: Workers, image: Array, out: Array) -> None:
    cv2.cvtColor(image, cv2.COLOR_RGB2BGR, out)


@kernel
def _nv12(first: int, last: int, image: Array, matrix: Array, out: Array) -> None:
    height, width = len(image), out.shape[1]
    tall = np.empty(3 * width, np.float32)
    for pair in range(first, last):
        red, green, blue = matrix[0, 0], matrix[0, 1], matrix[0, 2]
        lift = matrix[0, 3] + np.float32(0.5)
        for y in (2 * pair, 2 * pair + 1):
            row, line = image[y], out[y]
            for x in range(width):
                value = red * np.float32(row[3 * x]) + green * np.float32(row[3 * x + 1])
                line[x] = to_byte(value + blue * np.float32(row[3 * x + 2]) + lift)
        upper, lower, line = image[2 * pair], image[2 * pair + 1], out[height + pair]
        for x in range(3 * width):
            tall[x] = (np.float32(upper[x]) + np.float32(lower[x])) * np.float32(0.25)
        terms = matrix[1:].copy()
        for x in range(width // 2):
            red, green = tall[6 * x] + tall[6 * x + 3], tall[6 * x + 1] + tall[6 * x + 4]
            blue = tall[6 * x + 2] + tall[6 * x + 5]
            for axis in range(2):
                value = terms[axis, 0] * red + terms[axis, 1] * green + terms[axis, 2] * blue
                line[2 * x + axis] = to_byte(value + terms[axis, 3] + np.float32(0.5))


def nv12(workers: Workers, image: Array, matrix: Array, out: Array) -> None:
    workers.run(_nv12, len(image) // 2, image.reshape(len(image), -1), matrix, out)


KERNELS: dict[str, Callable[..., None]] = {
    function.__name__: function
    for function in (shrink_gray, shrink_rgb, shrink_bayer, paint, warp, grade_frame, resize, swap, nv12)
}
