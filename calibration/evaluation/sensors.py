"""What a mono and a colour sensor record of a stereo scene, from day to night, as linear RAW."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.rig.rig import Rig

# The electrons that white gives a green pixel. The camera's gain rises as the light falls, so only the noise changes.
LIGHTS = {"day": 6000.0, "dusk": 600.0, "night": 60.0}
ROW_SHARE = 0.1  # of the read noise, which a whole row has in common
HOT_SHARE = 1e-4  # of the pixels

BLACK_LEVEL, WHITE_LEVEL = 240, 4095
WHITE_BALANCE = (1.9, 1.0, 1.7)
MONO_RESPONSE = np.array([0.27, 0.38, 0.2], np.float32)  # to R, G and B; under 1 in all, to spare the highlights
MONO_ADVANTAGE = 3.0  # in electrons at the white level, since it has no colour filter
LIGHT_OF_BYTE = CURVES["srgb"].decode(np.arange(256) / 255).astype(np.float32)


@dataclass(frozen=True)
class Sensor:
    electrons: float  # at the white level
    read_noise: float = 2.0  # in electrons

    def record(self, light: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A plane of `light`, 1 at the white level, with shot, read and row noise and hot pixels. It is not clipped."""
        light = light.clip(0, None)
        charge = random.poisson(light * self.electrons).astype(np.float32)
        charge += self.read_noise * random.standard_normal(light.shape, np.float32)
        charge += ROW_SHARE * self.read_noise * random.standard_normal((len(light), 1), np.float32)
        charge[random.random(light.shape, np.float32) < HOT_SHARE] = self.electrons
        return charge / np.float32(self.electrons)


def noise_source(name: str, light: str, frame: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(f"{name} at {light}".encode(errors="replace")), frame])


def raw_rig(width: int, height: int) -> Rig:
    """The rig of `shoot`'s frames."""
    return Rig(
        width,
        height,
        "SRGGB12",
        "Y12",
        mono_black_level=BLACK_LEVEL,
        color_black_level=BLACK_LEVEL,
        white_balance=WHITE_BALANCE,
    )


def shoot(left: np.ndarray, right: np.ndarray, light: str, name: str = "", frame: int = 0) -> Capture:
    """The mono camera's uint16 frame of the sRGB image `left`, and the colour camera's of `right`, in one of LIGHTS.

    Odd sides lose a pixel. `name` and `frame` seed the noise.
    """
    height, width = (side // 2 * 2 for side in left.shape[:2])
    left, right = (np.ascontiguousarray(view[:height, :width]) for view in (left, right))
    random = noise_source(name, light, frame)
    mono = Sensor(MONO_ADVANTAGE * LIGHTS[light]).record(LIGHT_OF_BYTE[left] @ MONO_RESPONSE, random)
    color = Sensor(LIGHTS[light]).record(mosaic(LIGHT_OF_BYTE[right] / np.array(WHITE_BALANCE, np.float32)), random)
    return Capture(name, raw_rig(width, height), _codes(mono), _codes(color), left, right, light)


def capped_mono(capture: Capture) -> np.ndarray:
    """The mono frame of one of `shoot`'s captures with the cap on the lens: noise alone."""
    assert capture.light
    darkness = np.zeros(capture.mono.shape, np.float32)
    return _codes(Sensor(MONO_ADVANTAGE * LIGHTS[capture.light]).record(darkness, noise_source(capture.name, "cap", 0)))


def _codes(light: np.ndarray) -> np.ndarray:
    return np.rint(BLACK_LEVEL + light * (WHITE_LEVEL - BLACK_LEVEL)).clip(0, WHITE_LEVEL).astype(np.uint16)
