"""A second look at the mono view's verdict.

A model's gate judges colour, so it misses faults of the mono lens, and it takes heavy noise for a mismatch. These rules
compare the two frames directly. Their thresholds lie between sound and faulty captures of the training scenes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from duolens.runtime.plan.glimpses import STRIP_WIDTH, STRIPS
from duolens.runtime.stream.gate import COVERED, DEFOCUSED, Verdict

Array = np.ndarray

THUMBNAIL_CELLS = 3000
LEAST_CELLS = 12  # along a side; a narrower view is mostly its own edges
LUMA = 0.3, 0.5, 0.2  # about a mono sensor's response
TONE_POINTS = 9  # quantiles, by which one camera's tone is mapped to the other's
BRIGHT = 7 / 8  # brightness is measured as a share of this quantile
LEAST_LIGHT = 2 / 255
DIM = 1 / 4  # of the colour frame's brightness: a mono frame under this has that as its fault

FLAT = 0.05  # the most that brightness spans around a flat cell
CLIPPED = 0.9  # of white; a blown highlight is flat too, but no cover
UNLIKE = 0.1  # a difference in brightness that two sound cameras do not show
UNSEEN_WEIGHT = 0.6  # of a cell beyond the colour frame's edge, where a plain thing may well be unlike its neighbours
LEAST_COVERED = 0.04  # of the frame. A finger over a fifth gives about 0.1.

MATCH_WINDOW = 9
LEAST_CORRELATION = 0.5  # sound pairs have over 0.54 in any light, and most bent rigs under 0.43

COARSE_STEP = 8  # times that of the fine detail
LEAST_SHARPNESS = 0.25  # of the colour camera's. A blur of one pixel leaves about 0.45, and one of three under 0.2.
LEAST_CERTAINTY = 4  # standard errors by which detail must stand out of the noise
HEAVY_NOISE = 0.25  # of the colour frame's mean; from here on a sound pair's fused frame is always the better one
DEVIATIONS_PER_MEDIAN = 1.4826  # of the size of Gaussian noise


@dataclass(frozen=True)
class Glimpse:
    """One camera's frame."""

    planes: Array  # (1, 1 or 3, H, W) at working size, aligned with the other camera's
    strips: Array  # (STRIPS * STRIP_WIDTH, length), perhaps with channels


def review(verdict: Verdict, mono: Glimpse, color: Glimpse, valid: Array, reach: int) -> Verdict:
    """`valid` is where the colour camera sees the aligned planes, and `reach` the search range in their pixels."""
    if math.isnan(verdict.score):
        return verdict
    pair = _Thumbnails.of(mono.planes[0], color.planes[0], valid, reach)
    if pair is None:
        return verdict
    if verdict.refusal and (pair.is_mono_dim() or pair.correlation() < LEAST_CORRELATION):
        return verdict
    if _is_defocused(mono.strips, color.strips):
        return replace(verdict, refusal=DEFOCUSED)
    if pair.is_mono_covered():
        return replace(verdict, refusal=COVERED)
    if verdict.refusal and _relative_noise(color.strips) > max(HEAVY_NOISE, _relative_noise(mono.strips)):
        return replace(verdict, refusal=None)
    return verdict


