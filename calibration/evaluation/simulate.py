"""Turns a colour stereo pair into a mono + colour capture whose truth is known.

The cameras' physics is written here once, for NumPy arrays and torch tensors alike. Training draws wider settings.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from duolens.runtime.pixels.formats import RGB_TO_YCBCR

Light = Any  # an array or a tensor

MONO_NOISE = 0.01
# Setups 1 and 2 are Dong & Li's. Setup 3 is setup 2 with cameras that differ as real ones do.
COLOR_NOISE = {1: 0.03, 2: 0.07, 3: 0.07}


def simulate(left: np.ndarray, right: np.ndarray, setup: int, name: str = "") -> tuple[np.ndarray, np.ndarray]:
    """The mono frame of the left view and the colour frame of the right. `name` seeds the noise."""
    random = np.random.default_rng([zlib.crc32(name.encode(errors="replace")), setup])
    scene = left * np.float32(1 / 255)
    if setup == 3:
        gray, right = _other_mono_camera(scene, random), np.pad(right[:-1], ((1, 0), (0, 0), (0, 0)), "edge")
    else:
        gray = scene @ RGB_TO_YCBCR[0]
    return _expose(gray, MONO_NOISE, random), _expose(right * np.float32(1 / 255), COLOR_NOISE[setup], random)


def mosaic(rgb: np.ndarray) -> np.ndarray:
    """What an RGGB sensor records of `rgb`."""
    rows, columns = np.arange(len(rgb))[:, None], np.arange(rgb.shape[1])
    return rgb[rows, columns, rows % 2 + columns % 2]


def with_shot_noise(light: Light, level: Any, draws: Light) -> Light:
    """`light` in 0..1 with noise of deviation `level` × √light, from standard normal `draws`."""
    return light + draws * light**0.5 * level


def through_other_optics(gray: Light, squared_radius: Light, falloff: float, exposure: float, gamma: float) -> Light:
    """`gray` as a camera with its own vignetting, exposure and tone curve records it. The corners' radius² is 2."""
    return exposure * (1 - falloff * squared_radius) * gray**gamma


def _expose(light: np.ndarray, level: float, random: np.random.Generator) -> np.ndarray:
    noisy = with_shot_noise(light, level, random.standard_normal(light.shape, np.float32))
    return np.rint(255 * noisy).clip(0, 255).astype(np.uint8)


def _other_mono_camera(scene: np.ndarray, random: np.random.Generator) -> np.ndarray:
    spectral_response = random.dirichlet([14, 16, 10])
    falloff, exposure, gamma = random.uniform(0, 0.1), random.uniform(0.75, 1), random.uniform(0.75, 1.1)
    squared_radius = np.add.outer(*(np.linspace(-1, 1, side) ** 2 for side in scene.shape[:2]))
    return through_other_optics(scene @ spectral_response, squared_radius, falloff, exposure, gamma)
