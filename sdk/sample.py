"""A real stereo pair that needs no download."""

from __future__ import annotations

import cv2

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.simulate import mosaic, simulate
from duolens.runtime.rig.rig import Rig

CREDIT = "Motorcycle, Middlebury 2014 stereo datasets (Scharstein et al.), as shipped with scikit-image"


def sample_capture(size: tuple[int, int] = (740, 500), *, bayer: bool = True, setup: int = 2) -> Capture:
    """The pair as a mono and a noisy colour camera of this (width, height) would shoot it."""
    from skimage.data import stereo_motorcycle

    method = cv2.INTER_AREA if size[0] < 740 and size[1] < 500 else cv2.INTER_LINEAR
    left, right = (cv2.resize(view[:500, :740], size, interpolation=method) for view in stereo_motorcycle()[:2])
    mono, color = simulate(left, right, setup)
    rig = Rig(*size, "SRGGB8" if bayer else "RGB24")
    return Capture("motorcycle", rig, mono, mosaic(color) if bayer else color, left, right)
