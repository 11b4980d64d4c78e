"""Finds the rows of a frame in a buffer, whose rows and planes may be padded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from duolens.runtime.rig.rig import Camera


def strided_rows(buffer: Any, camera: Camera, stride: int, offsets: Sequence[int] = ()) -> np.ndarray | None:
    """The rows of all planes without their padding, or None if the buffer cannot hold them.

    `offsets` says where each plane starts. By default one follows another, and then nothing is copied.
    """
    flat, layout = np.frombuffer(buffer, np.uint8), camera.format
    blocks = list(zip(offsets, layout.plane_rows(camera.height))) or [(0, camera.rows)]
    end = max(start + stride * (rows - 1) + camera.row_bytes for start, rows in blocks)
    if stride < camera.row_bytes or flat.size < end:
        return None
    views = [np.ndarray((rows, camera.row_bytes), np.uint8, flat, start, (stride, 1)) for start, rows in blocks]
    return views[0] if len(views) == 1 else np.concatenate(views)


def sensor_codes(rows: np.ndarray, camera: Camera) -> np.ndarray:
    """The codes in a few rows of a RAW format, as uint16 and with the shift removed. Too slow for whole streams."""
    layout = camera.format
    if layout.bits == 8:
        return rows.astype(np.uint16)
    if not layout.packed:
        return np.ascontiguousarray(rows).view("<u2") >> camera.shift
    pixels, size = layout.group
    groups, low_bits = rows.reshape(len(rows), -1, size).astype(np.uint16), layout.bits - 8
    low = groups[..., pixels:] >> np.arange(0, 8, low_bits, dtype=np.uint16) & (2**low_bits - 1)
    return (groups[..., :pixels] << low_bits | low).reshape(len(rows), -1)[:, : camera.width]
