"""Fusion needs two views with matching rows and the mono camera on the left. These maps make them, at working size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from duolens.runtime.model.spec import Sizing
from duolens.runtime.rig.lenses import Calibration, Lens
from duolens.runtime.rig.rig import Rig, Side

OPPOSITE: dict[Side, Side] = {"left": "right", "right": "left", "top": "bottom", "bottom": "top"}
WIDE_ANGLE = math.radians(55)
LATTICE = 4  # lens maps are smooth, so they are computed on every fourth pixel
PointMap = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Alignment:
    """Each map is (H, W, 2) and holds the x and y to read, or is None when the planes can be used as they are."""

    mono_ratio: int
    color_ratio: int
    mono: np.ndarray | None  # into the shrunk mono frame
    color: np.ndarray | None  # into the shrunk colour frame
    back: np.ndarray | None  # into the aligned view, for each pixel of the shrunk mono frame
    valid: np.ndarray  # (H, W): where the colour camera sees the aligned view
    reach: int


def align(rig: Rig, sizing: Sizing, side: Side) -> Alignment:
    ratio = sizing.ratio(rig.height, rig.width)
    if rig.calibration:
        return _rectify(rig, rig.calibration, sizing, ratio)
    zoom = np.array([rig.color.width / rig.width, rig.color.height / rig.height])
    color_ratio = _color_ratio(ratio, zoom[0])
    extent = np.array([rig.width, rig.height]) / ratio
    axes = [0, 1] if side in ("left", "right") else [1, 0]
    along, across = extent[axes]
    last = math.ceil(along) - 1

    def flipped(points: np.ndarray) -> np.ndarray:
        return points if side in ("left", "top") else points * (-1, 1) + (last, 0)

    aligned = pixel_grid(sizing.padded(across), sizing.padded(along))
    mono = flipped(aligned)[..., axes]
    color = (mono + 0.5) * zoom * ratio / color_ratio - 0.5
    back = flipped(pixel_grid(sizing.padded(extent[1]), sizing.padded(extent[0]))[..., axes])
    in_place, twins = side == "left", (zoom == 1).all()
    return Alignment(
        ratio,
        color_ratio,
        mono=None if in_place else mono,
        color=None if in_place and twins else color,
        back=None if in_place else back,
        valid=np.ones(aligned.shape[:2]),
        reach=sizing.reach(along, rig.search_range),
    )


def _color_ratio(mono_ratio: int, zoom: float) -> int:
    return max(1, math.floor(mono_ratio * zoom + 0.2))


def pixel_grid(height: int, width: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(width, dtype=float), np.arange(height, dtype=float)), 2)


def sampled(function: PointMap, height: int, width: int) -> np.ndarray:
    """`function` of every pixel, interpolated from a lattice."""
    lattice = (pixel_grid(height // LATTICE + 2, width // LATTICE + 2) - 0.5) * LATTICE - 0.5
    values = cv2.resize(function(lattice).astype(np.float32), None, fx=LATTICE, fy=LATTICE)
    return values[LATTICE:-LATTICE, LATTICE:-LATTICE]


class RectifiedView:
    """The box around all that one camera sees, in which rows match. It has about that camera's pixels over `ratio`."""

    def __init__(self, calibration: Calibration, lens: Lens, rotation: np.ndarray, ratio: int) -> None:
        """`rotation` turns the mono camera's rays into those of the camera with this `lens`."""
        self._lens, self._ratio, self._axes = lens, ratio, _rectified_axes(calibration)
        self._to_view = rotation @ self._axes.T
        pixels = pixel_grid(33, 33) / 32 * np.subtract(lens.size, 1)
        rays = lens.unproject(pixels)
        rays = rays[np.linalg.norm(lens.project(rays) - pixels, axis=-1) < 1] @ self._to_view
        is_wide = rays[:, 2].min() < math.cos(WIDE_ANGLE)
        self._flatten, self._raise = (_to_angles, _from_angles) if is_wide else (_to_plane, _from_plane)
        self._low, high = self._flatten(rays).min(0), self._flatten(rays).max(0)
        self._scale = math.sqrt(math.prod(lens.size) / np.prod(high - self._low)) / ratio
        self.along, self.across = (high - self._low) * self._scale

    def from_own(self, points: np.ndarray) -> np.ndarray:
        """Where the points of its own camera's shrunk frame are in this view."""
        margin = LATTICE * self._ratio
        pixels = ((points + 0.5) * self._ratio - 0.5).clip(-margin, np.add(self._lens.size, margin))
        return (self._flatten(self._lens.unproject(pixels) @ self._to_view) - self._low) * self._scale - 0.5

    def into(self, lens: Lens, rotation: np.ndarray, ratio: float | np.ndarray) -> PointMap:
        """From this view into a camera's frame shrunk by `ratio`. A third value is 1 where the lens's model holds."""

        def locate(points: np.ndarray) -> np.ndarray:
            rays = self._raise((points + 0.5) / self._scale + self._low) @ self._axes @ rotation.T
            pixels = lens.project(rays).clip(-1e4, 2e4)
            # A distortion polynomial folds back beyond the field that it was fitted on.
            true = (lens.unproject(pixels) * rays).sum(-1) > math.cos(0.01) * np.linalg.norm(rays, axis=-1)
            return np.dstack([(pixels + 0.5) / ratio - 0.5, true])

        return locate


