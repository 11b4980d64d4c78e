"""What duolens is compared with on RAW frames. Both peers are told the light, which duolens has to find for itself."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from duolens.calibration.evaluation.sensors import BLACK_LEVEL, LIGHTS, WHITE_BALANCE, WHITE_LEVEL
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.pixels.curves import CURVES

PEDESTAL = 8  # electrons, added before the root so that the noise below black is kept
ROOT_LOSS = 0.25  # electrons by which the square of a mean root falls short of the mean
QUAD_GAINS = np.take(WHITE_BALANCE, [0, 1, 1, 2]).astype(np.float32)
MATCHED_WIDTH = 512


def light_of(codes):
    return (codes - np.float32(BLACK_LEVEL)) / np.float32(WHITE_LEVEL - BLACK_LEVEL)


def blurred(plane, sigma):
    return cv2.GaussianBlur(plane, (0, 0), sigma)


@dataclass(frozen=True)
class Tuning:
    band: float  # half-size pixels; finer detail may come from the mono camera
    tolerance: float  # of the two cameras' disagreement
    mono_share: float
    luma_radius: int
    luma_sigma: float
    chroma_radius: int
    chroma_epsilon: float


# From a coordinate search on training scenes. Luma's window is kept small, because it sets the time.
TUNINGS = {
    "day": Tuning(0.52, 5, 0.67, 1, 2.8, 1, 1.07),
    "dusk": Tuning(0.43, 7, 0.8, 2, 5, 1, 2.14),
    "night": Tuning(0.71, 9, 0.65, 4, 12.1, 3, 2.86),
}


class OpenCVRaw:
    """Both cameras, in the colour camera's view. It works on bytes of the light's root, in which noise is about even.

    Every full-size step is one call of OpenCV, and chroma is filtered at half size.
    """

    def __init__(self, light, tuning=None):
        self.tuning, electrons = tuning or TUNINGS[light], LIGHTS[light]
        self.flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self.flow.setFinestScale(1)
        self.pedestal = PEDESTAL / electrons
        self.root_steps = 255 / (1 + self.pedestal) ** 0.5
        restored = (np.arange(256) / self.root_steps) ** 2 - self.pedestal + ROOT_LOSS / electrons
        self.display = np.rint(255 * CURVES["srgb"].encode(restored.clip(0, 1))).astype(np.uint8)

    def __call__(self, mono, mosaic):
        tuning = self.tuning
        rgb = cv2.cvtColor(self.roots(mosaic, site_gains(mosaic.shape)), cv2.COLOR_BayerRGGB2RGB_EA)
        luma, *chroma = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))
        luma = self.merged(luma, self.aligned(self.roots(mono, 1.0), luma))
        luma = cv2.bilateralFilter(luma, 2 * tuning.luma_radius + 1, tuning.luma_sigma, 0.6 * tuning.luma_radius)
        guide, *chroma = (shrunk(plane, 2).astype(np.float32) for plane in (luma, *chroma))
        chroma = guided(chroma, guide, tuning.chroma_radius, tuning.chroma_epsilon)
        chroma = (cv2.resize(cv2.convertScaleAbs(plane), luma.shape[::-1]) for plane in chroma)
        return cv2.LUT(cv2.cvtColor(cv2.merge([luma, *chroma]), cv2.COLOR_YCrCb2RGB), self.display)

    def roots(self, codes, gains):
        light = cv2.multiply(codes - np.float32(BLACK_LEVEL), gains, scale=1 / (WHITE_LEVEL - BLACK_LEVEL))
        return cv2.convertScaleAbs(cv2.sqrt(cv2.max(light + np.float32(self.pedestal), 0.0)), alpha=self.root_steps)

    def aligned(self, mono, luma):
        """The mono plane in the colour camera's view and at its brightness."""
        ratio = max(1, round(luma.shape[1] / MATCHED_WIDTH))
        mono = cv2.convertScaleAbs(mono, alpha=cv2.mean(luma)[0] / cv2.mean(mono)[0])
        flow = self.flow.calc(*(blurred(shrunk(plane, ratio), 0.7) for plane in (luma, mono)), None)
        along_rows = cv2.resize(flow * np.float32([ratio, 0]), luma.shape[::-1])
        return cv2.remap(mono, along_rows, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP)

    def merged(self, luma, mono):
        """Moves the luma's fine detail toward the mono camera's, as far as their coarser detail agrees."""
        tuning, difference = self.tuning, cv2.subtract(mono, luma, dtype=cv2.CV_32F)
        coarse = blurred(shrunk(difference, 2), tuning.band)
        mismatch = coarse - cv2.blur(coarse, (7, 7))
        trust = tuning.mono_share * cv2.exp(cv2.blur(mismatch * mismatch, (3, 3)) * (-1 / tuning.tolerance**2))
        trust, coarse = (cv2.resize(plane, luma.shape[::-1]) for plane in (trust, coarse))
        return cv2.add(luma, trust * (difference - coarse), dtype=cv2.CV_8U)


@cache
def site_gains(shape):
    return np.tile(QUAD_GAINS.reshape(2, 2), (shape[0] // 2, shape[1] // 2))


def shrunk(plane, ratio):
    return cv2.resize(plane, None, None, 1 / ratio, 1 / ratio, cv2.INTER_AREA)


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
