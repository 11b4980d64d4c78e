"""A stereo calibration, and how its lenses map rays to pixels."""

from __future__ import annotations

from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from duolens.runtime.errors import RigError
from duolens.runtime.rig.validation import STRICT, Checked, Matrix, Vector

_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3)


@dataclass(frozen=True, config=STRICT)
class Lens(Checked):
    """Intrinsics in OpenCV's conventions, for an image of `size` (width, height)."""

    size: tuple[PositiveInt, PositiveInt]
    focal: tuple[PositiveFloat, PositiveFloat]
    center: tuple[float, float]
    distortion: Annotated[tuple[float, ...], Field(max_length=14)] = ()
    model: Literal["pinhole", "fisheye"] = "pinhole"

    def __post_init__(self) -> None:
        counts = (0, 4) if self.model == "fisheye" else (0, 4, 5, 8, 12, 14)
        if len(self.distortion) not in counts:
            listed = " or ".join(map(str, counts[1:]))
            raise RigError(f"a {self.model} lens has {listed} distortion terms, not {len(self.distortion)}.")

    @classmethod
    def from_matrix(
        cls, size: tuple[int, int], matrix: object, distortion: object, model: Literal["pinhole", "fisheye"] = "pinhole"
    ) -> Lens:
        (fx, _, cx), (_, fy, cy), _ = np.reshape(np.asarray(matrix, float), (3, 3)).tolist()
        return cls(size, (fx, fy), (cx, cy), tuple(np.asarray(distortion, float).ravel().tolist()), model)

    def resized(self, width: int, height: int) -> Lens:
        scale = np.array([width, height]) / self.size
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise RigError(
                f"a lens was calibrated at {self.size[0]}x{self.size[1]}, but its frames are {width}x{height}, "
                "which is another shape. Calibrate in the sensor mode that you capture in."
            )
        focal, center = (scale * self.focal).tolist(), (scale * np.add(self.center, 0.5) - 0.5).tolist()
        return Lens((width, height), focal, center, self.distortion, self.model)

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
