"""What every tool's calibration is read into: named cameras, each with a lens and a pose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from duolens.runtime.errors import RigError
from duolens.runtime.rig.lenses import Lens

Size = tuple[int, int]
LensModel = Literal["pinhole", "fisheye"]
MAX_OFF_CENTER = 0.2  # of a side; an image of twice the size has its centre 0.25 away


class Posed(NamedTuple):
    lens: Lens
    pose: np.ndarray  # 4×4, from the reference's frame into this camera's
    reference: str = ""  # two cameras' poses can be compared only if they have the same


@dataclass(frozen=True)
class Stated:
    """What the user says, for files that do not."""

    size: Size | None = None
    color_size: Size | None = None
    lens: LensModel | None = None


@dataclass(frozen=True)
class CameraSet:
    """A camera is read only when it is chosen, so one that cannot be used does not spoil the others.

    Each reader takes the image size that the user stated for its camera.
    """

    readers: dict[str, Callable[[Size | None], Posed]]
    aliases: dict[str, str] = field(default_factory=dict)  # in lower case
    usual_mono: str | None = None
    usual_color: str | None = None


def numbers(value: Any) -> np.ndarray:
    """A matrix or vector in any tool's notation, flat."""
    value = value["data"] if isinstance(value, dict) else value
    return np.array(value.split() if isinstance(value, str) else value, float).ravel()


def pose_of(rotation: Any, translation: Any) -> np.ndarray:
    """`rotation` is a matrix, or a vector as Rodrigues' formula takes it."""
    turn, pose = numbers(rotation), np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(turn)[0] if turn.size == 3 else turn.reshape(3, 3)
    pose[:3, 3] = numbers(translation)
    return pose


def rectified_pose(projection: Any, rectification: Any = (0, 0, 0)) -> np.ndarray:
    """The pose of a camera that `rectification` turns into a rectified set, whose 3×4 `projection` holds its place."""
    matrix = numbers(projection).reshape(3, 4)
    shift = np.linalg.solve(matrix[:, :3], matrix[:, 3])
    return np.linalg.inv(pose_of(rectification, (0, 0, 0))) @ pose_of(np.eye(3), shift)


def off_center(size: Size, matrix: Any) -> float:
    """How far a camera matrix's centre is from the middle of an image of `size`, as a share of the side."""
    return float(np.abs(numbers(matrix).reshape(3, 3)[:2, 2] / size - 0.5).max())


def stated_size(size: Size | None, matrix: Any) -> Size:
    """The user's `size`, if it can be the one that `matrix` was calibrated at."""
    x, y = numbers(matrix).reshape(3, 3)[:2, 2]
    likely = f"The lens's centre is at ({x:.0f}, {y:.0f}), so it is near {2 * x:.0f}x{2 * y:.0f}."
    if size is None:
        raise RigError(f"the size of the calibrated images is not given. Pass --size WIDTHxHEIGHT. {likely}")
    if min(size) < 1 or off_center(size, matrix) > MAX_OFF_CENTER:
        raise RigError(
            f"{size[0]}x{size[1]} is not the size of the calibrated images. {likely} "
            "Pass it as --size, and as --color-size if the colour camera's differs."
        )
    return size
