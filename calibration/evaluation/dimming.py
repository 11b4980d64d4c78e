"""A well-lit capture is its own truth: the same rig's frames in less light are simulated from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.samples import read_light, write_light
from duolens.calibration.evaluation.sensors import LIGHTS, Sensor, noise_source
from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.backends import Weights
from duolens.runtime.backends.watching import watching
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.plan.plan import Plan, Run, Step
from duolens.runtime.rig.canvas import mono_scaling

MOST_SHARE = 0.5  # of a capture's own light. With more, the truth would be as noisy as the frames that it judges.
FEWEST_ELECTRONS = 10.0
# A bright frame hardly shows read noise, and a processed one hides all noise, so measures are held to real sensors'.
READ_NOISES = (1.0, 4.0)
MONO_ADVANTAGES = (0.5, 8.0)
WORD_ZERO, WORD_SCALE = 2**15, 2**13  # OpenCV demosaics only unsigned words, and noise has both signs


@dataclass(frozen=True)
class LitCapture:
    capture: Capture  # as it came, with its own picture as `color_truth`
    mono_light: np.ndarray  # as `read_light` gives them
    color_light: np.ndarray
    mono_sensor: Sensor
    color_sensor: Sensor

    @classmethod
    def measure(cls, capture: Capture, weights: Weights) -> LitCapture:
        """`weights` must have the colour view. They measure the noise, and make the picture."""
        rig, meter, noises = capture.rig, weights.spec.graph("measure_noise").name, []

        def see(plan: Plan, step: Step, arrays: Mapping[str, np.ndarray]) -> None:
            if isinstance(step, Run) and step.graph == meter:
                noises.append(arrays[step.outputs[0]])  # the run is about to fill it

        with watching(see), Pipeline(rig, weights, "cpu", view="color") as pipeline:
            picture = pipeline.process(capture.mono, capture.color).image
        color, mono = (_sensor(*noise.ravel()[:2].tolist()) for noise in noises)
        halvings, _ = mono_scaling(rig)  # the mono frame is measured after them
        advantage = float(np.clip(mono.electrons / 4**halvings / color.electrons, *MONO_ADVANTAGES))
        return cls(
            replace(capture, color_truth=picture),
            read_light(capture.mono, rig.mono, rig),
            read_light(capture.color, rig.color, rig),
            replace(mono, electrons=advantage * color.electrons),
            color,
        )

    @property
    def lights(self) -> dict[str, float]:
        """The electrons at white in each light that it is bright enough for. Its brightest may fall short of LIGHTS."""
        most = MOST_SHARE * self.color_sensor.electrons
        darker = [*list(LIGHTS.values())[1:], FEWEST_ELECTRONS]
        return {name: min(most, LIGHTS[name]) for name, next_darker in zip(LIGHTS, darker) if most > next_darker}

    def at(self, light: str, frame: int = 0) -> Capture:
        """The rig's frames, in its own formats, in one of `lights`. Each `frame` has noise of its own."""
        rig, random = self.capture.rig, noise_source(self.capture.name, light, frame)
        share = self.lights[light] / self.color_sensor.electrons
        mono = write_light(_dimmed(self.mono_light, self.mono_sensor, share, random), rig.mono, rig)
        color = write_light(_dimmed(self.color_light, self.color_sensor, share, random), rig.color, rig)
        return replace(self.capture, mono=mono, color=color, light=light)

    def capped_mono(self, light: str) -> np.ndarray:
        """The mono frame with the cap on the lens."""
        return replace(self, mono_light=np.zeros_like(self.mono_light)).at(light).mono


def _sensor(shot: float, read: float) -> Sensor:
    """At the light x, a sample's variance is shot * x + read."""
    return Sensor(1 / shot, float(np.clip(math.sqrt(read) / shot, *READ_NOISES)))


def _dimmed(light: np.ndarray, sensor: Sensor, share: float, random: np.random.Generator) -> np.ndarray:
    """`light` as `sensor` records it in a `share` of the light. Only the noise that it lacks for that is added."""
    electrons = sensor.electrons * share / (1 - share)
    lacking = Sensor(electrons, sensor.read_noise * math.sqrt(1 - share**2) / (1 - share))
    plane = (mosaic(light) if light.ndim == 3 else light).clip(0, None)
    noise = lacking.record(plane, random) - plane
    if light.ndim == 3:  # as an ISP spreads it
        words = (WORD_ZERO + WORD_SCALE * noise).clip(0, 2**16 - 1).astype(np.uint16)
        noise = (cv2.cvtColor(words, cv2.COLOR_BayerRGGB2RGB).astype(np.float32) - WORD_ZERO) / WORD_SCALE
    # What was blown in the capture is far over white, so noise does not bring it back.
    return np.where(light >= 1, light, light + noise)
