"""A rig's own sensors, as far as its captures show them.

The model's noise meter knows a frame's noise as a whole, which tells bright frames from dim ones. How much of it is
read, row and column noise is fitted here, on the dim ones.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from duolens.networks.color_view.sensing.noise import Noise
from duolens.runtime.rig.rig import Camera
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.sensors import Sensor, draw_sensor

# In electrons at a frame's mean. With more, shot noise hides the rest; with fewer, it is too faint to count them by.
DIM_LIGHTS = (1.5, 100.0)
DIMMEST_FRAMES = 5
LEVELS, FEWEST_LEVELS = 16, 4  # of brightness, into which a frame is sorted
LEAST_CONTRAST = 2.0  # between the brightest level and the darkest
FLAT_SHARE = 0.3  # of each level. In the rest, texture would pass for noise.
MOST_CLIPPED = 0.1  # of a level's blocks. Noise that is cut off at the lowest code looks smaller.
AROUND = 5  # the side, in blocks of 2×2 samples, of the area that gives a block's brightness
HOT_QUANTILE = 0.995
DEVIATION_PER_MEDIAN = 1.4826  # of a normal distribution's absolute values
OWN_SHARE = 0.8  # the other sensors are drawn from the wide range that the model knows, lest it forget them
MEASURING_ERROR = 1.4


def electrons_at_mean(noise: Noise) -> float:
    return (noise.mean / noise.shot).item()


def dimmest(noises: Sequence[Noise]) -> list[int]:
    """The places in `noises` of the frames that show best what is not shot noise."""
    lights = sorted((electrons_at_mean(noise), index) for index, noise in enumerate(noises))
    return [index for light, index in lights if DIM_LIGHTS[0] < light < DIM_LIGHTS[1]][:DIMMEST_FRAMES]


def _dark_noise(light: np.ndarray) -> np.ndarray | None:
    """The read, row and column noise in electrons, from a mosaic or a gray frame; None if it is too plain to tell."""
    height, width = (side // 4 * 4 for side in light.shape)
    sites = [light[row:height:2, column:width:2] for row, column in np.ndindex(2, 2)]
    shot, read = _variance_by_light(sites)
    if shot <= 0 or read <= 0:
        return None
    rows, columns = np.mean([(_row_variance(site), _row_variance(site.T)) for site in sites], 0)
    return np.sqrt(np.clip([read, rows, columns], 0, None)) / shot


def _variance_by_light(sites: list[np.ndarray]) -> tuple[float, float]:
    """The slope and the intercept of a sample's own variance over its light; zeros if too few lights show it."""
    light, squares, around, texture, lowest = np.concatenate([_blocks(site) for site in sites], 1)
    points = []
    for level in np.array_split(around.argsort(), LEVELS):
        flat = level[texture[level] <= np.quantile(texture[level], FLAT_SHARE)]
        if np.mean(lowest[flat] == lowest.min()) < MOST_CLIPPED and squares[flat].any():
            points.append((light[flat].mean(), squares[flat].clip(0, np.quantile(squares[flat], HOT_QUANTILE)).mean()))
    if len(points) < FEWEST_LEVELS:
        return 0, 0
    means, variances = np.transpose(points)
    if means.max() < LEAST_CONTRAST * means.min():
        return 0, 0
    shot, read = np.polyfit(means, variances, 1, w=1 / variances)
    return shot, read


def _blocks(site: np.ndarray) -> np.ndarray:
    """Of each 2×2 samples: their light, their noise squared, the light and the texture around them, and the lowest.

    The noise is the difference between the diagonals. That holds nothing that a row or a column shares, and is
    independent of the other three ways to sum the samples, so those can choose the blocks.
    """
    a, b, c, d = corners = [site[row::2, column::2] for row, column in np.ndindex(2, 2)]
    light, window = (a + b + c + d) / 4, (AROUND, AROUND)
    around = cv2.blur(light, window)
    texture = cv2.blur((a + b - c - d) ** 2 + (a - b + c - d) ** 2 + (4 * (light - around)) ** 2, window)
    facts = light, ((a - b - c + d) / 2) ** 2, around - light / AROUND**2, texture, np.min(corners, 0)
    return np.reshape(facts, (len(facts), -1))


def _row_variance(site: np.ndarray) -> float:
    """Of the noise that a row shares. Two far parts of a row have that in common, but little of the scene."""
    ripple = np.diff(site, 2, 0) / np.sqrt(6)
    left, right = (np.median(half, 1) for half in np.array_split(ripple, 2, 1))
    together, apart = (DEVIATION_PER_MEDIAN * np.median(np.abs(both)) for both in (left + right, left - right))
    return (together**2 - apart**2) / 4


@dataclass(frozen=True)
class OwnSensor:
    dark_noise: tuple[float, ...] | None  # read, row and column noise in electrons; None if no frame showed them
    clips_at_black: bool

    @classmethod
    def measure(cls, camera: Camera, dim_frames: Iterable[np.ndarray]) -> OwnSensor:
        """The frames are linear light."""
        found = [noise for noise in map(_dark_noise, dim_frames) if noise is not None]
        return cls(tuple(np.median(found, 0).tolist()) if found else None, camera.black == 0)

    def __str__(self) -> str:
        if not self.dark_noise:
            return "no capture is dim enough to show its read noise, so a wide range is simulated"
        return "read noise {:.1f}, row noise {:.2f} and column noise {:.2f} electrons".format(*self.dark_noise)

    def draw(self, dice: Dice, electrons: Tensor) -> Sensor:
        """This sensor at the gain where white is so many `electrons`."""
        any_sensor, is_own = draw_sensor(dice, electrons), dice.chance(OWN_SHARE)
        own = any_sensor._replace(pedestal=any_sensor.pedestal * (not self.clips_at_black))
        if self.dark_noise:
            read, rows, columns = (
                measured * dice.log_between(1 / MEASURING_ERROR, MEASURING_ERROR) for measured in self.dark_noise
            )
            own = own._replace(read=read, rows=rows, columns=columns)
        return Sensor(*(torch.where(is_own, *pair) for pair in zip(own, any_sensor)))
