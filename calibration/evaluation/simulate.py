"""Turns a colour stereo pair into a mono + colour capture whose truth is known."""

from __future__ import annotations

import zlib

import numpy as np

from duolens.runtime.pixels.formats import RGB_TO_YCBCR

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


def _expose(light: np.ndarray, level: float, random: np.random.Generator) -> np.ndarray:
    shot_noise = random.standard_normal(light.shape, np.float32) * np.sqrt(light) * level
    return np.rint(255 * (light + shot_noise)).clip(0, 255).astype(np.uint8)


def _other_mono_camera(scene: np.ndarray, random: np.random.Generator) -> np.ndarray:
    spectral_response = random.dirichlet([14, 16, 10])
    falloff, exposure, gamma = random.uniform([0, 0.75, 0.75], [0.1, 1, 1.1])
    radius = np.add.outer(*(np.linspace(-1, 1, side) ** 2 for side in scene.shape[:2]))
    return exposure * (1 - falloff * radius) * (scene @ spectral_response) ** gamma
