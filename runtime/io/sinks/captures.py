"""Writes a rig's own frames, without loss, as a captures folder."""

from __future__ import annotations

import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from duolens.runtime.errors import DuolensError
from duolens.runtime.files import write_bytes, writing
from duolens.runtime.io.images import encode_image
from duolens.runtime.pixels.frames import byte_rows
from duolens.runtime.rig import rig_file
from duolens.runtime.rig.rig import Camera, Rig

RIG_FILE = "rig.yaml"


class CaptureWriter:
    """Each pair becomes a numbered scene, after any that the folder holds. A scene appears whole or not at all."""

    def __init__(self, folder: Path, rig: Rig, *, knows_side: bool) -> None:
        self.count = 0
        self._folder, self._rig, self._rig_path = folder, rig, folder / RIG_FILE
        # A side that nobody gave is left to be worked out from the frames.
        self._fields = {name: value for name, value in rig.fields().items() if knows_side or name != "mono_side"}
        with writing(folder):
            self._needs_rig_file = not self._rig_path.exists()
            names = [path.name for path in folder.iterdir()] if folder.exists() else []
        if not self._needs_rig_file and Rig.load(self._rig_path) != rig:
            raise DuolensError(
                f"{self._rig_path} describes another rig, and a folder holds one. Choose another output."
            )
        self._first_number = 1 + max((int(name) for name in names if name.isdecimal()), default=-1)

    def write(self, mono: Any, color: Any) -> None:
        """Raises FrameError, and writes nothing, if a frame does not fit the rig."""
        files = [_encode(mono, self._rig.mono), _encode(color, self._rig.color)]
        if self._needs_rig_file:
            rig_file.write(self._rig_path, self._fields)
            self._needs_rig_file = False
        scene = self._folder / f"{self._first_number + self.count:06d}"
        hidden = self._folder / f".{uuid.uuid4().hex}"
        try:
            for name, content in files:
                write_bytes(hidden / name, content)
            with writing(scene):
                hidden.rename(scene)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
        self.count += 1


def _encode(data: Any, camera: Camera) -> tuple[str, bytes]:
    """A file's name and content: PNG where that can hold the camera's very numbers, and otherwise its bytes."""
    layout, rows = camera.format, byte_rows(data, camera)
    if layout.packed or layout.kind == "yuv":
        padding = (camera.stride or camera.row_bytes) - camera.row_bytes
        return f"{camera.role}.raw", np.pad(rows, ((0, 0), (0, padding))).tobytes()
    if getattr(data, "dtype", None) == np.uint16 and data.shape[:2] == (camera.height, camera.width):
        image = data[..., :3] if data.ndim == 3 else data  # it may be deeper than the rig says
    elif layout.kind == "rgb":
        image = rows.reshape(camera.height, camera.width, -1)
    else:
        image = np.ascontiguousarray(rows).view(np.uint8 if layout.bits == 8 else "<u2")
    if layout.kind == "rgb":
        image = image[..., [layout.order.index(color) for color in "RGB"]]
    return f"{camera.role}.png", encode_image(np.ascontiguousarray(image), ".png")
