"""Kernels that bring frames to the working size, and warp them there."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from duolens.runtime.workers import Workers, frozen, kernel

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
