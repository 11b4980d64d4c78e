"""Sorts a folder's captures by what they can teach."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from duolens.calibration.evaluation.captures import Scene, find_scenes, load_captures, spread_over
from duolens.calibration.evaluation.samples import read_light
from duolens.networks.color_view.sensing.noise import Noise
from duolens.runtime.backends import Weights
from duolens.runtime.errors import DuolensError
from duolens.runtime.io.loading import load_frame
from duolens.runtime.plan.color_view.unpacking import has_curve
from duolens.runtime.rig.rig import Camera, Rig
from duolens.training.own_rig.noise import OwnSensor, dimmest, electrons_at_mean
from duolens.training.own_rig.reading import Reading, read_captures

WELL_LIT = 100.0  # electrons at the colour frame's mean: its noise is then a tenth of its signal
HELD_OUT_SHARE = 1 / 8
MOST_PIXELS = 150e6  # of all the captures that are read; each takes ten bytes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RigCaptures:
    training: list[Reading]
    held_out: list[Reading]  # the last ones, since frames that follow each other are much alike
    color_sensor: OwnSensor
    mono_sensor: OwnSensor
    digest: str  # of the files

    @property
    def is_raw(self) -> bool:
        return not has_curve(self.training[0].rig.color)

    @classmethod
    def read(cls, folder: Path, fields: Mapping[str, Any], weights: Weights) -> RigCaptures:
        """`fields` are the rig's. `weights` measure the noise, align the frames and make their pictures."""
        scenes = [scene for scene in find_scenes(folder) if not scene.is_stereo]
        if not scenes:
            raise DuolensError(f"{folder} holds colour stereo pairs, not a rig's captures. Give it as --stereo.")
        first = next(load_captures(scenes, fields, weights))
        scenes = spread_over(scenes, max(2, int(MOST_PIXELS / (first.rig.color.width * first.rig.color.height))))
        others = load_captures(scenes[1:], {**fields, "mono_side": first.rig.mono_side}, weights)
        progress = tqdm(read_captures(chain([first], others), weights), "reading", len(scenes), disable=None)
        readings = list(progress)

        usable = [reading for reading in readings if not _flaw(reading)]
        flaws = Counter(filter(None, map(_flaw, readings)))
        left_out = "".join(f"; in {count}, {flaw}" for flaw, count in flaws.most_common())
        if len(usable) < 2:
            raise DuolensError(
                f"fine-tuning needs at least 2 well-lit captures that fuse, one of them for validation. "
                f"{folder} has {len(usable)} among {len(readings)}{left_out}."
            )
        held_out = max(1, round(len(usable) * HELD_OUT_SHARE))
        rig = first.rig
        color_noises, mono_noises = zip(*((reading.color_noise, reading.mono_noise) for reading in readings))
        color_sensor = _sensor(rig, rig.color, [scene.second for scene in scenes], color_noises)
        mono_sensor = _sensor(rig, rig.mono, [scene.first for scene in scenes], mono_noises)
        captures = cls(usable[:-held_out], usable[-held_out:], color_sensor, mono_sensor, _digest(scenes))
        log.info("training on %d captures and validating on %d%s", len(captures.training), held_out, left_out)
        if captures.is_raw:
            log.info("colour camera: %s\nmono camera: %s", color_sensor, mono_sensor)
        return captures


def _sensor(rig: Rig, camera: Camera, files: Sequence[Path], noises: Sequence[Noise]) -> OwnSensor:
    """Processing hides what a sensor's noise is made of, so only linear frames are measured."""
    dim = [] if has_curve(camera) else [load_frame(files[index], camera.role) for index in dimmest(noises)]
    return OwnSensor.measure(camera, (read_light(frame.data, camera, rig) for frame in dim))


def _digest(scenes: list[Scene]) -> str:
    digest = hashlib.sha256()
    for scene in scenes:
        digest.update(scene.first.read_bytes() + scene.second.read_bytes())
    return digest.hexdigest()


def _flaw(reading: Reading) -> str:
    """Why a capture cannot be its own truth; empty if it can."""
    return "the light is too dim" if electrons_at_mean(reading.color_noise) < WELL_LIT else reading.refusal
