"""A plain gray picture of a frame of any format, for measuring it."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from duolens.runtime.pixels.frames import byte_rows
from duolens.runtime.pixels.rows import sensor_codes
from duolens.runtime.rig.rig import Camera

_BINOMIAL = np.array([0.25, 0.5, 0.25], np.float32)


def gray_picture(data: Any, camera: Camera) -> np.ndarray:
    """(H, W) float32, in the frame's own codes above black."""
    rows, layout = byte_rows(data, camera), camera.format
    if layout.is_raw:
        codes = sensor_codes(rows, camera).astype(np.float32) - np.float32(camera.black)
        return without_mosaic(codes) if layout.kind == "bayer" else codes
    plane = layout.planes[0]
    pixels = rows[: camera.height].reshape(camera.height, camera.width, -1)
    if layout.kind == "rgb":
        return cv2.transform(pixels.astype(np.float32), np.full((1, 3), 1 / 3))
    return pixels[..., plane.samples.index("Y")].astype(np.float32)


def without_mosaic(mosaic: np.ndarray) -> np.ndarray:
    """(R + 2G + B) / 4 around every pixel, whatever the pattern. Nothing moves."""
    return cv2.sepFilter2D(mosaic, cv2.CV_32F, _BINOMIAL, _BINOMIAL)
