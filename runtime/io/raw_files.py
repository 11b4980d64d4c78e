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
RUN = 30  # samples; whole groups of both packings
FEW_BYTE_VALUES, MANY_BYTE_VALUES = 16, 128
SKEW_BYTES = 2**20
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
        # The size alone cannot tell several frames from padded rows or deeper samples, but the picture can.
        if size >= exact and size > camera.row_bytes * camera.rows:
            self._check_depth(size)
            self._check_whole_multiples(size, stride)
            self._check_skew(size, stride)
        if holds_one_frame(size, camera):
            return size
        paged = -(-exact // PAGE_BYTES) * PAGE_BYTES
        for frame_bytes in (exact, paged) if camera.stride else (exact,):
            if size and size % frame_bytes == 0:
                return frame_bytes
        raise FrameError(length_mismatch(str(self.path), size, camera))

    def _check_depth(self, size: int) -> None:
        """One byte of every word that holds 12 bits or fewer takes few values."""
        camera = self._camera
        if camera.format.is_raw and camera.format.bits == 8 and size % (2 * camera.row_bytes * camera.rows) == 0:
            sample = np.frombuffer(self._read(0, 2 * camera.row_bytes * SAMPLED_ROWS), np.uint8)
            few, many = sorted(len(np.unique(sample[half::2])) for half in (0, 1))
            if few <= FEW_BYTE_VALUES and many > MANY_BYTE_VALUES:
                raise FrameError(
                    f"{self.path} holds 16-bit words, not {camera}. Set {camera.role}_format to its depth."
                )

    def _check_whole_multiples(self, size: int, stride: int) -> None:
        """A stride of several rows' length fits the same file as several frames do."""
        row_bytes, rows = self._camera.row_bytes, self._camera.rows
        frames, rest = divmod(size, row_bytes * rows)
        if rest:
            return
        if stride > row_bytes and stride % row_bytes == 0:
            runs, period = self._run_means(), stride // row_bytes
            padding, below = runs[1:-2:period], runs[3::period]  # rows two apart have the same colours in a mosaic
            if min(padding.std(), below.std()) > 0 and np.corrcoef(padding.ravel(), below.ravel())[0, 1] > SAME_PICTURE:
                key = f"{self._camera.role}_stride"
                raise FrameError(f"{self.path} holds {frames} frames of {self._camera} with no padding. Remove {key}.")
        elif stride == row_bytes:
            is_blank = np.ptp(self._run_means(), axis=1) == 0
            for period in range(2, min(frames, SAMPLED_ROWS // 4) + 1):
                if frames % period == 0 and np.array_equal(is_blank, np.arange(len(is_blank)) % period > 0):
                    raise self._other_stride(size, period * row_bytes)

    def _check_skew(self, size: int, stride: int) -> None:
        camera = self._camera
        step = 2 if self._holds_words else 1
        candidates = range(camera.row_bytes, camera.row_bytes + MAX_ROW_PADDING + 1, step)
        # A stride that divides the other has no skew against it.
        fitting = [
            other for other in candidates if size % (other * camera.rows) == 0 and stride % other and other % stride
        ]
        if not fitting:
            return
        length = min(size, SKEW_BYTES)
        window = self._samples(self._read((size - length) // 4 * 2, length // 2 * 2))

        def roughness(tried: int) -> float:
            """How much samples differ from those two rows down, which have the same colour in a mosaic."""
            lag = 2 * tried // step
            return float(np.abs(window[lag:] - window[:-lag]).mean())

        best = min(fitting, key=roughness)
        if 2 * stride < length and roughness(best) < SKEWED * roughness(stride):
            raise self._other_stride(size, best)

    def _other_stride(self, size: int, stride: int) -> FrameError:
        camera, frames = self._camera, size // (stride * self._camera.rows)
        return FrameError(
            f"{self.path} holds {frames} frame{'s' if frames > 1 else ''} of {camera} with {stride:,} bytes from one "
            f"row to the next. Set {camera.role}_stride to {stride} in the rig file."
        )

    @property
    def _holds_words(self) -> bool:
        return self._camera.format.bits > 8 and not self._camera.format.packed

    def _samples(self, data: bytes) -> np.ndarray:
        return np.frombuffer(data, "<u2" if self._holds_words else np.uint8).astype(np.float32)

    def _run_means(self) -> np.ndarray:
        """The file's first rows as if none were padded, averaged along each so that noise and packing vanish."""
        rows = self._samples(self._read(0, SAMPLED_ROWS * self._camera.row_bytes)).reshape(SAMPLED_ROWS, -1)
        return rows[:, : rows.shape[1] // RUN * RUN].reshape(SAMPLED_ROWS, -1, RUN).mean(2)
