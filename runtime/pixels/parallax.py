"""Which side the mono camera is on, from the way that the picture shifts between two rectified frames."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from duolens.runtime.pixels.frames import on_gpu
from duolens.runtime.pixels.gray import gray_picture
from duolens.runtime.rig.rig import Rig, Side

PIXELS = 256 * 160  # both frames are shrunk to this
BLOCK = 16
LEAST_MATCH, LEAST_LEAD = 0.5, 0.1  # a block votes if one side's correlation is this high, and this far ahead
LEAST_VOTES = 0.15  # of the blocks
MAJORITY = 0.8  # of the votes
# Where the colour frame shows a thing that the mono frame shows at the origin, as steps in x and y.
_DIRECTIONS: dict[Side, tuple[int, int]] = {"left": (-1, 0), "right": (1, 0), "top": (0, -1), "bottom": (0, 1)}


def side_from_parallax(mono: Any, color: Any, rig: Rig) -> Side | None:
    """The side that most of the scene agrees on, or None if the scene is too plain, too far or too dark to tell."""
    if on_gpu(mono) or on_gpu(color):
        return None
    scale = min(1, (PIXELS / (rig.width * rig.height)) ** 0.5)
    size = tuple(max(2, round(side * scale / BLOCK)) * BLOCK for side in (rig.width, rig.height))
    first, second = (_texture(gray_picture(*frame), size) for frame in ((mono, rig.mono), (color, rig.color)))
    matches = np.stack([_best_match(first, second, step, rig.search_range) for step in _DIRECTIONS.values()])
    runner_up, best = np.sort(matches, axis=0)[-2:]
    voters = (best > LEAST_MATCH) & (best > runner_up + LEAST_LEAD)
    votes = np.bincount(matches.argmax(0)[voters], minlength=len(_DIRECTIONS))
    is_clear = votes.max() >= max(LEAST_VOTES * voters.size, MAJORITY * votes.sum())
    return list(_DIRECTIONS)[votes.argmax()] if is_clear else None


def _texture(gray: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Fine detail of unit contrast, which two cameras share whatever their exposure and tone curve."""
    small = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(small, (0, 0), 0.6) - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / np.sqrt(cv2.blur(detail * detail, (BLOCK // 2 + 1,) * 2).clip(0) + 1e-3)


def _best_match(first: np.ndarray, second: np.ndarray, step: tuple[int, int], search_range: float) -> np.ndarray:
    """Each block's highest correlation, over the shifts in one direction."""
    height, width = first.shape
    reach = round(search_range * (width if step[0] else height))
    padded, blocks = np.pad(second, reach), (width // BLOCK, height // BLOCK)
    corners = ((reach + shift * step[0], reach + shift * step[1]) for shift in range(reach + 1))
    products = (first * padded[y : y + height, x : x + width] for x, y in corners)
    return np.max([cv2.resize(product, blocks, interpolation=cv2.INTER_AREA) for product in products], axis=0)