@dataclass(frozen=True)
class _Thumbnails:
    """Gray, and so small that noise has averaged out. A thing lies up to `reach` cells further left in `color`."""

    mono: Array
    color: Array
    valid: Array
    reach: int
    mono_tones: Array
    color_tones: Array

    @classmethod
    def of(cls, mono: Array, color: Array, valid: Array, reach: int) -> _Thumbnails | None:
        """None if there is nothing to compare."""
        height, width = valid.shape
        ratio = max(1, min(round(math.sqrt(valid.size / THUMBNAIL_CELLS)), min(height, width) // LEAST_CELLS))
        rows, columns = height // ratio, width // ratio

        def shrunk(plane: Array) -> Array:
            return cv2.resize(plane[: rows * ratio, : columns * ratio], (columns, rows), interpolation=cv2.INTER_AREA)

        is_valid = valid[ratio // 2 :: ratio, ratio // 2 :: ratio][:rows, :columns] > 0
        if min(rows, columns) < LEAST_CELLS or not is_valid.any():
            return None
        grays = shrunk(mono[0]), np.sum([weight * shrunk(plane) for weight, plane in zip(LUMA, color)], 0)
        places = np.linspace(0, is_valid.sum() - 1, TONE_POINTS).astype(int)
        mono_tones, color_tones = (np.sort(gray[is_valid])[places] for gray in grays)
        if min(_brightness(mono_tones), _brightness(color_tones)) < LEAST_LIGHT:
            return None
        return cls(*grays, is_valid, math.ceil(reach / ratio), mono_tones, color_tones)

    def is_mono_dim(self) -> bool:
        return _brightness(self.mono_tones) < DIM * _brightness(self.color_tones)

    def correlation(self) -> float:
        """Of the two frames' detail: the median over the cells, each at its best shift."""
        mono, color = (gray - cv2.blur(gray, (5, 5)) for gray in (self.mono, self.color))
        window = MATCH_WINDOW, MATCH_WINDOW
        mono_energy, color_energy = (cv2.blur(detail * detail, window).clip(0) for detail in (mono, color))
        best = np.zeros_like(mono)
        shifts = (np.moveaxis(self._shifted(plane), 2, 0) for plane in (color, color_energy))
        for seen, seen_energy in zip(*shifts):
            best = np.maximum(best, cv2.blur(mono * seen, window) / np.sqrt(mono_energy * seen_energy + 1e-14))
        return float(np.median(best[self.valid]))

    def is_mono_covered(self) -> bool:
        """A cover on the colour lens makes a plain wall look wrong too, so the frame that hides more is blamed."""
        hidden = self._hidden_share()
        return hidden >= LEAST_COVERED and hidden > self._with_roles_swapped()._hidden_share()

    def _hidden_share(self) -> float:
        """A cover is a flat area of the mono frame that is unlike the colour frame at any one shift."""
        mono = cv2.blur(self.mono, (3, 3))
        span = cv2.morphologyEx(mono, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        is_flat = (span < FLAT * _brightness(self.mono_tones)) & (mono < CLIPPED) & self.valid
        _, labels = cv2.connectedComponents(is_flat.astype(np.uint8), connectivity=4)
        cells = int(self.valid.sum())
        large = np.flatnonzero(np.bincount(labels[is_flat]) >= LEAST_COVERED * cells)
        if not len(large):
            return 0
        seen = self._shifted(np.where(self.valid, cv2.blur(self.color, (3, 3)), np.nan))
        columns_seen = np.arange(mono.shape[1])[:, None] + np.arange(-self.reach, 1)
        weights = np.where(columns_seen < 0, UNSEEN_WEIGHT, 1)
        most_unlike = 0.0
        for label in large:
            area = labels == label
            expected = np.interp(mono[area], self.mono_tones, self.color_tones).astype(np.float32)
            is_unlike = np.abs(seen[area] - expected[:, None]) > UNLIKE * _brightness(self.color_tones)
            most_unlike = max(most_unlike, float((is_unlike * weights[area.nonzero()[1]]).sum(0).min()))
        return most_unlike / cells

    def _with_roles_swapped(self) -> _Thumbnails:
        color, mono, valid = (np.ascontiguousarray(plane[:, ::-1]) for plane in (self.color, self.mono, self.valid))
        return _Thumbnails(color, mono, valid, self.reach, self.color_tones, self.mono_tones)

    def _shifted(self, plane: Array) -> Array:
        """(H, W, shifts). The band that the colour camera does not see is compared with what lies beside it."""
        return sliding_window_view(np.pad(plane, ((0, 0), (self.reach, 0)), "reflect"), self.reach + 1, 1)


def _brightness(tones: Array) -> float:
    return float(tones[round(BRIGHT * (TONE_POINTS - 1))])


def _is_defocused(mono_strips: Array, color_strips: Array) -> bool:
    """Whether the mono frame lacks detail that the colour frame shows above its noise, and so the fallback would."""
    length = min(mono_strips.shape[1], color_strips.shape[1]) // 2
    mono, color = _lines(mono_strips, length), _lines(color_strips, length)
    (mono_fine, mono_doubt), (color_fine, color_doubt) = _detail(mono, 1), _detail(color, 1)
    mono_coarse, color_coarse = _detail(mono, COARSE_STEP)[0], _detail(color, COARSE_STEP)[0]
    if min(mono_coarse, color_coarse) <= 0 or color_fine <= LEAST_CERTAINTY * color_doubt:
        return False
    return (mono_fine + 2 * mono_doubt) / mono_coarse < LEAST_SHARPNESS * color_fine / color_coarse


def _lines(strips: Array, length: int) -> Array:
    """Two gray lines of this `length` from each strip, one after the other. A mosaic's quads become single values."""
    lines = cv2.resize(strips[:, : strips.shape[1] // 2 * 2], (length, 2 * STRIPS), interpolation=cv2.INTER_AREA)
    return (cv2.cvtColor(lines, cv2.COLOR_RGB2GRAY) if lines.ndim == 3 else lines).astype(np.float32)


def _detail(lines: Array, step: int) -> tuple[float, float]:
    """The energy of the bends over `step` values, and its standard error. Two lines share detail but not noise."""
    bends = lines[:, 2 * step :] + lines[:, : -2 * step] - 2 * lines[:, step:-step]
    first, second = bends[::2], bends[1::2]
    noise = cv2.norm(first, second, cv2.NORM_L2SQR) / (2 * first.size)
    return float((first * second).mean()), noise / math.sqrt(first.size)


def _relative_noise(strips: Array) -> float:
    """The noise's deviation over the mean. Pixels two apart have one colour in a mosaic too."""
    rows = strips.reshape(STRIPS, STRIP_WIDTH, strips.shape[1], -1).astype(np.float32)
    down = rows[:, 2:] - rows[:, :-2]
    diagonal = (down[:, :, 2:] - down[:, :, :-2]) / 2
    return DEVIATIONS_PER_MEDIAN * float(np.median(np.abs(diagonal))) / max(float(rows.mean()), 1)
