"""ROS's stereo calibration: a file for each camera, from `camera_calibration` or a printed CameraInfo."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from duolens.calibration.lenses.cameras import CameraSet, LensModel, Posed, Size, numbers, rectified_pose
from duolens.calibration.lenses.documents import Document
from duolens.runtime.errors import RigError
from duolens.runtime.rig.lenses import Lens

_MESSAGE_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
}
_MODELS: dict[str, LensModel] = {
    "plumb_bob": "pinhole",
    "rational_polynomial": "pinhole",
    "equidistant": "fisheye",
    "fisheye": "fisheye",
}


def recognises(documents: list[Document]) -> bool:
    return all({"projection_matrix", "camera_matrix", "image_width"} <= _info(file).keys() for file in documents)


def read(documents: list[Document]) -> CameraSet:
    # Only the right camera's projection holds a baseline.
    rights = [file for file in documents if _projection(file)[:, 3].any()]
    if len(rights) != 1 or len(documents) < 2:
        raise RigError(
            "a ROS stereo calibration is two files, and the right camera's projection_matrix holds the baseline. "
            f"Of these, {len(rights)} hold one. Cameras that were calibrated one by one have no known pose."
        )
    right, lefts = rights[0], [file for file in documents if file is not rights[0]]
    for left in lefts:
        if not _rectified_together(_projection(left), _projection(right)):
            raise RigError(
                f"{left.path.name} was not calibrated together with {right.path.name}: their projection matrices "
                "differ, so its pose is unknown. Calibrate the mono and the colour camera as one stereo pair."
            )
    if len(lefts) > 1:
        names = " or ".join(left.path.name for left in lefts)
        raise RigError(f"the left camera could be {names}. Give only the two files of the stereo pair.")
    files = {"left": lefts[0], "right": right}
    aliases = {str(file.content.get("camera_name", side)).lower(): side for side, file in files.items()}
    readers = {side: partial(_camera, _info(file)) for side, file in files.items()}
    return CameraSet(dict(readers), aliases if len(aliases) == 2 else {})


def _info(file: Document) -> dict[str, Any]:
    return {_MESSAGE_KEYS.get(key.lower(), key): value for key, value in file.content.items()}


def _projection(file: Document) -> np.ndarray:
    return numbers(_info(file)["projection_matrix"]).reshape(3, 4)


def _rectified_together(left: np.ndarray, right: np.ndarray) -> bool:
    """Such cameras share their focal lengths, and their centre across the baseline."""
    across = 1 if abs(right[0, 3]) >= abs(right[1, 3]) else 0
    shared = ([0, 1, across], [0, 1, 2])
    return np.allclose(left[shared], right[shared], rtol=1e-4)


def _camera(info: dict[str, Any], _stated: Size | None) -> Posed:
    name = info.get("distortion_model") or "plumb_bob"
    if name not in _MODELS:
        raise RigError(f"the distortion model {name!r} is not supported. Use one of {', '.join(_MODELS)}.")
    size = info["image_width"], info["image_height"]
    lens = Lens.from_matrix(
        size, numbers(info["camera_matrix"]), numbers(info["distortion_coefficients"]), _MODELS[name]
    )
    return Posed(lens, rectified_pose(info["projection_matrix"], info["rectification_matrix"]))
