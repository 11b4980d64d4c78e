"""A rig's own sensors, as far as its captures show them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from duolens.networks.color_view.noise import Noise
from duolens.runtime.rig.rig import Camera
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.losses import LINE
from duolens.training.color_view.sensors import Sensor, draw_sensor

# In electrons at a frame's mean. With more, shot noise hides the rest; with fewer, it is too faint to count them by.
DIM_LIGHTS = (1.5, 100.0)
DIMMEST_FRAMES = 5
OWN_SHARE = 0.8  # the other sensors are drawn from the wide range that the model knows, lest it forget them
MEASURING_ERROR = 1.4


def electrons_at_mean(noise: Noise) -> float:
    return (noise.mean / noise.shot).item()


def _dark_noise(noise: Noise) -> Tensor:
    """The read, row and column noise, in electrons."""
    variance = noise.shot * noise.level + noise.read
    # A mean of LINE samples keeps all of the noise that they share, and one part in LINE of the rest.
    rows, columns = (variance * (2 * log).expm1().relu() / (LINE - 1) for log in (noise.in_rows, noise.in_columns))
    read = (noise.read - rows - columns).maximum(noise.read / 4)
    return (torch.cat([read, rows, columns]).sqrt() / noise.shot).flatten()


@dataclass(frozen=True)
class OwnSensor:
    dark_noise: tuple[float, ...] | None  # read, row and column noise in electrons; None if no frame was dim
    clips_at_black: bool

    @classmethod
    def measure(cls, camera: Camera, noises: Sequence[Noise]) -> OwnSensor:
        dim = [noise for noise in noises if DIM_LIGHTS[0] < electrons_at_mean(noise) < DIM_LIGHTS[1]]
        found = [_dark_noise(noise) for noise in sorted(dim, key=electrons_at_mean)[:DIMMEST_FRAMES]]
        return cls(tuple(torch.stack(found).median(0).values.tolist()) if found else None, camera.black == 0)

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
