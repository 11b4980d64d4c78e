"""A stereo calibration, and how its lenses map rays to pixels."""

from __future__ import annotations

from fractions import Fraction
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from duolens.runtime.errors import RigError
from duolens.runtime.rig.validation import STRICT, Checked, Matrix, Vector

_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3)
MAX_STRETCH = 0.01  # rounding a scaled size changes its shape by this much
MODE_DENOMINATOR = 4  # sensor modes are scaled by simple fractions, such as 1/2 or 2/3
MAX_UNCROPPED = 1.125  # a mode may also show a little more than was calibrated, as 800p does against 720p
Window = tuple[float, float, PositiveFloat, PositiveFloat]


def same_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) <= MAX_STRETCH


@dataclass(frozen=True, config=STRICT)
class Lens(Checked):
    """Intrinsics in OpenCV's conventions, for an image of `size` (width, height).

    `crop` is the part of that image that frames show, as x, y, width and height, where their size does not tell.
    """

    size: tuple[PositiveInt, PositiveInt]
    focal: tuple[PositiveFloat, PositiveFloat]
    center: tuple[float, float]
    distortion: Annotated[tuple[float, ...], Field(max_length=14)] = ()
    model: Literal["pinhole", "fisheye"] = "pinhole"
    crop: Window | None = None

    def __post_init__(self) -> None:
        counts = (0, 4) if self.model == "fisheye" else (0, 4, 5, 8, 12, 14)
        if len(self.distortion) not in counts:
            listed = " or ".join(map(str, counts[1:]))
            raise RigError(f"a {self.model} lens has {listed} distortion terms, not {len(self.distortion)}.")

    @classmethod
    def from_matrix(
        cls, size: tuple[int, int], matrix: object, distortion: object, model: Literal["pinhole", "fisheye"] = "pinhole"
    ) -> Lens:
        (fx, _, cx), (_, fy, cy), last_row = np.reshape(np.asarray(matrix, float), (3, 3)).tolist()
        if any(last_row[:2]):
            raise RigError("a camera matrix must end in the row 0 0 1. Is it transposed, as MATLAB's are?")
        terms = np.asarray(distortion, float).ravel().tolist()
        if model == "fisheye" and not any(terms[4:]):  # some tools pad every model to one length
            terms = terms[:4]
        return cls(size, (fx, fy), (cx, cy), tuple(terms), model)

    def resized(self, width: int, height: int) -> Lens:
        """This lens in frames of another size, which may be a scaled or cropped mode of the sensor."""
        window = self.crop or self._window_of_mode(width, height)
        corner, extent = window[:2], window[2:]
        if not same_shape(extent, (width, height)):
            raise RigError(
                f"a lens's crop is {extent[0]:g}x{extent[1]:g}, another shape than its {width}x{height} frames."
            )
        scale = np.divide((width, height), extent)
        center = scale * (np.subtract(self.center, corner) + 0.5) - 0.5
        return Lens((width, height), (scale * self.focal).tolist(), center.tolist(), self.distortion, self.model)

    def _window_of_mode(self, width: int, height: int) -> Window:
        """A mode of another shape keeps one side whole, at a simple scale, and cuts the other equally at both ends."""
        if same_shape(self.size, (width, height)):
            return 0, 0, *self.size
        uncropping, cropping = sorted([Fraction(width, self.size[0]), Fraction(height, self.size[1])])

        def centered(scale: Fraction) -> Window:
            across, down = float(width / scale), float(height / scale)
            return (self.size[0] - across) / 2, (self.size[1] - down) / 2, across, down

        if uncropping in (0.5, 1, 2) and cropping / uncropping <= MAX_UNCROPPED:
            return centered(uncropping)
        if cropping.denominator <= MODE_DENOMINATOR:
            return centered(cropping)
        raise RigError(
            f"a lens was calibrated at {self.size[0]}x{self.size[1]}, but its frames are {width}x{height}, which is "
            "another shape. Say which part of the calibrated image they show, with `crop: [x, y, width, height]` "
            f"under that lens in the rig file; the largest centred part is {[round(x, 1) for x in centered(cropping)]}."
        )

    def project(self, rays: np.ndarray) -> np.ndarray:
        """The pixels (..., 2) that see `rays` (..., 3)."""
        points = np.concatenate([rays[..., :2], rays[..., 2:].clip(1e-3)], -1).reshape(-1, 1, 3)
        project = cv2.fisheye.projectPoints if self.model == "fisheye" else cv2.projectPoints
        return project(points, np.zeros(3), np.zeros(3), *self._opencv)[0].reshape(*rays.shape[:-1], 2)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """The unit rays (..., 3) that `pixels` (..., 2) see."""
        points = pixels.reshape(-1, 1, 2).astype(float)
        if self.model == "fisheye":
            plane = cv2.fisheye.undistortPoints(points, *self._opencv)
        else:  # OpenCV 5 folded the iterating variant into the plain one
            undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
            plane = undistort(points, *self._opencv, R=None, P=None, criteria=_CONVERGED)
        rays = np.concatenate([plane.reshape(pixels.shape), np.ones_like(pixels[..., :1])], -1)
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    @property
    def _opencv(self) -> tuple[np.ndarray, np.ndarray]:
        matrix = [[self.focal[0], 0, self.center[0]], [0, self.focal[1], self.center[1]], [0, 0, 1]]
        return np.array(matrix, float), np.array(self.distortion or (0.0,) * 4)


@dataclass(frozen=True, config=STRICT)
class Calibration(Checked):
    """A point at X in the mono camera's frame is at rotation · X + translation in the colour camera's."""

    mono: Lens
    color: Lens
    rotation: Matrix
    translation: Vector

    def __post_init__(self) -> None:
        rotation = np.array(self.rotation)
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
            raise RigError("calibration.rotation is not a rotation matrix.")
        if rotation[2, 2] < 0.7:
            raise RigError("calibration.rotation turns the cameras more than 45° apart.")
        if np.hypot(*self.baseline[:2]) <= abs(self.baseline[2]):
            raise RigError("calibration.translation must put the cameras side by side or one above the other.")

    @property
    def baseline(self) -> np.ndarray:
        """Where the colour camera is, in the mono camera's frame."""
        return -np.array(self.rotation).T @ self.translation

    @property
    def mono_side(self) -> Literal["left", "right", "top", "bottom"]:
        x, y, _ = self.baseline
        if abs(x) >= abs(y):
            return "left" if x > 0 else "right"
        return "top" if y > 0 else "bottom"
