"""Reads the stereo calibrations that other tools write."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from duolens.runtime.errors import RigError, unknown
from duolens.runtime.rig.lenses import Calibration, Lens
from duolens.runtime.rig.rig_file import parse_yaml

Size = tuple[int, int]


class Posed(NamedTuple):
    lens: Lens
    pose: np.ndarray  # 4×4, from a frame that all cameras share into this camera's


def import_calibration(
    paths: Sequence[Path], mono: str | None = None, color: str | None = None, size: Size | None = None
) -> tuple[Calibration, str, str]:
    """The calibration between the cameras named `mono` and `color`, and the names that were used."""
    documents = [parse_yaml(path) for path in paths]
    merged = {key: value for document in documents for key, value in document.items()}
    files = " and ".join(map(str, paths))
    defaults = None
    try:
        if "cameraData" in merged:
            cameras, defaults = _depthai(merged), ("right", "rgb")
        elif "K_00" in merged:
            cameras, defaults = _kitti(merged), ("00", "02")
        elif "cam0" in merged:
            cameras = _kalibr(merged)
        elif "projection_matrix" in merged:
            cameras = _ros(documents)
        elif merged.keys() & {"M1", "K1", "cameraMatrix1", "R", "T"}:
            cameras = _opencv(merged, size)
        else:
            raise RigError("it is not a stereo calibration of OpenCV, ROS, Kalibr, DepthAI or KITTI.")
    except KeyError as error:
        raise RigError(f"{files}: {error} is missing. Give every file of the calibration.") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise RigError(f"{files} holds a value that cannot be used: {error}.") from None
    except RigError as error:
        raise RigError(f"{files}: {error}") from None
    mono, color = _choose(list(cameras), mono, color, defaults)
    relative = cameras[color].pose @ np.linalg.inv(cameras[mono].pose)
    lenses = cameras[mono].lens, cameras[color].lens
    return Calibration(*lenses, relative[:3, :3].tolist(), relative[:3, 3].tolist()), mono, color


def _choose(names: list[str], mono: str | None, color: str | None, defaults: tuple[str, str] | None) -> tuple[str, str]:
    if defaults:
        mono, color = mono or defaults[0], color or defaults[1]
    if len(names) == 2 and (mono is None) != (color is None):
        other = names[names[0] == (mono or color)]
        mono, color = mono or other, color or other
    if mono is None or color is None:
        raise RigError(f"the files do not say which camera is mono. Pass --mono with one of: {', '.join(names)}.")
    for name in (mono, color):
        if name not in names:
            raise RigError(unknown("camera", name, names))
    if mono == color:
        raise RigError(f"the mono and the colour camera are both {mono!r}.")
    return mono, color


def _numbers(value: Any) -> np.ndarray:
    value = value["data"] if isinstance(value, dict) else value
    return np.array(value.split() if isinstance(value, str) else value, float).ravel()


def _pose(rotation: Any, translation: Any) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = _numbers(rotation).reshape(3, 3), _numbers(translation)
    return pose


def _opencv(file: dict[str, Any], size: Size | None) -> dict[str, Posed]:
    size = size or (file.get("image_width"), file.get("image_height"))  # type: ignore[assignment]
    named = {re.sub(r"^(K|cameraMatrix)", "M", re.sub(r"^distCoeffs", "D", key)): value for key, value in file.items()}
    poses = {"1": np.eye(4), "2": _pose(file["R"], file["T"])}
    intrinsics = {name: (_numbers(named[f"M{name}"]), _numbers(named[f"D{name}"])) for name in poses}
    if size is None or None in size:
        raise RigError("OpenCV's files do not hold the image size. Pass --size, such as 1280x800.")
    return {name: Posed(Lens.from_matrix(size, *intrinsics[name]), pose) for name, pose in poses.items()}


def _ros(files: list[dict[str, Any]]) -> dict[str, Posed]:
    cameras = {}
    for file in files:
        projection, rectification = _numbers(file["projection_matrix"]).reshape(3, 4), file["rectification_matrix"]
        shift = np.linalg.solve(projection[:, :3], projection[:, 3])
        is_fisheye = file.get("distortion_model") in ("equidistant", "fisheye")
        lens = Lens.from_matrix(
            (file["image_width"], file["image_height"]),
            _numbers(file["camera_matrix"]),
            _numbers(file["distortion_coefficients"]),
            "fisheye" if is_fisheye else "pinhole",
        )
        pose = np.linalg.inv(_pose(rectification, [0, 0, 0])) @ _pose(np.eye(3), shift)
        cameras["right" if shift.any() else "left"] = Posed(lens, pose)
    if len(cameras) != 2:
        raise RigError("a ROS stereo calibration is two files, the left camera's and the right one's.")
    return dict(sorted(cameras.items()))


def _kalibr(file: dict[str, Any]) -> dict[str, Posed]:
    cameras: dict[str, Posed] = {}
    pose = np.eye(4)
    while camera := file.get(f"cam{len(cameras)}"):
        models = camera["camera_model"], camera["distortion_model"]
        if models[0] != "pinhole" or models[1] not in ("radtan", "equidistant", "none"):
            raise RigError(f"Kalibr's {'-'.join(models)} is not supported. Use pinhole-radtan or pinhole-equi.")
        if cameras:
            pose = _numbers(camera["T_cn_cnm1"]).reshape(4, 4) @ pose
        fx, fy, cx, cy = camera["intrinsics"]
        terms = camera.get("distortion_coeffs") or ()
        lens = Lens(camera["resolution"], (fx, fy), (cx, cy), terms, "fisheye" if "equi" in models[1] else "pinhole")
        cameras[f"cam{len(cameras)}"] = Posed(lens, pose)
    return cameras


def _depthai(file: dict[str, Any]) -> dict[str, Posed]:
    sockets = dict(file["cameraData"])

    def into_last(socket: int, hops: int = 0) -> np.ndarray:
        """Each camera's extrinsics lead to the next, until one leads nowhere."""
        link = sockets[socket]["extrinsics"]
        if link["toCameraSocket"] < 0 or hops > len(sockets):
            return np.eye(4)
        step = _pose(link["rotationMatrix"], [link["translation"][axis] for axis in "xyz"])
        return into_last(link["toCameraSocket"], hops + 1) @ step

    cameras = {}
    for socket, camera in sorted(sockets.items()):
        is_fisheye = camera["cameraType"] == 1
        terms = camera["distortionCoeff"][: 4 if is_fisheye else None]
        size = camera["width"], camera["height"]
        lens = Lens.from_matrix(size, camera["intrinsicMatrix"], terms, "fisheye" if is_fisheye else "pinhole")
        name = {0: "rgb", 1: "left", 2: "right"}.get(socket, str(socket))
        cameras[name] = Posed(lens, np.linalg.inv(into_last(socket)))
    return cameras


def _kitti(file: dict[str, Any]) -> dict[str, Posed]:
    cameras = {}
    for name in (key[2:] for key in file if re.fullmatch(r"K_\d\d", key)):
        width, height = _numbers(file[f"S_{name}"]).astype(int).tolist()
        lens = Lens.from_matrix((width, height), _numbers(file[f"K_{name}"]), _numbers(file[f"D_{name}"]))
        cameras[name] = Posed(lens, _pose(file[f"R_{name}"], file[f"T_{name}"]))
    return cameras
