"""The one place where every sensor format becomes what the graphs read: 8-bit gray, mosaic or RGB."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, Literal

import cv2
import numpy as np

from duolens.runtime.errors import DuolensError, FrameError
from duolens.runtime.pixels.balance import Balance, BalanceFollower
from duolens.runtime.pixels.exposure import GainFollower, as_light, exposed
from duolens.runtime.pixels.formats import Format, yuv_matrix
from duolens.runtime.pixels.frames import byte_rows, check_gpu_array, gray_channel, on_gpu
from duolens.runtime.rig.rig import Camera, Rig
from duolens.runtime.workers import Workers, kernel, to_byte

TABLE_BITS = 14  # finer than an 8-bit step even in the toe of the sRGB curve
SAMPLED_QUAD_ROWS = 16
METERED_RUN = 16  # neighbours that are averaged for the exposure, so that noise does not count as light
THREADED_PIXELS = 2**18  # a smaller frame is done sooner than threads wake


def unpacked_shape(camera: Camera) -> tuple[int, ...]:
    has_channels = camera.role == "color" and camera.format.kind != "bayer"
    return (camera.height, camera.width, 3) if has_channels else (camera.height, camera.width)


class Unpacker:
    """Unpacks one camera's frames. `exposure` and `white_balance` may be set between them.

    With `steady`, a gain or a balance that is found changes slowly.
    """

    def __init__(self, rig: Rig, camera: Camera, workers: Workers, *, steady: bool = False) -> None:
        self.exposure: float | Literal["auto"] = 0
        self.white_balance: Balance = rig.white_balance
        self.gain = 1.0  # that the last frame got
        self._camera, self._workers = camera, workers
        layout = camera.format
        self._shape = unpacked_shape(camera)
        self._buffers: dict[int, np.ndarray] = {}
        self._site_colors = ["RGB".index(color) for color in layout.order] if layout.kind == "bayer" else [1] * 4
        self._balance = BalanceFollower(rig, self._site_colors, steady=steady)
        self._meter = GainFollower(steady=steady)
        self._is_developed = (layout.bits, camera.black, camera.white, camera.transfer) == (8, 0, 255, "none")
        self._yuv = _yuv_terms(rig)
        # A 16-bit word may hold a sensor of fewer bits, as in a DNG; then the white level tells how many.
        bits = layout.bits if layout.bits < 16 else math.ceil(camera.white).bit_length()
        dropped_bits = max(0, bits - TABLE_BITS)
        self._shift = camera.shift + dropped_bits
        codes = np.arange(2 ** (bits - dropped_bits)) * 2**dropped_bits + (2**dropped_bits - 1) / 2
        self._linear = ((codes - camera.black) / (camera.white - camera.black)).astype(np.float32)
        self._last_tables: tuple[tuple[float, ...], np.ndarray] | None = None

    def __call__(self, data: Any, slot: int = 0) -> Any:
        """The unpacked frame. It may lie in a buffer that the next frame of the same `slot` overwrites."""
        camera, layout = self._camera, self._camera.format
        is_balanced = layout.kind == "bayer" and self._balance.is_needed(self.white_balance)
        is_ready = self._is_developed and not is_balanced and layout.kind != "yuv"
        if on_gpu(data):
            return self._as_it_is(data, is_ready)
        rows = byte_rows(data, camera)
        if layout.kind == "rgb" and camera.role == "mono":
            rows = gray_channel(rows.reshape(camera.height, camera.width, 3), camera)
        if is_ready and rows.flags.c_contiguous:
            return self._exposed(rows.reshape(self._shape), slot)
        out = self._buffer(slot)
        flat_out = out.reshape(camera.height, -1)
        if is_ready:
            flat_out[:] = rows
            return self._exposed(out, slot)
        if layout.kind == "yuv":
            terms = (_yuv_sites(layout), self._yuv, out.ndim == 3)
            self._workers.run(_unpack_yuv, camera.height, *_strided(rows), *terms, flat_out)
            return self._exposed(out, slot)
        scales = self._balance.scales(self.white_balance, self._sample_quads(rows)) if is_balanced else np.ones(3)
        self.gain = self._meter.gain(self.exposure, lambda: self._light_of_quads(rows, scales))
        self._develop(rows, self._tables(scales), out)
        return out

    def _as_it_is(self, gpu_array: Any, is_ready: bool) -> Any:
        if not is_ready:
            raise FrameError(f"frames in GPU memory must be developed 8-bit gray, Bayer or RGB, not {self._camera}.")
        if self.exposure != 0:
            raise DuolensError("with view='mono', exposure needs frames in host memory. Use view='color'.")
        check_gpu_array(gpu_array, self._shape, f"the {self._camera.role} frame")
        self.gain = 1.0
        return gpu_array

    def _buffer(self, slot: int) -> np.ndarray:
        if slot not in self._buffers:
            self._buffers[slot] = np.empty(self._shape, np.uint8)
        return self._buffers[slot]

    def _exposed(self, picture: np.ndarray, slot: int) -> np.ndarray:
        """For a `picture` that has its curve already."""

        def sample_light() -> np.ndarray:
            sample = picture[:: max(1, len(picture) // (2 * SAMPLED_QUAD_ROWS))]
            return _means_of_runs(as_light(sample / np.float32(255), "none"))

        self.gain = self._meter.gain(self.exposure, sample_light)
        if self.gain == 1:
            return picture
        return cv2.LUT(picture, _display_table(256, "none", self.gain), self._buffer(slot))

    def _develop(self, rows: np.ndarray, tables: np.ndarray, out: np.ndarray) -> None:
        layout = self._camera.format
        storage = layout.bits if layout.packed or layout.bits == 8 else 16
        arguments = (*_strided(rows), storage, self._shift, tables, out)
        if out.size < THREADED_PIXELS:
            _unpack_raw(0, len(out), *arguments)
        else:
            self._workers.run(_unpack_raw, len(out), *arguments)

    def _tables(self, scales: np.ndarray) -> np.ndarray:
        """For each site of a quad, the 8-bit value of every code."""
        made_for = (self.gain, *scales)
        if self._last_tables is None or self._last_tables[0] != made_for:
            curve = _display_table(2**TABLE_BITS, self._camera.transfer, self.gain)
            steps = ((scales * (len(curve) - 1)).astype(np.float32)[:, None] * self._linear + 0.5).astype(np.int32)
            self._last_tables = made_for, curve.take(steps, mode="clip")[self._site_colors]
        return self._last_tables[1]

    def _light_of_quads(self, rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
        balanced = self._sample_quads(rows) * scales[self._site_colors, None]
        return _means_of_runs(as_light(balanced, self._camera.transfer).mean(0))

    def _sample_quads(self, rows: np.ndarray) -> np.ndarray:
        """(4, N) linear values, from every other quad of a few rows."""
        tops = np.arange(0, len(rows) - 1, 2 * max(1, len(rows) // (2 * SAMPLED_QUAD_ROWS)))
        sample = np.empty((2 * len(tops), self._camera.width), np.float32)
        self._develop(rows[np.add.outer(tops, [0, 1]).ravel()], np.tile(self._linear, (4, 1)), sample)
        return np.stack([sample[y::2, x::4] for y in (0, 1) for x in (0, 1)]).reshape(4, -1)


@lru_cache(maxsize=8)
def _display_table(length: int, transfer: str, gain: float) -> np.ndarray:
    return np.rint(255 * exposed(np.linspace(0, 1, length), transfer, gain)).astype(np.uint8)


def _means_of_runs(values: np.ndarray) -> np.ndarray:
    return values.ravel()[: values.size // METERED_RUN * METERED_RUN].reshape(-1, METERED_RUN).mean(1)


def _strided(rows: np.ndarray) -> tuple[np.ndarray, int]:
    """The rows' memory as one run of bytes, and their stride: one type, so one compiled kernel."""
    stride = rows.strides[0]
    length = stride * (len(rows) - 1) + rows.shape[1]
    return np.lib.stride_tricks.as_strided(rows, (length,), (1,), writeable=False), stride


