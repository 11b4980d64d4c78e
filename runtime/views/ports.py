"""Frames as the colour view's plan takes them: their bytes, as they are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.pixels.frames import byte_rows, gray_channel, on_gpu
from duolens.runtime.plan.plan import Shape
from duolens.runtime.rig.rig import Camera

CHECKED_EVERY = 16  # rows of a mono frame that is saved as RGB


class _GpuBytes:
    """A GPU array's memory, seen as bytes of another shape."""

    def __init__(self, array: Any, shape: Shape) -> None:
        self._owner = array
        changed = {"shape": shape, "typestr": "|u1", "descr": [("", "|u1")], "strides": None}
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changed


def as_port(data: Any, camera: Camera, shape: Shape) -> Any:
    if on_gpu(data):
        return _gpu_bytes(data, camera, shape)
    rows = byte_rows(data, camera)
    if camera.role == "mono" and camera.format.kind == "rgb":
        gray_channel(rows[::CHECKED_EVERY].reshape(-1, camera.width, 3), camera)
    if rows.size == math.prod(shape):
        return np.ascontiguousarray(rows).reshape(shape)
    padded = np.empty(shape, np.uint8)  # a buffer may end without its last row's padding
    padded[:, : camera.row_bytes] = rows
    return padded


def _gpu_bytes(array: Any, camera: Camera, shape: Shape) -> _GpuBytes:
    interface, name = array.__cuda_array_interface__, f"the {camera.role} frame"
    found, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    holds_words = dtype == np.uint16 and camera.format.bits > 8 and not camera.format.packed
    has_its_rows = len(found) == 1 or found[0] == shape[0]
    if (
        not (dtype == np.uint8 or holds_words)
        or not has_its_rows
        or math.prod(found) * dtype.itemsize != math.prod(shape)
    ):
        raise FrameError(f"{name} is {dtype} of shape {found}, but {camera} is uint8 of shape {shape}.")
    dense = tuple(math.prod(found[axis + 1 :]) * dtype.itemsize for axis in range(len(found)))
    if tuple(interface.get("strides") or dense) != dense:
        raise FrameError(f"{name} is not contiguous in GPU memory. If its rows are padded, set {camera.role}_stride.")
    return _GpuBytes(array, shape)
