"""Frames from files of any kind, and the rig that two frames imply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from duolens.runtime.errors import FrameError, RigError
from duolens.runtime.files import read_bytes
from duolens.runtime.io.dng import read_dng
from duolens.runtime.io.images import MAX_FRAME_BYTES, MAX_SIDE, MIN_SIDE, RAW_SUFFIXES, read_image
from duolens.runtime.io.raw_files import RawFile
from duolens.runtime.pixels.formats import parse_format, raw_format
from duolens.runtime.pixels.frames import Frame, on_gpu
from duolens.runtime.rig.rig import Camera, Rig

Size = tuple[int, int]


@dataclass(frozen=True)
class Loaded:
    """A frame, with the rig fields that its file states."""

    data: Any
    facts: dict[str, Any] = field(default_factory=dict)
    headerless: Path | None = None  # the file, if it says nothing about itself


def load_frame(source: Any, role: str) -> Loaded:
    """`source` is a path, or frame data that is passed through. `role` is "mono" or "color"."""
    if isinstance(source, Loaded):
        return source
    if not isinstance(source, str | Path):
        return Loaded(source.data if isinstance(source, Frame) else source)
    path = Path(source)
    if path.suffix.lower() in RAW_SUFFIXES:
        return Loaded(read_bytes(path, MAX_FRAME_BYTES, FrameError), headerless=path)
    if path.suffix.lower() == ".dng":
        return Loaded(*read_dng(path, role))
    image = read_image(path)
    return Loaded(image, {f"{role}_format": "RGB24"} if image.ndim == 3 and role == "color" else {})


def check_one_frame(frame: Loaded, camera: Camera) -> None:
    if frame.headerless and (count := RawFile(frame.headerless, camera).count) > 1:
        raise FrameError(
            f"{frame.headerless} holds {count} frames of {camera}, and one is needed here. "
            "To fuse them all, give `duolens fuse` a folder or a video as its output."
        )


def infer_rig(mono: Loaded, color: Loaded, fields: Mapping[str, Any]) -> Rig:
    """`fields`, completed by what the two frames show."""
    merged = {**mono.facts, **color.facts, **{name: value for name, value in fields.items() if value is not None}}
    merged |= _storage(mono, merged, "mono") | _storage(color, merged, "color")
    mono_size, color_size = _size(mono.data, merged, "mono"), _size(color.data, merged, "color")
    if "calibration" in merged:  # it fits any mode of the sensors, so the frames decide
        merged |= _size_fields(merged, mono_size, color_size)
    size = mono_size or (None if "width" in merged else color_size)
    if "width" not in merged or "height" not in merged:
        if size is None:
            name = parse_format(merged.get("color_format", "RGB24")).name
            raise RigError(f"the bytes of a {name} frame do not show its size. Give width and height, or a rig file.")
        merged = {"width": size[0], "height": size[1], **merged}
    if color_size and color_size != (merged["width"], merged["height"]) and "width" not in fields:
        merged = {"color_width": color_size[0], "color_height": color_size[1], **merged}
    return Rig(**merged)


def _storage(frame: Loaded, fields: Mapping[str, Any], role: str) -> dict[str, Any]:
    """A decoded file has its own layout, however the camera delivers its frames."""
    if f"{role}_format" not in frame.facts:
        return {}
    decoded, delivered = parse_format(frame.facts[f"{role}_format"]), parse_format(fields[f"{role}_format"])
    if decoded.is_raw:  # a DNG; the rig may correct its pattern
        order = delivered.order if delivered.kind == decoded.kind else decoded.order
        return {f"{role}_format": raw_format(order, 16).name, f"{role}_shift": 0, f"{role}_stride": None}
    # An RGB file may also be a mosaic that was saved as gray RGB.
    return {} if delivered.kind == "bayer" else {f"{role}_format": decoded.name, f"{role}_stride": None}


def _size_fields(fields: Mapping[str, Any], mono: Size | None, color: Size | None) -> dict[str, int]:
    """The sizes that the frames show. A frame that shows none keeps the rig's."""
    if mono and not color and "width" in fields and "color_width" not in fields:
        color = fields["width"], fields.get("height", mono[1])
    sizes = dict(zip(("width", "height"), mono or ()))
    if color and ("color_width" in fields or color != (mono or (fields.get("width"), fields.get("height")))):
        sizes |= {"color_width": color[0], "color_height": color[1]}
    return sizes


def _size(data: Any, fields: Mapping[str, Any], role: str) -> Size | None:
    """The width and height that a frame shows. Bytes, and rows of bytes, show none."""
    if isinstance(data, bytes | bytearray | memoryview):
        return None
    if not (on_gpu(data) or hasattr(data, "__array__") or hasattr(data, "__array_interface__")):
        raise FrameError(f"the {role} frame must be an array, a byte buffer or a path, not {type(data).__name__}.")
    shape = data.__cuda_array_interface__["shape"] if on_gpu(data) else np.shape(data)
    layout = parse_format(fields.get(f"{role}_format", "GREY"))
    if len(shape) == 1 or layout.packed or fields.get(f"{role}_stride"):
        return None
    if "width" in fields and len(shape) == 2 and (layout.bits > 8 or layout.kind == "rgb") and _holds_bytes(data):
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


def _holds_bytes(data: Any) -> bool:
    return on_gpu(data) or np.asarray(data).dtype == np.uint8