def _yuv_sites(layout: Format) -> tuple[int, int, int, int]:
    """Where its rows keep their first Y, U and V, and the bytes from one Y to the next."""
    luma, chroma = layout.planes[0], layout.planes[-1]
    return (
        luma.samples.index("Y"),
        chroma.samples.index("U"),
        chroma.samples.index("V"),
        len(luma.samples) // luma.pixels,
    )


def _yuv_terms(rig: Rig) -> np.ndarray:
    """The six terms of the map from YUV to RGB that are not zero, with half a step added for rounding."""
    forward = yuv_matrix(rig.yuv_matrix, rig.yuv_range)
    (gain, _, red_v), (_, green_u, green_v), (_, blue_u, _) = np.linalg.inv(forward[:, :3])
    return np.array([gain, 0.5 - forward[0, 3] * gain, red_v, green_u, green_v, blue_u], np.float32)


@kernel
def _unpack_raw(
    first: int, last: int, data: np.ndarray, stride: int, storage: int, shift: int, tables: np.ndarray, out: np.ndarray
) -> None:
    """Rows `first` to `last` through `tables`. `storage` is 8 or 16 for bytes or words, and 10 or 12 for packing."""
    width, top = out.shape[1], np.uint16(tables.shape[1] - 1)
    codes = np.zeros(width + 4, np.uint16)
    for y in range(first, last):
        row, line = data[y * stride :], out[y]
        if storage == 8:
            for x in range(width):
                codes[x] = row[x]
        elif storage == 16:
            words = row[: 2 * width].view(np.uint16)
            for x in range(width):
                codes[x] = min(np.uint16(words[x] >> np.uint16(shift & 15)), top)
        elif storage == 10:
            for group in range((width + 3) // 4):
                low = row[5 * group + 4]
                for x in range(4):
                    codes[4 * group + x] = (row[5 * group + x] << 2) | ((low >> (2 * x)) & 3)
        else:
            for group in range((width + 1) // 2):
                low = row[3 * group + 2]
                codes[2 * group] = (row[3 * group] << 4) | (low & 15)
                codes[2 * group + 1] = (row[3 * group + 1] << 4) | (low >> 4)
        even, odd = tables[2 * (y % 2)], tables[2 * (y % 2) + 1]
        for pair in range(width // 2):
            line[2 * pair] = even[codes[2 * pair]]
            line[2 * pair + 1] = odd[codes[2 * pair + 1]]
        if width % 2:
            line[width - 1] = even[codes[width - 1]]


@kernel
def _unpack_yuv(
    first: int,
    last: int,
    data: np.ndarray,
    stride: int,
    layout: tuple[int, int, int, int],
    terms: np.ndarray,
    in_color: bool,
    out: np.ndarray,
) -> None:
    y_at, u_at, v_at, y_step = layout
    gain, lift, red_v, green_u, green_v, blue_u = terms[0], terms[1], terms[2], terms[3], terms[4], terms[5]
    width = out.shape[1] // 3 if in_color else out.shape[1]
    luma, u, v = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(first, last):
        row, line = data[y * stride + y_at :], out[y]
        colors = data[(len(out) + y // 2 if y_step == 1 else y) * stride :]
        us, vs = colors[u_at:], colors[v_at:]
        # Loops with a literal step vectorize, so each step has its own.
        if y_step == 1:
            for x in range(width):
                luma[x] = np.float32(row[x]) * gain + lift
            for pair in range(width // 2):
                u[2 * pair] = u[2 * pair + 1] = np.float32(us[2 * pair]) - np.float32(128)
                v[2 * pair] = v[2 * pair + 1] = np.float32(vs[2 * pair]) - np.float32(128)
        else:
            for x in range(width):
                luma[x] = np.float32(row[2 * x]) * gain + lift
            for pair in range(width // 2):
                u[2 * pair] = u[2 * pair + 1] = np.float32(us[4 * pair]) - np.float32(128)
                v[2 * pair] = v[2 * pair + 1] = np.float32(vs[4 * pair]) - np.float32(128)
        if in_color:
            for x in range(width):
                line[3 * x] = to_byte(luma[x] + red_v * v[x])
                line[3 * x + 1] = to_byte(luma[x] + green_u * u[x] + green_v * v[x])
                line[3 * x + 2] = to_byte(luma[x] + blue_u * u[x])
        else:
            for x in range(width):
                line[x] = to_byte(luma[x])
