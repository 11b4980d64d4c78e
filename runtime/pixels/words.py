"""Checks that a frame's samples lie where the rig says. A wrong shift would give a white or a black picture.

These run on every frame, on a few rows, and go by signs that no scene and no exposure leaves.
"""

from __future__ import annotations

import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.pixels.formats import raw_format
from duolens.runtime.rig.rig import Camera

SAMPLED_ROWS, SAMPLED_COLUMNS = 16, 64
STRAY_SHARE = 0.01  # of the samples, which may be damaged
NEAR_BLACK = 0.9
WORDS_PER_CODE = 1.2  # a driver fills the bits under a sample with zeros, ones or copies, so a code has one word


def check_words(rows: np.ndarray, camera: Camera) -> None:
    layout = camera.format
    if layout.bits == 8 or layout.packed:
        return
    step = len(rows) // SAMPLED_ROWS  # the first and last rows may hold a sensor's embedded data
    lines = np.ascontiguousarray(rows[step:-step:step]).view("<u2")
    words = np.sort(lines[:, :: camera.width // SAMPLED_COLUMNS | 1], axis=None)  # an odd step meets every colour
    _check_overflow(words, camera)
    if camera.shift:
        _check_shift(words, camera)
    _check_black(words >> camera.shift, camera)


def _check_overflow(words: np.ndarray, camera: Camera) -> None:
    role, layout = camera.role, camera.format
    used = int(words[int(len(words) * (1 - STRAY_SHARE))]).bit_length()
    if used <= layout.bits + camera.shift:
        return
    used = int(words[-1]).bit_length()
    if _unused_low_bits(words) > camera.shift:
        advice = f"Its lowest {_unused_low_bits(words)} are unused: set {role}_shift to {_likely_shift(words, camera)}."
    else:
        deeper = (
            f"Is it {raw_format(layout.order, used).name}, or shifted? "
            if raw_format(layout.order, used).bits < 16
            else ""
        )
        advice = f"{deeper}Jetsons often need {role}_shift {16 - layout.bits}."
    raise FrameError(
        f"the {role} frame uses {used} bits of each word, but {layout.name} with {role}_shift {camera.shift} "
        f"has {layout.bits + camera.shift}. {advice}"
    )


def _check_shift(words: np.ndarray, camera: Camera) -> None:
    """A frame that a smaller shift would hold is either dark or misread. The bits under the sample tell which."""
    shift = _likely_shift(words, camera)
    if shift >= camera.shift or words[0] == words[-1] or int(words[-1]) >> (camera.format.bits + shift):
        return
    values = np.unique(words)
    is_filler = shift == 0 and len(values) < WORDS_PER_CODE * len(np.unique(values >> camera.shift))
    if not is_filler and not _reaches_black(words, camera):
        raise FrameError(
            f"the {camera.role} frame has picture in the bits that {camera.role}_shift {camera.shift} drops, "
            f"and none in the top ones. Set {camera.role}_shift to {shift}."
        )


def _reaches_black(words: np.ndarray, camera: Camera) -> bool:
    """A frame at its black level is dark, whatever its low bits hold."""
    return int(words[len(words) // 2]) >> camera.shift >= NEAR_BLACK * camera.black > 0


def _check_black(codes: np.ndarray, camera: Camera) -> None:
    """Noise scatters to both sides of the black level, so a frame is never all under it. A blank one is let be."""
    median, highest = codes[len(codes) // 2], codes[-len(codes) // 100]
    if median < camera.black / 2 and codes[0] < highest < camera.black:
        role = camera.role
        raise FrameError(
            f"the {role} frame's codes reach {highest}, under its black level of {camera.black:g}. "
            f"Check {role}_black_level, {role}_shift ({camera.shift}) and the depth of {camera.format.name}."
        )


def _unused_low_bits(words: np.ndarray) -> int:
    varying = int(np.bitwise_or.reduce(words ^ words[0]))
    return (varying & -varying).bit_length() - 1 if varying else 0


def _likely_shift(words: np.ndarray, camera: Camera) -> int:
    return min(_unused_low_bits(words), 16 - camera.format.bits)
