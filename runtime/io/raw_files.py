"""Headerless files of one frame or of several, as `v4l2-ctl --stream-to` writes them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.pixels.frames import PAGE_BYTES, holds_one_frame, length_mismatch
from duolens.runtime.rig.rig import Camera

MAX_ROW_PADDING = 512  # no driver aligns rows more coarsely
SAMPLED_ROWS = 64
SKEWED = 0.7  # a stride is wrong if another makes neighbouring rows differ by less than this share as much
SAME_PICTURE = 0.8  # the correlation above which padding is a row of the picture


class RawFile:
    """The frames of `camera` in a headerless file. They are read one by one, so the file may be of any size."""

    def __init__(self, path: str | Path, camera: Camera) -> None:
        self.path, self._camera = Path(path), camera
        size = self._size()
        self._frame_bytes = self._find_frame_bytes(size)
        self.count = size // self._frame_bytes

    def __iter__(self) -> Iterator[bytes]:
        return (self._read(index * self._frame_bytes, self._frame_bytes) for index in range(self.count))

    def _size(self) -> int:
        try:
            size = self.path.stat().st_size
        except OSError as error:
            raise FrameError(f"cannot read {self.path}: {error.strerror}.") from error
        if not self.path.is_file():
            raise FrameError(f"{self.path} is not a file.")
        return size

    def _read(self, start: int, length: int) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                return file.read(length)
        except OSError as error:
            raise FrameError(f"cannot read {self.path}: {error.strerror}.") from error

    def _find_frame_bytes(self, size: int) -> int:
        camera = self._camera
        stride = camera.stride or camera.row_bytes
        exact = stride * camera.rows
        if size > camera.row_bytes * camera.rows:
            self._check_stride(size, stride)
        if holds_one_frame(size, camera):
            return size
        paged = -(-exact // PAGE_BYTES) * PAGE_BYTES
        for frame_bytes in (exact, paged) if camera.stride else (exact,):
            if size and size % frame_bytes == 0:
                return frame_bytes
        raise FrameError(length_mismatch(str(self.path), size, camera))

    def _check_stride(self, size: int, stride: int) -> None:
        """The size alone cannot tell several frames from padded rows, but the picture can."""
        camera, key = self._camera, f"{self._camera.role}_stride"
        rows_per_stride, rest = divmod(stride, camera.row_bytes)
        if rows_per_stride > 1 and not rest and size >= stride * camera.rows and self._padding_is_picture(stride):
            frames = size // (camera.row_bytes * camera.rows)
            raise FrameError(f"{self.path} holds {frames} frames of {camera} whose rows are not padded. Remove {key}.")
        candidates = range(camera.row_bytes, camera.row_bytes + MAX_ROW_PADDING + 1)
        fitting = [other for other in candidates if size % (other * camera.rows) == 0 and other != stride]
        if not fitting or size < stride * camera.rows:
            return
        best = min(fitting, key=self._roughness)
        if self._roughness(best) < SKEWED * self._roughness(stride) and (stride % best or best != camera.row_bytes):
            frames = size // (best * camera.rows)
            raise FrameError(
                f"{self.path} holds {frames} frame{'s' if frames > 1 else ''} of {camera} with {best:,} bytes from "
                f"row to row, not {stride:,}. Set {key} to {best} in the rig file."
            )

    def _sample(self, stride: int) -> np.ndarray:
        """Rows from the middle of the first frame, with their padding."""
        camera = self._camera
        start = (camera.height - SAMPLED_ROWS) // 4 * 2
        rows = np.frombuffer(self._read(start * stride, SAMPLED_ROWS * stride), np.uint8).reshape(-1, stride)
        in_words = camera.format.bits > 8 and not camera.format.packed and stride % 2 == 0
        return (rows.view("<u2") if in_words else rows).astype(np.float32)

    def _roughness(self, stride: int) -> float:
        """How much rows differ from the next but one, which has the same colours in a mosaic."""
        sample = self._sample(stride)
        if sample.shape[1] == stride and self._camera.format.bits > 8 and not self._camera.format.packed:
            return np.inf  # rows of words never start at odd bytes
        picture = sample[:, : sample.shape[1] * self._camera.row_bytes // stride]
        return float(np.abs(picture[2:] - picture[:-2]).mean())

    def _padding_is_picture(self, stride: int) -> bool:
        sample = self._sample(stride)
        width = sample.shape[1] * self._camera.row_bytes // stride
        # Means over runs of samples lose the noise and the mosaic.
        runs = [sample[:, start:][:, : width // 20 * 20].reshape(-1, 20).mean(1) for start in (0, width)]
        return min(run.std() for run in runs) > 0 and np.corrcoef(*runs)[0, 1] > SAME_PICTURE
