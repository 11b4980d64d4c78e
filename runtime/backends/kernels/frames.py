"""Kernels from one RGB frame to another, or to an output format."""

from __future__ import annotations

import cv2
import numpy as np

from duolens.runtime.pixels.curves import Curve
from duolens.runtime.workers import Workers, frozen, kernel, to_byte

Array = np.ndarray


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


def rgba(workers: Workers, image: Array, out: Array) -> None:
    cv2.cvtColor(image, cv2.COLOR_RGB2RGBA, out)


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
