"""Mistakes that a frame's picture gives away: fewer bits than its words, swapped frames, a wrong Bayer pattern.

They are looked for once, when a pipeline is opened for a pair of frames. Each needs clear evidence, so a frame that
is dark, noisy, gray or blank passes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import cv2
import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.io.images import to_uint8
from duolens.runtime.pixels.formats import BAYER_ORDERS, raw_format
from duolens.runtime.pixels.frames import byte_rows, is_gray, on_gpu
from duolens.runtime.pixels.rows import sensor_codes
from duolens.runtime.rig.rig import Camera, Rig

BLOCK = 8  # pixels a side of the blocks whose means are compared
BANDS = 32  # rows of blocks that are read
CERTAIN = 6  # standard errors
# Strengths of a mosaic, as shares of the brightness. A real mono sensor's readout pattern reaches 0.007.
FAINT_MOSAIC, CLEAR_MOSAIC = 0.012, 0.04
SAME_GREENS = 0.7  # the correlation that two greens on one diagonal cause
DARK_SHARE, DARK_CODES = 0.05, 32  # under these, offsets of the readout would count as a strong pattern
SHALLOW_CODES = 2**12
LEAST_CONTRAST = 48  # codes, between the dark and the bright parts of a picture


class Mosaic(NamedTuple):
    strength: float  # 0 unless it is certain
    diagonal: float  # near 1 if the top right and bottom left sites are alike, near -1 if the other two are


def check_pair(mono: Any, color: Any, rig: Rig) -> None:
    if rig.color.format.kind == "rgb":
        _check_has_color(color)
    check_depth(mono, rig.mono, rig.mono_white_level)
    check_depth(color, rig.color, rig.color_white_level)
    in_mono, in_color = _mosaic(mono, rig.mono), _mosaic(color, rig.color)
    if in_mono.strength > CLEAR_MOSAIC or (in_mono.strength > FAINT_MOSAIC and _is_plain(in_color, in_mono, rig)):
        raise FrameError("the mono frame is a colour mosaic. Are the two frames swapped?")
    _check_greens(in_color, rig.color)


def check_mosaic(color: Any, rig: Rig) -> None:
    check_depth(color, rig.color, rig.color_white_level)
    _check_greens(_mosaic(color, rig.color), rig.color)


def check_depth(data: Any, camera: Camera, white_level: float | None) -> None:
    """Words that are read as 16 bits, but hold a whole picture in their lowest 12."""
    role, layout = camera.role, camera.format
    levels_say_16_bits = white_level is not None or camera.black >= SHALLOW_CODES / 4
    if on_gpu(data) or (layout.bits == 16 and levels_say_16_bits):
        return
    if layout.bits == 16:
        words = sensor_codes(_bands(byte_rows(data, camera)), camera)
    elif layout.bits == 8 and isinstance(data, np.ndarray) and data.ndim > 1 and data.dtype == np.uint16:
        words = _bands(data[..., 1] if data.shape[2:] > (1,) else data.reshape(len(data), -1))
    else:
        return
    highest = int(np.percentile(words, 99.9))
    if highest >= SHALLOW_CODES or not _shows_picture(words):
        return
    if layout.is_raw:
        likely = raw_format(layout.order, max(10, highest.bit_length())).name
        advice = f"Set {role}_format to its true depth (is it {likely}?). If it is 16 bits and very dark, set "
        advice += f"{role}_format to {raw_format(layout.order, 16).name} and {role}_white_level to 65535."
    else:
        advice = "Scale it to the whole range of 8 or 16 bits."
    raise FrameError(
        f"the {role} frame has 16-bit words, but they reach only {highest}, so it would be black. {advice}"
    )


def _shows_picture(words: np.ndarray) -> bool:
    """Whether there is more than a capped lens would give, in steps finer than those of a widened 8-bit image."""
    dark, bright = np.percentile(_block_means(words.astype(np.float32)), (2, 98))
    noise = np.median(np.abs(words[:, 2:].astype(np.float32) - words[:, :-2]))
    return bright - dark > max(LEAST_CONTRAST, 2 * noise) and len(np.unique(words)) > SHALLOW_CODES // 256


def _check_has_color(image: Any) -> None:
    """A gray picture saved as RGB is a mono image. Gray noise is what a capped colour camera's ISP may give."""
    is_rgb = isinstance(image, np.ndarray) and image.shape[2:] in ((3,), (4,)) and image.dtype in (np.uint8, np.uint16)
    if is_rgb and is_gray(image) and _shows_picture(to_uint8(image[..., 0])):
        raise FrameError("the color frame is a gray image. Are the two frames swapped?")


