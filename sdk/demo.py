"""The demo's picture: what the colour camera gives as it is, alone but denoised, and fused."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import BLACK_LEVEL, WHITE_BALANCE, WHITE_LEVEL, capped_mono
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.frames import Result

CROP = (60, 90)  # rows and columns
# Two details of the sample: their top left corner in the colour camera's view, and their disparity.
DETAILS = (((165, 325), 50), ((250, 380), 50))
HEADING_ROWS, MARGIN = 48, 6
WHITE, BLACK, YELLOW = 255, (0, 0, 0), (255, 220, 0)


class Panel(NamedTuple):
    caption: str
    image: np.ndarray
    has_mono_view: bool


def compare(pipeline: Pipeline, shot: Capture) -> tuple[Result, list[Panel]]:
    """The result for one of `raw_sample`'s shots, and the three panels."""

    def panel(title: str, image: np.ndarray, has_mono_view: bool) -> Panel:
        truth = shot.truth if has_mono_view else shot.color_truth
        assert truth is not None
        return Panel(f"{title}: {psnr(image, truth):.1f} dB", image, has_mono_view)

    def shown(title: str, result: Result) -> Panel:
        return panel(title, result.image, result.fused and pipeline.view == "mono")

    fused, alone = (pipeline.process(mono, shot.color) for mono in (shot.mono, capped_mono(shot)))
    as_it_is = panel("Colour camera", develop(shot.color), False)
    return fused, [as_it_is, shown("Alone, denoised", alone), shown("With the mono camera", fused)]


def develop(mosaic: np.ndarray) -> np.ndarray:
    """A simulated sensor's mosaic as a plain picture: demosaicked and balanced, with all of its noise."""
    codes = cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB_EA).astype(np.float32)
    light = (codes - BLACK_LEVEL) / (WHITE_LEVEL - BLACK_LEVEL) * WHITE_BALANCE
    return np.rint(255 * CURVES["srgb"].encode(light.clip(0, 1))).astype(np.uint8)


def contact_sheet(panels: list[Panel]) -> np.ndarray:
    """The panels side by side, each above its zoomed crops."""
    return np.hstack([_column(panel) for panel in panels])


def _column(panel: Panel) -> np.ndarray:
    width, marked, crops = panel.image.shape[1], panel.image.copy(), []
    for (top, left), disparity in DETAILS:
        left += disparity * panel.has_mono_view
        crop = panel.image[top : top + CROP[0], left : left + CROP[1]]
        crops.append(cv2.resize(crop, (width // 2, width // 3), interpolation=cv2.INTER_NEAREST))
        cv2.rectangle(marked, (left, top), (left + CROP[1], top + CROP[0]), YELLOW, 2)
    heading = np.full((HEADING_ROWS, width, 3), WHITE, np.uint8)
    cv2.putText(heading, panel.caption, (4, 33), cv2.FONT_HERSHEY_SIMPLEX, 0.9, BLACK, 2, cv2.LINE_AA)
    column = np.vstack([heading, marked, np.hstack(crops)])
    return np.pad(column, ((0, MARGIN), (MARGIN, MARGIN), (0, 0)), constant_values=WHITE)
