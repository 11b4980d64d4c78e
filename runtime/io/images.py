"""Image files."""

from __future__ import annotations

import io
import re
import warnings
from pathlib import Path

import cv2
import numpy as np

from duolens.runtime.errors import DuolensError, FrameError, unknown
from duolens.runtime.files import read_bytes, write_bytes

MIN_SIDE = 64
MAX_SIDE = 8192
MAX_FRAME_BYTES = 9 * MAX_SIDE**2
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".pgm", ".ppm")
RAW_SUFFIXES = (".raw", ".bin", ".yuv")
FRAME_SUFFIXES = (*IMAGE_SUFFIXES, *RAW_SUFFIXES, ".dng")


def read_image(path: str | Path) -> np.ndarray:
    """An upright image without alpha: (H, W) or RGB (H, W, 3), at the file's own depth."""
    from PIL import Image

    data = read_bytes(path, MAX_FRAME_BYTES, FrameError)
    try:
        # Pillow gives the size before anything is decoded, and checks checksums; OpenCV keeps 16-bit colour.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(io.BytesIO(data)) as header:
                if max(header.size) > MAX_SIDE:
                    raise FrameError(f"{path} is {header.width}x{header.height}; the limit is {MAX_SIDE} a side.")
                is_gray = Image.getmodebase(header.mode) == "L" and header.mode != "P"
                header.verify()
    except Image.DecompressionBombError as error:
        raise FrameError(f"{path} is over the limit of {MAX_SIDE} pixels a side.") from error
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise FrameError(f"{path} is cut off, damaged or not an image.") from error
    colors = cv2.IMREAD_GRAYSCALE if is_gray else cv2.IMREAD_COLOR
    image = cv2.imdecode(np.frombuffer(data, np.uint8), colors | cv2.IMREAD_ANYDEPTH)
    if image is None:
        raise FrameError(f"{path} is cut off or damaged.")
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def to_uint8(image: np.ndarray) -> np.ndarray:
    """A full-range image of 8 bits, 16 bits or floats in 0..1, as 8 bits."""
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16:
        return cv2.convertScaleAbs(image, alpha=1 / 257)
    if image.dtype.kind != "f":
        raise FrameError(f"a frame of type {image.dtype} cannot be used. Pass uint8, uint16, or floats in 0..1.")
    low, high = float(image.min()), float(image.max())
    if not np.isfinite([low, high]).all():
        raise FrameError("the frame holds NaN or infinite values.")
    if low < -0.5 or high > 1.5:
        raise FrameError(f"a float frame must lie in 0..1, but this one spans {low:g} to {high:g}.")
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8)


def read_rgb(path: str | Path) -> np.ndarray:
    """A photo as 8-bit RGB, cropped to even sides so that it can be mosaicked."""
    image = to_uint8(read_image(path))
    image = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    return np.ascontiguousarray(image) if image.ndim == 3 else np.dstack([image] * 3)


def check_image_suffix(path: Path) -> None:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise DuolensError(f"cannot write {path}: " + unknown("image type", path.suffix, IMAGE_SUFFIXES))


def encode_image(rgb: np.ndarray, suffix: str) -> bytes:
    encoded, data = cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if rgb.ndim == 3 else rgb)
    if not encoded:
        raise DuolensError(f"a {suffix} file cannot hold this image. Use .png.")
    return data.tobytes()


def write_image(path: str | Path, rgb: np.ndarray) -> None:
    path = Path(path)
    check_image_suffix(path)
    write_bytes(path, encode_image(rgb, path.suffix))


def list_frames(folder: str | Path, pattern: str = "*", suffixes: tuple[str, ...] = FRAME_SUFFIXES) -> list[Path]:
    """The frame files in a folder in natural order (2 before 10), without hidden files."""
    folder = Path(folder)
    if not folder.is_dir():
        raise DuolensError(f"{folder} is not a folder.")
    paths = [path for path in folder.glob(pattern) if path.suffix.lower() in suffixes]
    visible = [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
    return sorted(visible, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(path)))
