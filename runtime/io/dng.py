"""DNG files, which state their own levels, pattern, balance and matrix."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.files import read_bytes
from duolens.runtime.io.images import MAX_FRAME_BYTES, MAX_SIDE
from duolens.runtime.pixels.formats import BAYER_ORDERS


def read_dng(path: Path, role: str) -> tuple[np.ndarray, dict[str, Any]]:
    """The sensor's codes as uint16, and the rig fields that describe them."""
    import rawpy

    try:
        with rawpy.imread(io.BytesIO(read_bytes(path, MAX_FRAME_BYTES, FrameError))) as raw:
            if max(raw.sizes.width, raw.sizes.height) > MAX_SIDE:
                raise FrameError(f"{path} is {raw.sizes.width}x{raw.sizes.height}; the limit is {MAX_SIDE} a side.")
            if raw.raw_image_visible.ndim != 2:
                raise FrameError(f"{path} holds a demosaicked image, not a sensor's own data. Export it as a PNG.")
            codes, black = _on_one_black_level(raw)
            facts = {f"{role}_black_level": black, f"{role}_white_level": raw.white_level}
            if role == "mono":  # whatever its tags say: libcamera's apps call a mono sensor's data Bayer
                return codes, {**facts, "mono_format": "Y16"}
            height, width = codes.shape
            return codes[: height // 2 * 2, : width // 2 * 2], {**facts, **_color_facts(raw, path)}
    except (rawpy.LibRawError, OSError) as error:
        raise FrameError(f"{path} is cut off, damaged or not a DNG file.") from error


def _on_one_black_level(raw: Any) -> tuple[np.ndarray, float]:
    """A DNG may have a black level for each colour, and a rig has one. Lifting the others to it loses nothing."""
    levels = np.array(raw.black_level_per_channel)
    if raw.num_colors == 1 or not np.ptp(levels):
        return raw.raw_image_visible.copy(), float(levels[0])
    lifted = raw.raw_image_visible + (levels.max() - levels).astype(np.int32)[raw.raw_colors_visible]
    return lifted.clip(0, raw.white_level).astype(np.uint16), float(levels.max())


def _color_facts(raw: Any, path: Path) -> dict[str, Any]:
    if raw.num_colors == 1:
        raise FrameError(f"{path} holds a mono image, not a Bayer mosaic. Are the two frames swapped?")
    order = "".join(chr(raw.color_desc[site]) for site in raw.raw_colors_visible[:2, :2].ravel())
    if raw.raw_pattern is None or raw.raw_pattern.shape != (2, 2) or order not in BAYER_ORDERS:
        raise FrameError(f"{path} has a colour filter other than Bayer's.")
    gains, matrix = np.array(raw.camera_whitebalance[:3]), raw.color_matrix[:, :3]
    return {
        "color_format": f"S{order}16",
        "white_balance": tuple((gains / gains[1]).tolist()) if gains.all() else "auto",
        "color_matrix": matrix.tolist() if matrix.any() else None,
    }
