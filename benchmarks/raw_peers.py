"""What duolens is compared with on RAW frames. Both peers are told the light, which duolens has to find for itself."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from duolens.calibration.evaluation.sensors import BLACK_LEVEL, LIGHTS, MONO_ADVANTAGE, WHITE_BALANCE, WHITE_LEVEL
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.pixels.curves import CURVES

PEDESTAL = 8  # electrons, added before the root so that the noise below black is kept
ROOT_LOSS = 0.25  # electrons by which the square of a mean root falls short of the mean
ROOT_STEPS = 40_000  # OpenCV demosaics only whole numbers
QUAD_GAINS = np.take(WHITE_BALANCE, [0, 1, 1, 2]).astype(np.float32)
TO_OPPONENT = np.float32([[0.3, 0.5, 0.2], [1, -1, 0], [0, -1, 1]])
MATCHED_WIDTH = 700


def light_of(codes):
    return (codes - np.float32(BLACK_LEVEL)) / np.float32(WHITE_LEVEL - BLACK_LEVEL)


def blurred(plane, sigma):
    return cv2.GaussianBlur(plane, (0, 0), sigma)


@dataclass(frozen=True)
class Tuning:
    band: float  # pixels; finer detail may come from the mono camera
    tolerance: float  # of the two cameras' disagreement
    mono_share: float
    luma_radius: int
    luma_sigma: float
    chroma_radius: int
    chroma_epsilon: float


# The best that a coordinate search found on training scenes.
TUNINGS = {
    "day": Tuning(1.0, 0.02, 0.91, 2, 0.0059, 2, 0.0059),
    "dusk": Tuning(0.88, 0.03, 0.8, 2, 0.02, 3, 0.012),
    "night": Tuning(2.0, 0.038, 0.65, 6, 0.076, 8, 0.017),
}


class OpenCVRaw:
    """Both cameras, in the colour camera's view. It works on the root of the light, in which noise is about even."""

    def __init__(self, light, tuning=None):
        self.tuning, electrons = tuning or TUNINGS[light], LIGHTS[light]
        self.flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self.flow.setFinestScale(1)
        pedestal, levels = PEDESTAL / electrons, light_of(np.arange(WHITE_LEVEL + 1, dtype=np.float32))
        self.color_roots = [
            np.rint(ROOT_STEPS * root(levels * gain, pedestal)).astype(np.uint16) for gain in QUAD_GAINS
        ]
        self.mono_roots = root(levels, pedestal / MONO_ADVANTAGE)
        restored = (np.arange(2**16) / ROOT_STEPS) ** 2 - pedestal + ROOT_LOSS / electrons
        self.display = np.rint(255 * CURVES["srgb"].encode(restored.clip(0, 1))).astype(np.uint8)

    def __call__(self, mono, mosaic):
        tuning, roots = self.tuning, np.empty_like(mosaic)
        for (row, column), table in zip(np.ndindex(2, 2), self.color_roots):
            roots[row::2, column::2] = table.take(without_hot_pixels(mosaic[row::2, column::2]))
        rgb = cv2.cvtColor(roots, cv2.COLOR_BayerRGGB2RGB_EA).astype(np.float32)
        luma, *chroma = cv2.split(cv2.transform(rgb, TO_OPPONENT / ROOT_STEPS))
        luma = self.merged(luma, self.aligned(self.mono_roots.take(without_hot_pixels(mono)), luma))
        luma = cv2.bilateralFilter(luma, 2 * tuning.luma_radius + 1, tuning.luma_sigma, 0.6 * tuning.luma_radius)
        chroma = guided(chroma, luma, tuning.chroma_radius, tuning.chroma_epsilon)
        rgb = cv2.transform(cv2.merge([luma, *chroma]), np.linalg.inv(TO_OPPONENT) * ROOT_STEPS)
        return self.display.take(cv2.add(rgb, (0, 0, 0, 0), dtype=cv2.CV_16U))

    def aligned(self, mono, luma):
        """The mono plane in the colour camera's view and at its brightness."""
        height, width = luma.shape
        ratio = max(1, round(width / MATCHED_WIDTH))
        mono = mono * np.float32(cv2.mean(luma)[0] / cv2.mean(mono)[0])
        small = (cv2.resize(plane, None, None, 1 / ratio, 1 / ratio, cv2.INTER_AREA) for plane in (luma, mono))
        flow = self.flow.calc(*(cv2.convertScaleAbs(blurred(plane, 0.7), alpha=220) for plane in small), None)
        x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in (width, height)))
        return cv2.remap(mono, x + cv2.resize(flow[..., 0] * ratio, (width, height)), y, cv2.INTER_CUBIC)

    def merged(self, luma, mono):
        """Moves the luma's fine detail toward the mono camera's, as far as their coarser detail agrees."""
        tuning, difference = self.tuning, mono - luma
        coarse = blurred(difference, tuning.band)
        mismatch = coarse - cv2.blur(coarse, (15, 15))
        trust = cv2.exp(cv2.blur(mismatch * mismatch, (5, 5)) * np.float32(-1 / tuning.tolerance**2))
        return luma + np.float32(tuning.mono_share) * trust * (difference - coarse)


def root(light, pedestal):
    return np.sqrt(np.maximum(light + np.float32(pedestal), 0))


def without_hot_pixels(codes):
    neighbours = cv2.dilate(codes, np.uint8([[1, 1, 1], [1, 0, 1], [1, 1, 1]]))
    return np.where(codes == WHITE_LEVEL, neighbours, codes)


def guided(planes, guide, radius, epsilon):
    """He et al.'s guided filter."""

    def mean(plane):
        return cv2.blur(plane, (2 * radius + 1,) * 2)

    level = mean(guide)
    variance = mean(guide * guide) - level * level + np.float32(epsilon**2)
    for plane in planes:
        own_level = mean(plane)
        slope = (mean(plane * guide) - own_level * level) / variance
        yield mean(slope) * guide + mean(own_level - slope * level)


class OneCamera:
    """An ONNX network that demosaics and denoises the colour frame alone.

    It takes `quads`, the balanced linear R, G, G and B planes (1, 4, H/2, W/2) with sides that divide by 4, and
    `electrons` at white (1, 1, 1, 1). It gives sRGB in 0..1 (1, 3, H, W).
    """

    def __init__(self, path: Path, light, threads):
        self.session, self.electrons = open_session(path.read_bytes(), {}, threads), LIGHTS[light]

    def __call__(self, mono, mosaic):
        height, width = mosaic.shape
        quads = light_of(np.stack([mosaic[row::2, column::2] for row, column in np.ndindex(2, 2)]))
        quads = np.pad(quads, [(0, 0), *((0, -side % 4) for side in quads.shape[1:])], "reflect")
        feed = {"quads": (quads * QUAD_GAINS[:, None, None])[None], "electrons": np.float32([[[[self.electrons]]]])}
        rgb = self.session.run(None, feed)[0][0, :, :height, :width]
        return np.rint(255 * np.dstack(rgb).clip(0, 1)).astype(np.uint8)
