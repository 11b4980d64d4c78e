"""Frames from files of any kind, and the rig that two frames imply."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from duolens.runtime.errors import FrameError, RigError
from duolens.runtime.files import read_bytes
from duolens.runtime.io.images import MAX_FRAME_BYTES, MAX_SIDE, MIN_SIDE, RAW_SUFFIXES, read_image
from duolens.runtime.pixels.formats import parse_format
from duolens.runtime.pixels.frames import Frame, is_gray, on_gpu
from duolens.runtime.rig.rig import Rig


@dataclass(frozen=True)
class Loaded:
    """A frame, with the rig fields that its file states."""

    data: Any
    facts: dict[str, Any] = field(default_factory=dict)


def load_frame(source: Any, role: str) -> Loaded:
    """`source` is a path, or frame data that is passed through. `role` is "mono" or "color"."""
    if isinstance(source, Loaded):
        return source
    if not isinstance(source, str | Path):
        return Loaded(source.data if isinstance(source, Frame) else source)
    suffix = Path(source).suffix.lower()
    if suffix in RAW_SUFFIXES:
        return Loaded(read_bytes(source, MAX_FRAME_BYTES, FrameError))
    if suffix == ".dng":
        return _read_dng(Path(source), role)
    image = read_image(source)
    return Loaded(image, {f"{role}_format": "RGB24"} if image.ndim == 3 and role == "color" else {})


def _read_dng(path: Path, role: str) -> Loaded:
    import rawpy

    try:
        with rawpy.imread(io.BytesIO(read_bytes(path, MAX_FRAME_BYTES, FrameError))) as raw:
            if max(raw.sizes.width, raw.sizes.height) > MAX_SIDE:
                raise FrameError(f"{path} is {raw.sizes.width}x{raw.sizes.height}; the limit is {MAX_SIDE} a side.")
            image, is_mono = raw.raw_image_visible.copy(), raw.num_colors == 1
            if image.ndim != 2 or is_mono != (role == "mono"):
                raise FrameError(f"{path} does not hold {'a mono image' if role == 'mono' else 'a Bayer mosaic'}.")
            facts: dict[str, Any] = {
                f"{role}_black_level": float(np.mean(raw.black_level_per_channel[: 1 if is_mono else 4])),
                f"{role}_white_level": raw.white_level,
            }
            if is_mono:
                return Loaded(image, {**facts, "mono_format": "Y16"})
            order = "".join(chr(raw.color_desc[site]) for site in raw.raw_colors_visible[:2, :2].ravel())
            if (
                raw.raw_pattern is None
                or raw.raw_pattern.shape != (2, 2)
                or order not in ("RGGB", "GRBG", "GBRG", "BGGR")
            ):
                raise FrameError(f"{path} has a colour filter other than Bayer's.")
            gains, matrix = np.array(raw.camera_whitebalance[:3]), raw.color_matrix[:, :3]
    except (rawpy.LibRawError, OSError) as error:
        raise FrameError(f"{path} is cut off, damaged or not a DNG file.") from error
    facts["color_format"] = f"S{order}16"
    facts["white_balance"] = tuple((gains / gains[1]).tolist()) if gains.all() else "auto"
    facts["color_matrix"] = matrix.tolist() if matrix.any() else None
    return Loaded(image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2], facts)


def infer_rig(mono: Loaded, color: Loaded, fields: Mapping[str, Any]) -> Rig:
    """`fields`, completed by what the two frames show."""
    merged = {**mono.facts, **color.facts, **{name: value for name, value in fields.items() if value is not None}}
    if color.facts.get("color_format") == "RGB24" and parse_format(merged["color_format"]).order in ("RGB", "BGR", ""):
        merged["color_format"] = "RGB24"  # a decoded file is RGB, however the camera delivers it
    mono_size, color_size = _size(mono.data, merged, "mono"), _size(color.data, merged, "color")
    size = mono_size or (None if "width" in merged else color_size)
    if "width" not in merged or "height" not in merged:
        if size is None:
            raise RigError("these frames do not show their size. Give width and height, or a rig file.")
        merged = {"width": size[0], "height": size[1], **merged}
    if color_size and color_size != (merged["width"], merged["height"]) and "width" not in fields:
        merged = {"color_width": color_size[0], "color_height": color_size[1], **merged}
    return Rig(**merged)


def check_has_color(color: Loaded) -> None:
    """A gray image saved as RGB is a mono image. A stream is not checked: a dark frame there is no mistake."""
    image = color.data
    is_rgb = isinstance(image, np.ndarray) and image.shape[2:] in ((3,), (4,)) and image.dtype in (np.uint8, np.uint16)
    if is_rgb and is_gray(image) and np.ptp(image[..., 0]) > 0:
        raise FrameError("the color frame is a gray image. Are the two frames swapped?")


def _size(data: Any, fields: Mapping[str, Any], role: str) -> tuple[int, int] | None:
    if isinstance(data, bytes | bytearray | memoryview):
        return None
    if not (on_gpu(data) or hasattr(data, "__array__") or hasattr(data, "__array_interface__")):
        raise FrameError(f"the {role} frame must be an array, a byte buffer or a path, not {type(data).__name__}.")
    shape = data.__cuda_array_interface__["shape"] if on_gpu(data) else np.shape(data)
    layout = parse_format(fields.get(f"{role}_format", "GREY"))
    if len(shape) == 1 or layout.packed or fields.get(f"{role}_stride"):
        return None
    if len(shape) not in (2, 3) or shape[2:] > (4,):
        raise FrameError(
            f"the {role} frame has shape {tuple(shape)}; it must be (height, width) or (height, width, 3)."
        )
    height, width = shape[:2]
    if layout.kind == "yuv" and len(shape) == 2:  # rows of bytes
        pixels, size = layout.group
        width, height = width * pixels // size, layout.height_of(height)
    if not MIN_SIDE <= min(width, height) <= max(width, height) <= MAX_SIDE:
        raise FrameError(f"the {role} frame is {width}x{height}; each side must be from {MIN_SIDE} to {MAX_SIDE}.")
    return width, height
