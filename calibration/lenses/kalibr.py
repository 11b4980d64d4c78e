"""Kalibr's camera chains, also as OpenVINS edits them, and the sensor.yaml files of EuRoC's layout."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np

from duolens.calibration.lenses.cameras import CameraSet, LensModel, Posed, Size, numbers
from duolens.calibration.lenses.documents import Document
from duolens.runtime.errors import RigError
from duolens.runtime.rig.lenses import Lens

_NAME = re.compile(r"cam\d+")
_MODELS: dict[str, LensModel] = {
    "none": "pinhole",
    "radtan": "pinhole",
    "radial-tangential": "pinhole",
    "plumb_bob": "pinhole",
    "equi": "fisheye",
    "equidistant": "fisheye",
}
Chain = dict[str, dict[str, Any]]


def recognises(documents: list[Document]) -> bool:
    return bool(_chain(documents))


def read(documents: list[Document]) -> CameraSet:
    chain = _chain(documents)
    return CameraSet({name: partial(_camera, chain, name) for name in chain})


def _chain(documents: list[Document]) -> Chain:
    chain: Chain = {}
    for index, (path, content) in enumerate(documents):
        if "T_BS" in content:  # one camera, named by its folder
            content = {path.parent.name if _NAME.fullmatch(path.parent.name) else f"cam{index}": content}
        for name, camera in content.items():
            is_camera = (
                _NAME.fullmatch(name)
                and isinstance(camera, dict)
                and bool(camera.keys() & {"camera_model", "rostopic", "T_cn_cnm1"})
            )
            if is_camera and chain.setdefault(name, camera) != camera:
                raise RigError(f"two files describe {name}, and they differ. Give one.")
    return chain


def _camera(chain: Chain, name: str, _stated: Size | None) -> Posed:
    camera = chain[name]
    projection, distortion = (str(camera[key]).lower() for key in ("camera_model", "distortion_model"))
    if projection != "pinhole" or distortion not in _MODELS:
        raise RigError(
            f"{name} is {projection}-{distortion}, which is not supported. Use pinhole-radtan or pinhole-equi."
        )
    fx, fy, cx, cy = numbers(camera["intrinsics"]).tolist()
    terms = numbers(camera.get("distortion_coeffs", camera.get("distortion_coefficients", ()))).tolist()
    width, height = numbers(camera["resolution"]).astype(int).tolist()
    return Posed(Lens((width, height), (fx, fy), (cx, cy), terms, _MODELS[distortion]), *_pose(chain, name))


def _pose(chain: Chain, name: str) -> tuple[np.ndarray, str]:
    """T_a_b takes points from b's frame into a's. A camera is tied to the one before it, or to the IMU."""
    camera, previous = chain[name], f"cam{int(name.removeprefix('cam')) - 1}"
    if "T_cn_cnm1" in camera and previous in chain:
        pose, reference = _pose(chain, previous)
        return numbers(camera["T_cn_cnm1"]).reshape(4, 4) @ pose, reference
    if "T_cam_imu" in camera:
        return numbers(camera["T_cam_imu"]).reshape(4, 4), "imu"
    for key in ("T_imu_cam", "T_BS"):
        if key in camera:
            return np.linalg.inv(numbers(camera[key]).reshape(4, 4)), "imu"
    return np.eye(4), name
