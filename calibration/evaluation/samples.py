"""A frame's bytes as linear light, and light as bytes of the same format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.formats import Format, yuv_matrix
from duolens.runtime.pixels.frames import byte_rows
from duolens.runtime.plan.color_view.unpacking import has_curve
from duolens.runtime.rig.rig import Camera, Rig

SRGB = CURVES["srgb"]  # taken to be the curve of frames that already have one


def read_light(data: Any, camera: Camera, rig: Rig) -> np.ndarray:
    """Float32, 1 at the white level: (H, W) for a mono frame or a mosaic, and otherwise (H, W, 3). No white balance."""
    rows = byte_rows(data, camera)
    if camera.format.is_raw:
        values = (_read_codes(rows, camera) - camera.black) / (camera.white - camera.black)
    else:
        values = _read_rgb(rows, camera, rig) / 255
        values = values[..., 1] if camera.role == "mono" else values
    return (np.sign(values) * SRGB.decode(np.abs(values)) if has_curve(camera) else values).astype(np.float32)


def write_light(light: np.ndarray, camera: Camera, rig: Rig) -> np.ndarray:
    """The inverse of `read_light`: the frame's rows of bytes, without padding."""
    values = np.sign(light) * SRGB.encode(np.abs(light)) if has_curve(camera) else light
    if camera.format.is_raw:
        codes = np.rint(camera.black + values * (camera.white - camera.black)).clip(0, camera.white)
        return _write_codes(codes.astype("<u2"), camera)
    rgb = np.dstack([values] * 3) if camera.role == "mono" else values
    return _write_rgb(255 * rgb.clip(0, 1), camera, rig)


def _low_bit_places(layout: Format) -> np.ndarray:
    """Where each pixel of a packed group has its low bits, within the group's last byte."""
    return (layout.bits - 8) * np.arange(layout.group[0], dtype=np.uint16)


def _read_codes(rows: np.ndarray, camera: Camera) -> np.ndarray:
    layout = camera.format
    if layout.packed:
        groups, low_bits = rows.reshape(len(rows), -1, layout.group[1]).astype(np.uint16), layout.bits - 8
        codes = groups[..., :-1] << low_bits | (groups[..., -1:] >> _low_bit_places(layout)) % 2**low_bits
        return codes.reshape(len(rows), -1)[:, : camera.width].astype(np.float32)
    return (rows if layout.bits == 8 else np.ascontiguousarray(rows).view("<u2") >> camera.shift).astype(np.float32)


def _write_codes(codes: np.ndarray, camera: Camera) -> np.ndarray:
    layout = camera.format
    if layout.packed:
        pixels, low_bits = layout.group[0], layout.bits - 8
        groups = np.pad(codes, ((0, 0), (0, -camera.width % pixels))).reshape(len(codes), -1, pixels)
        last_bytes = ((groups % 2**low_bits) << _low_bit_places(layout)).sum(2)
        return np.dstack([groups >> low_bits, last_bytes]).astype(np.uint8).reshape(len(codes), -1)
    return codes.astype(np.uint8) if layout.bits == 8 else (codes << camera.shift).view(np.uint8)


def _sites(camera: Camera) -> Iterator[tuple[int, tuple[slice, slice], tuple[slice, slice]]]:
    """Each grid of samples in an RGB or YUV frame: its channel, its bytes in the frame, and its pixels."""
    layout, top = camera.format, 0
    channels = "YUV" if layout.kind == "yuv" else "RGB"
    for plane, rows in zip(layout.planes, layout.plane_rows(camera.height)):
        for place, sample in enumerate(plane.samples):
            in_frame = np.s_[top : top + rows, place :: len(plane.samples)]
            covered = plane.pixels // plane.samples.count(sample)
            first = covered * plane.samples[:place].count(sample)
            for row, column in np.ndindex(plane.rows, covered):
                yield channels.index(sample), in_frame, np.s_[row :: plane.rows, first + column :: plane.pixels]
        top += rows


def _from_rgb(camera: Camera, rig: Rig) -> np.ndarray:
    """The (3, 4) affine map from RGB to the frame's channels."""
    return yuv_matrix(rig.yuv_matrix, rig.yuv_range) if camera.format.kind == "yuv" else np.eye(3, 4)


def _read_rgb(rows: np.ndarray, camera: Camera, rig: Rig) -> np.ndarray:
    channels, matrix = np.empty((camera.height, camera.width, 3), np.float32), _from_rgb(camera, rig)
    for channel, in_frame, pixels in _sites(camera):
        channels[..., channel][pixels] = rows[in_frame]
    return (channels - matrix[:, 3]) @ np.linalg.inv(matrix[:, :3]).T


def _write_rgb(rgb: np.ndarray, camera: Camera, rig: Rig) -> np.ndarray:
    matrix = _from_rgb(camera, rig)
    channels = rgb @ matrix[:, :3].T + matrix[:, 3]
    sums, counts = np.zeros((2, camera.rows, camera.row_bytes), np.float32)
    for channel, in_frame, pixels in _sites(camera):
        sums[in_frame] += channels[..., channel][pixels]
        counts[in_frame] += 1
    return np.rint(sums / counts).clip(0, 255).astype(np.uint8)
