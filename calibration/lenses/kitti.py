"""KITTI's calib_cam_to_cam.txt, and the calib.txt of its rectified sets, which holds projections alone."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from duolens.calibration.lenses.cameras import CameraSet, Posed, Size, numbers, pose_of, rectified_pose, stated_size
from duolens.calibration.lenses.documents import Document
from duolens.runtime.rig.lenses import Lens


def recognises(documents: list[Document]) -> bool:
    return any("K_00" in content or isinstance(content.get("P0"), str) for _, content in documents)


def read(documents: list[Document]) -> CameraSet:
    lines = {key: value for document in documents for key, value in document.content.items()}
    digits = sorted({key[-1] for key in lines if re.fullmatch(r"K_0\d|P\d", key)})
    aliases = {alias: f"0{digit}" for digit in digits for alias in (digit, f"p{digit}")}
    readers = {f"0{digit}": partial(_camera, lines, f"0{digit}") for digit in digits}
    return CameraSet(dict(readers), aliases, *(("00", "02") if "02" in readers else (None, None)))


def _camera(lines: dict[str, Any], name: str, size: Size | None) -> Posed:
    if f"K_{name}" not in lines:
        return _rectified(lines[f"P{name[-1]}"], size)
    if f"S_rect_{name}" in lines and size == _size(lines[f"S_rect_{name}"]):
        return _rectified(lines[f"P_rect_{name}"], size)
    lens = Lens.from_matrix(_size(lines[f"S_{name}"]), numbers(lines[f"K_{name}"]), numbers(lines[f"D_{name}"]))
    return Posed(lens, pose_of(lines[f"R_{name}"], lines[f"T_{name}"]))


def _rectified(projection: str, size: Size | None) -> Posed:
    matrix = numbers(projection).reshape(3, 4)[:, :3]
    return Posed(Lens.from_matrix(stated_size(size, matrix), matrix, ()), rectified_pose(projection))


def _size(line: str) -> Size:
    width, height = numbers(line).astype(int).tolist()
    return width, height
