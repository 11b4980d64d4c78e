"""A real stereo pair that needs no download."""

from __future__ import annotations

import cv2
import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.sensors import shoot
from duolens.calibration.evaluation.simulate import mosaic, simulate
from duolens.runtime.rig.rig import Rig

CREDIT = "Motorcycle, Middlebury 2014 stereo datasets (Scharstein et al.), as shipped with scikit-image"
SIZE = (740, 500)
PLAIN_SIZE, PLAIN_WINDOW = (370, 250), 31


def sample_capture(size: tuple[int, int] = SIZE, *, bayer: bool = True, setup: int = 2) -> Capture:
    """The pair as a mono and a noisy colour camera of this (width, height) would shoot it."""
    return _capture(*_views(size), setup, bayer=bayer)


def plain_sample() -> Capture:
    """The pair with its outlines but no texture, as a room of painted walls has."""
    left, right = (cv2.medianBlur(view, PLAIN_WINDOW) for view in _views(PLAIN_SIZE))
    return _capture(left, right, 2, bayer=True)


def _capture(left: np.ndarray, right: np.ndarray, setup: int, *, bayer: bool) -> Capture:
    mono, color = simulate(left, right, setup)
    rig = Rig(mono.shape[1], len(mono), "SRGGB8" if bayer else "RGB24")
    return Capture("motorcycle", rig, mono, mosaic(color) if bayer else color, left, right)


def raw_sample(size: tuple[int, int] = SIZE, light: str = "night", frame: int = 0) -> Capture:
    """The pair as 12-bit RAW sensors would record it by "day", at "dusk" or at "night". Each `frame` has new noise."""
    return shoot(*_views(size), light, "motorcycle", frame)


def _views(size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    from skimage.data import stereo_motorcycle

    left, right = (_resized(view[: SIZE[1], : SIZE[0]], *size) for view in stereo_motorcycle()[:2])
    return left, right


def _resized(view: np.ndarray, width: int, height: int) -> np.ndarray:
    """A side that shrinks is averaged, as a sensor's larger pixels would, even if the other side grows."""
    shrunk = cv2.resize(view, (min(width, view.shape[1]), min(height, len(view))), interpolation=cv2.INTER_AREA)
    return cv2.resize(shrunk, (width, height))
