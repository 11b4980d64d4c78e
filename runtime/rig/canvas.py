"""The colour view's geometry: where each frame lies on its padded plane, and the maps to and from the aligned view."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from duolens.runtime.model.color_view import CANVAS_MULTIPLE, working_length
from duolens.runtime.model.spec import Sizing
from duolens.runtime.rig.geometry import RectifiedView, pixel_grid, sampled
from duolens.runtime.rig.rig import Camera, Rig, Side

SAME_SCALE = 0.06  # 2×2 pixels are warped as one, so a mono camera that differs by more is first resized
FINEST_HALVED = 0.6  # a mono plane that must shrink further than this is halved, which also averages its noise
Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Canvas:
    """A frame on a padded plane. Its corner makes any mosaic start on red."""

    frame: Size
    corner: tuple[int, int]

    @classmethod
    def of(cls, camera: Camera, rig: Rig) -> Canvas:
        layout = rig.color.format
        top, left = divmod(layout.order.index("R"), 2) if layout.kind == "bayer" else (0, 0)
        return cls((camera.height, camera.width), (top, left))

    @property
    def size(self) -> Size:
        return _padded(self.corner[0] + self.frame[0]), _padded(self.corner[1] + self.frame[1])

    def sources(self, axis: int, border: int = 0) -> np.ndarray:
        """The frame's row or column for each of the plane's, and of a `border`. Mirroring keeps a mosaic's pattern."""
        before, length = self.corner[axis] + border, self.frame[axis]
        return np.pad(np.arange(length), (before, self.size[axis] + 2 * border - before - length), "reflect")

    def places(self, axis: int) -> np.ndarray:
        """The plane's row or column for each of the frame's."""
        return self.corner[axis] + np.arange(self.frame[axis])


def _padded(length: float) -> int:
    return math.ceil(length / CANVAS_MULTIPLE) * CANVAS_MULTIPLE


def mono_scaling(rig: Rig) -> tuple[int, Size | None]:
    """How often to halve the mono plane, and the size to then give it, so that things are as large as in colour."""
    zoom = rig.color.width / rig.width
    if rig.calibration:
        color, mono = rig.calibration.color, rig.calibration.mono
        zoom = color.resized(rig.color.width, rig.color.height).focal[0] / mono.resized(rig.width, rig.height).focal[0]
    if abs(zoom - 1) <= SAME_SCALE:
        return 0, None
    halvings = min(max(0, math.ceil(math.log2(FINEST_HALVED / zoom))), 4)
    height, width = (
        max(2, round(side * zoom / CANVAS_MULTIPLE)) * CANVAS_MULTIPLE for side in Canvas.of(rig.mono, rig).size
    )
    return halvings, (height, width)


@dataclass(frozen=True)
class Maps:
    """Each is (H, W, 2), and holds the x and y to read. All places are in working pixels."""

    color: np.ndarray  # for each pixel of the aligned view
    mono: np.ndarray  # the same, at zero disparity
    back: np.ndarray  # into the aligned view, for each of the colour plane's pixels
    is_plain: bool  # whether all three leave every pixel in its place
    axes: np.ndarray  # (2, 2): its columns are the aligned view's x and y, as seen on the colour plane
    reach: int


def color_maps(rig: Rig, sizing: Sizing, pitch: int, side: Side) -> Maps:
    ratio, canvas, mono_canvas = 2 * pitch, Canvas.of(rig.color, rig), Canvas.of(rig.mono, rig)
    size = [working_length(length, pitch) for length in canvas.size]
    mono_size = mono_scaling(rig)[1] or mono_canvas.size
    mono_ratio = ratio * np.divide(mono_canvas.size, mono_size)[::-1]  # in the mono frame's own pixels, along x and y
    corner = np.array(canvas.corner[::-1])
    if calibration := rig.calibration:
        lens, rotation = calibration.color.resized(rig.color.width, rig.color.height), np.array(calibration.rotation)
        view = RectifiedView(calibration, lens, rotation, ratio)
        along, shape = view.along, (sizing.padded(view.across), sizing.padded(view.along))
        color = sampled(view.into(lens, rotation, ratio), *shape)[..., :2] + corner / ratio
        mono_lens = calibration.mono.resized(rig.width, rig.height)
        mono = sampled(view.into(mono_lens, np.eye(3), mono_ratio), *shape)[..., :2] + corner / mono_ratio
        back = sampled(lambda points: view.from_own(points - corner / ratio), *size)
    else:
        order = [0, 1] if side in ("left", "right") else [1, 0]
        along, shape = canvas.frame[1 - order[0]] / ratio, (size[order[0]], size[order[1]])
        last = math.ceil(canvas.size[1 - order[0]] / ratio) - 1

        def mirrored(points: np.ndarray) -> np.ndarray:
            return points if side in ("left", "top") else points * (-1, 1) + (last, 0)

        color, back = mirrored(pixel_grid(*shape))[..., order], mirrored(pixel_grid(*size)[..., order])
        in_mono_frame = ((color + 0.5) * ratio - corner) * np.divide(mono_canvas.frame, canvas.frame)[::-1]
        mono = (in_mono_frame + corner) / mono_ratio - 0.5
    y, x = shape[0] // 2, shape[1] // 2
    axes = np.stack([color[y, x] - color[y, x - 1], color[y, x] - color[y - 1, x]], 1)
    is_plain = side == "left" and not calibration and mono_canvas == canvas
    return Maps(color, mono, back, is_plain, axes, sizing.reach(along, rig.search_range))
