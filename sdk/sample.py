"""A real stereo pair that needs no download."""

from __future__ import annotations

import cv2
import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.simulate import mosaic, simulate
from duolens.runtime.rig.rig import Rig

CREDIT = "Motorcycle, Middlebury 2014 stereo datasets (Scharstein et al.), as shipped with scikit-image"


def sample_capture(size: tuple[int, int] = (740, 500), *, bayer: bool = True, setup: int = 2) -> Capture:
    """The pair as a mono and a noisy colour camera of this (width, height) would shoot it."""
    from skimage.data import stereo_motorcycle

    left, right = (_resized(view[:500, :740], *size) for view in stereo_motorcycle()[:2])
    mono, color = simulate(left, right, setup)
    rig = Rig(*size, "SRGGB8" if bayer else "RGB24")
    return Capture("motorcycle", rig, mono, mosaic(color) if bayer else color, left, right)


def _resized(view: np.ndarray, width: int, height: int) -> np.ndarray:
    """A side that shrinks is averaged, as a sensor's larger pixels would, even if the other side grows."""
    shrunk = cv2.resize(view, (min(width, view.shape[1]), min(height, len(view))), interpolation=cv2.INTER_AREA)
    return cv2.resize(shrunk, (width, height))
