"""Any scene from day to night, as single frames and as video."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.dimming import LitCapture
from duolens.calibration.evaluation.sensors import LIGHTS, capped_mono, shoot
from duolens.runtime.backends import Weights

VIDEO_FRAMES = 8
VIDEO_EVERY = 4  # scenes, since a video costs as much as all its frames
PAN = (1, 3)  # rows and columns per frame
PLAIN = "plain"  # in the place of a light: a scene that stands for the hardest frames, not for the usual ones


@dataclass(frozen=True)
class StereoScene:
    """A colour stereo pair, with the methods of a `LitCapture`."""

    name: str
    left: np.ndarray
    right: np.ndarray

    @property
    def lights(self) -> dict[str, float]:
        return LIGHTS

    def at(self, light: str, frame: int = 0) -> Capture:
        return shoot(self.left, self.right, light, self.name, frame)

    def capped_mono(self, light: str) -> np.ndarray:
        return capped_mono(self.at(light))

    def panned(self, frame: int) -> StereoScene:
        """Mirrored edges come into view, so that the size stays."""
        (down, across), (height, width, _) = np.multiply(PAN, VIDEO_FRAMES - 1 - frame), self.left.shape
        left, right = (
            np.pad(view, ((down, 0), (across, 0), (0, 0)), "reflect")[:height, :width]
            for view in (self.left, self.right)
        )
        return replace(self, left=left, right=right)


LitScene = StereoScene | LitCapture


def lit_scene(capture: Capture, weights: Weights) -> LitScene:
    """The stereo pair that `capture` was simulated from, or else the capture itself, as `weights` measure it."""
    if capture.truth is not None and capture.color_truth is not None:
        return StereoScene(capture.name, capture.truth, capture.color_truth)
    return LitCapture.measure(capture, weights)


def still_video(scene: LitScene, light: str) -> Capture:
    return _as_video([scene.at(light, frame) for frame in range(VIDEO_FRAMES)])


def panning_video(scene: StereoScene, light: str) -> Capture:
    return _as_video([scene.panned(frame).at(light, frame) for frame in range(VIDEO_FRAMES)])


def _as_video(frames: Sequence[Capture]) -> Capture:
    return replace(frames[-1], earlier=tuple((frame.mono, frame.color) for frame in frames[:-1]))


def from_day_to_night(captures: Iterable[Capture], weights: Weights) -> Iterator[Capture]:
    """Each capture as it is. For a model with the colour view, also in each light, and some as video."""
    for index, capture in enumerate(captures):
        yield capture
        if "color" not in weights.spec.views:
            continue
        scene = lit_scene(capture, weights)
        lights = list(scene.lights)
        simulated = [scene.at(light) for light in lights]
        if index % VIDEO_EVERY == 0 and lights:  # the darkest light first, and then each of the others
            simulated.append(still_video(scene, lights[-1 - index // VIDEO_EVERY % len(lights)]))
        elif index % VIDEO_EVERY == 0:  # it is too dark to dim, but a stream of it still builds up its state
            simulated.append(_as_video([capture] * VIDEO_FRAMES))
        yield from (replace(shot, name=f"{capture.name}, {shot.condition}") for shot in simulated)