def _rectify(rig: Rig, calibration: Calibration, sizing: Sizing, ratio: int) -> Alignment:
    mono_lens = calibration.mono.resized(rig.width, rig.height)
    color_lens = calibration.color.resized(rig.color.width, rig.color.height)
    color_ratio = _color_ratio(ratio, color_lens.focal[0] / mono_lens.focal[0])
    view = RectifiedView(calibration, mono_lens, np.eye(3), ratio)
    shape = sizing.padded(view.across), sizing.padded(view.along)
    mono = sampled(view.into(mono_lens, np.eye(3), ratio), *shape)
    color = sampled(view.into(color_lens, np.array(calibration.rotation), color_ratio), *shape)
    inside = (color[..., :2] > -1) & (color[..., :2] < np.divide(color_lens.size, color_ratio))
    back = sampled(view.from_own, sizing.padded(rig.height / ratio), sizing.padded(rig.width / ratio))
    valid = inside.all(2) & (color[..., 2] > 0.5)
    reach = sizing.reach(view.along, rig.search_range)
    return Alignment(ratio, color_ratio, mono[..., :2], color[..., :2], back, valid, reach)


def _rectified_axes(calibration: Calibration) -> np.ndarray:
    """Rows x, y and z in the mono camera's frame, with x towards the colour camera. It mirrors rather than inverts."""
    x = calibration.baseline / np.linalg.norm(calibration.baseline)
    y = np.cross([0, 0, 1], x)
    y /= np.linalg.norm(y)
    return np.stack([x, y if y[1] >= 0 else -y, np.cross(x, y)])


def _to_plane(rays: np.ndarray) -> np.ndarray:
    return rays[..., :2] / rays[..., 2:].clip(0.05)


def _from_plane(points: np.ndarray) -> np.ndarray:
    return np.dstack([points, np.ones(points.shape[:2])])


def _to_angles(rays: np.ndarray) -> np.ndarray:
    """For wide lenses, which no plane can hold: the angle along the baseline, and the angle around it."""
    return np.stack([np.arcsin(rays[..., 0].clip(-1, 1)), np.arctan2(rays[..., 1], rays[..., 2])], -1)


def _from_angles(points: np.ndarray) -> np.ndarray:
    along, around = points[..., 0], points[..., 1]
    return np.dstack([np.sin(along), np.cos(along) * np.sin(around), np.cos(along) * np.cos(around)])
