"""DepthAI's dump of an OAK's EEPROM."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from duolens.calibration.lenses.cameras import CameraSet, LensModel, Posed, Size, numbers, pose_of
from duolens.calibration.lenses.documents import Document
from duolens.runtime.errors import RigError
from duolens.runtime.rig.lenses import Lens

_SOCKET_NAMES = {0: "rgb", 1: "left", 2: "right"}
_MODELS: dict[int, LensModel] = {0: "pinhole", 1: "fisheye"}  # by cameraType, which version 5 lacks
Sockets = dict[int, dict[str, Any]]


def recognises(documents: list[Document]) -> bool:
    return any("cameraData" in document.content for document in documents)


def read(documents: list[Document]) -> CameraSet:
    if len(documents) > 1:
        raise RigError("a DepthAI calibration is one file. Give only that.")
    sockets = {int(socket): camera for socket, camera in dict(documents[0].content["cameraData"]).items()}
    names = {socket: _SOCKET_NAMES.get(socket, str(socket)) for socket in sorted(sockets)}
    aliases = {
        alias: name for socket, name in names.items() for alias in (str(socket), f"cam_{chr(ord('a') + socket)}")
    }
    readers = {name: partial(_camera, sockets, socket) for socket, name in names.items()}
    # On a board with no middle camera, either of the pair may be the mono one.
    usual = ("right", "rgb") if "rgb" in readers else (None, None)
    return CameraSet(dict(readers), aliases, *usual)


def _camera(sockets: Sockets, socket: int, _stated: Size | None) -> Posed:
    camera, name = sockets[socket], _SOCKET_NAMES.get(socket, socket)
    matrix, kind = numbers(camera.get("intrinsicMatrix", ())), camera.get("cameraType", 0)
    if not matrix.any():
        raise RigError(f"the camera {name!r} was never calibrated. Calibrate the board, or use chessboard shots.")
    if kind not in _MODELS:
        raise RigError(f"the camera {name!r} has cameraType {kind}; only perspective and fisheye lenses are supported.")
    terms = numbers(camera.get("distortionCoeff", ()))
    lens = Lens.from_matrix((camera["width"], camera["height"]), matrix, terms, _MODELS[kind])
    into_last, last = _follow_links(sockets, socket)
    return Posed(lens, np.linalg.inv(into_last), str(last))


def _follow_links(sockets: Sockets, socket: int) -> tuple[np.ndarray, int]:
    """Each camera's extrinsics lead to another. Gives the way into the last one's frame, and its socket."""
    pose, visited = np.eye(4), {socket}
    while True:
        link = sockets[socket].get("extrinsics", {})
        target = link.get("toCameraSocket")
        if target not in sockets or not numbers(link["rotationMatrix"]).any():
            return pose, socket
        if target in visited:
            raise RigError("the cameras' extrinsics lead in a circle.")
        pose = pose_of(link["rotationMatrix"], [link["translation"][axis] for axis in "xyz"]) @ pose
        visited.add(socket := target)
