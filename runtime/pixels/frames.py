"""What users hand over as a frame, checked against the rig and seen as rows of bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.io.images import to_uint8
from duolens.runtime.pixels.rows import strided_rows
from duolens.runtime.pixels.words import check_words
from duolens.runtime.rig.rig import Camera

PAGE_BYTES = 4096
GRAY_TOLERANCE = 3  # lossy encoders leave this much colour in a gray image


@dataclass(frozen=True)
class Frame:
    """Frame data with the time of its exposure, in seconds on the cameras' clock."""

    data: Any
    timestamp: float | None = None


@dataclass(frozen=True, eq=False)
class Result:
    image: np.ndarray  # uint8; later frames do not overwrite it. With `out=`, that very array.
    fused: bool  # False when only one camera made the picture
    reason: str  # why, in words; empty for a fused frame
    score: float  # the predicted chroma PSNR of the fused frame, in dB
    timestamp: float | None  # of the mono frame
    # With `maps`, float32 and at the working size:
    disparity: np.ndarray | None = None  # in the image's pixels
    trust: np.ndarray | None = None  # from 0 to 1: how far the two cameras agreed


def on_gpu(data: Any) -> bool:
    return hasattr(data, "__cuda_array_interface__")


def check_gpu_array(data: Any, shape: tuple[int, ...], name: str) -> None:
    interface = data.__cuda_array_interface__
    dense = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    if tuple(interface["shape"]) != shape or interface["typestr"][1:] != "u1":
        raise FrameError(f"{name} must be uint8 of shape {shape}, not {interface['typestr']} of {interface['shape']}.")
    if tuple(interface.get("strides") or dense) != dense:
        raise FrameError(f"{name} is not contiguous in GPU memory.")


def is_gray(image: np.ndarray, tolerance: float = 0) -> bool:
    """Whether an (H, W, 3) image has no colour. A sparse look settles it for most colour images."""
    for sample in (image[::16, ::16], image):
        red, green, blue = cv2.split(np.ascontiguousarray(sample))[:3]
        if max(cv2.norm(green, other, cv2.NORM_INF) for other in (red, blue)) > tolerance:
            return False
    return True


def gray_channel(image: np.ndarray, camera: Camera) -> np.ndarray:
    """The one channel of a mono image or a mosaic that was saved as RGB."""
    if not is_gray(image, GRAY_TOLERANCE):
        if camera.role == "mono":
            raise FrameError("the mono frame is a colour image. Are the two frames swapped?")
        raise FrameError(f"the color frame is an RGB image, but its format is {camera.format.name}, a mosaic.")
    return cv2.extractChannel(np.ascontiguousarray(image), 1)


def byte_rows(data: Any, camera: Camera) -> np.ndarray:
    """The frame as a uint8 array of one row per line, without padding. Most frames need no copy."""
    array = _as_array(data, camera)
    rows = _from_image(array, camera)[:, : camera.row_bytes] if array.ndim > 1 else _from_buffer(array, camera)
    check_words(rows, camera)
    return rows


def holds_one_frame(size: int, camera: Camera) -> bool:
    if camera.stride is None:
        return size == camera.rows * camera.row_bytes
    # The last row's padding may be absent, and a driver may round the buffer up to a page.
    padded = camera.stride * camera.rows
    return padded - camera.stride + camera.row_bytes <= size < padded + PAGE_BYTES


def length_mismatch(name: str, size: int, camera: Camera) -> str:
    """The message for `size` bytes that are not one frame, with the likeliest cause."""
    needed, key = (camera.stride or camera.row_bytes) * camera.rows, f"{camera.role}_stride"
    frames, rest = divmod(size, needed)
    stride, ragged = divmod(size, camera.rows)
    if frames > 1 and not rest:
        advice = f"That is {frames} frames; give them one by one."
    elif not ragged and camera.row_bytes <= stride < 2 * camera.row_bytes:
        advice = f"If its rows are padded, set {key} (to {stride}?) in the rig file."
    elif not frames:
        advice = "Is it cut off, or of another size or format?"
    else:
        advice = f"Check the size and the format; if its rows are padded, set {key}. Or is its last frame cut off?"
    return f"{name} holds {size:,} bytes, but {camera} needs {needed:,}. {advice}"


def _as_array(data: Any, camera: Camera) -> np.ndarray:
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.uint8) if memoryview(data).ndim == 1 else np.asarray(data)
    array = np.asarray(data) if hasattr(data, "__array__") or hasattr(data, "__array_interface__") else None
    if array is None or array.ndim not in (1, 2, 3) or array.dtype.kind not in "uif":
        found = type(data).__name__ if array is None else f"{array.dtype} of shape {array.shape}"
        raise FrameError(f"the {camera.role} frame must be an image array or a byte buffer, not {found}.")
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _from_buffer(array: np.ndarray, camera: Camera) -> np.ndarray:
    rows = strided_rows(np.ascontiguousarray(array), camera, camera.stride or camera.row_bytes)
    if rows is None or not holds_one_frame(array.nbytes, camera):
        raise FrameError(length_mismatch(f"the {camera.role} frame", array.nbytes, camera))
    return rows


def _from_image(array: np.ndarray, camera: Camera) -> np.ndarray:
    layout, role, shape, rows = camera.format, camera.role, array.shape, camera.rows
    mismatch = f"the {role} frame is {array.dtype} of shape {shape}, but the rig says {camera}."
    if len(array) != rows or array.size == 0:
        raise FrameError(mismatch)
    holds_words = array.dtype == np.uint16 and not layout.packed
    if layout.bits == 8:
        array = to_uint8(array)
    elif array.dtype != np.uint8 and not holds_words:
        raise FrameError(mismatch)
    channels = shape[2] if array.ndim == 3 else 1
    if channels in (3, 4):
        if layout.kind == "yuv":
            raise FrameError(mismatch)
        array = array[..., :3] if layout.kind == "rgb" else gray_channel(array, camera)
    elif layout.kind == "rgb" and shape[1] == camera.width:
        raise FrameError(
            f"the {role} frame has one channel, but its format is {layout.name}. "
            "Are the two frames swapped? If it is a mosaic, set color_format (such as SRGGB8)."
        )
    array = np.ascontiguousarray(array).reshape(rows, -1).view(np.uint8)
    if array.shape[1] not in (camera.row_bytes, camera.stride):
        raise FrameError(mismatch)
    return array