def _is_plain(in_color: Mosaic, in_mono: Mosaic, rig: Rig) -> bool:
    return rig.color.format.kind == "bayer" and in_color.strength < in_mono.strength / 3


def _check_greens(mosaic: Mosaic, camera: Camera) -> None:
    """Red and blue cannot be told apart, but the two sites of one colour can be found."""
    layout = camera.format
    if layout.kind != "bayer" or mosaic.strength < FAINT_MOSAIC:
        return
    starts_green = layout.order.startswith("G")
    if (mosaic.diagonal if starts_green else -mosaic.diagonal) > SAME_GREENS:
        orders = [order for order in BAYER_ORDERS if order.startswith("G") != starts_green]
        names = " or ".join(raw_format(order, layout.bits, packed=layout.packed).name for order in orders)
        raise FrameError(
            f"the color frame is not {layout.name}: its greens lie on the other diagonal. "
            f"Set color_format to {names}; the wrong one swaps red and blue."
        )


def _mosaic(data: Any, camera: Camera) -> Mosaic:
    """A mosaic is three waves of period 2: along the rows, down the columns, and as a checkerboard.

    Colour keeps their sign over a whole block, which noise and fine detail do not. The first two have the same height
    where two sites are alike, while a sensor's row or column noise raises only one.
    """
    if on_gpu(data) or not camera.format.is_raw:
        return Mosaic(0, 0)
    codes = sensor_codes(_bands(byte_rows(data, camera)), camera).astype(np.float32) - np.float32(camera.black)
    floor = max(DARK_CODES, DARK_SHARE * (camera.white - camera.black))
    brightness = np.maximum(_block_means(codes), floor)
    along, down, checker = (_wave(codes, *axes) / brightness for axes in ((True, False), (False, True), (True, True)))
    alike, steady = along * down, checker[:, 1:] * checker[:, :-1]
    energy = max(_if_certain(np.sign(alike.mean()) * alike), _if_certain(steady))
    # What a whole column of blocks shares may be the readout's doing, and may hide how the colours vary.
    diagonals = _correlation(along, down), _correlation(along - along.mean(0), down - down.mean(0))
    return Mosaic(energy**0.5, max(diagonals, key=abs))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-12))


def _wave(codes: np.ndarray, along: bool, down: bool) -> np.ndarray:
    """Each block's amplitude of the wave that changes sign along rows, down columns, or both."""
    kernels, signs = [], []
    for alternates, length in ((along, codes.shape[1]), (down, codes.shape[0])):
        side = -1 if alternates else 1
        kernels.append(np.array([side, 2, side], np.float32) / 4)
        signs.append(np.resize(np.array([1, side], np.float32), length))
    return _block_means(cv2.sepFilter2D(codes, -1, kernels[0], kernels[1]) * signs[0] * signs[1][:, None])


def _if_certain(products: np.ndarray) -> float:
    """The mean of `products`, if it is positive beyond doubt. Ranks count, so a few strong ones decide nothing."""
    ranks = np.abs(products).ravel().argsort().argsort() + 1.0
    standard_errors = (ranks * np.sign(products).ravel()).sum() / np.sqrt(np.square(ranks).sum())
    return max(0.0, float(products.mean())) if standard_errors > CERTAIN else 0.0


def _bands(rows: np.ndarray) -> np.ndarray:
    """Up to `BANDS` runs of `BLOCK` rows, from all over the frame."""
    count = len(rows) // BLOCK
    tops = BLOCK * np.arange(0, count, -(-count // BANDS))
    return rows[np.add.outer(tops, np.arange(BLOCK)).ravel()]


def _block_means(image: np.ndarray) -> np.ndarray:
    """Without each band's first and last row, where a filter has mixed in another band."""
    across = image.shape[1] // BLOCK
    return image[:, : across * BLOCK].reshape(-1, BLOCK, across, BLOCK)[:, 1:-1].mean((1, 3))
