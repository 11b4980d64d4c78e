"""The simulated sensors, and darker frames from a real rig's captures."""

import numpy as np
import pytest

from duolens import Rig
from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.dimming import LitCapture
from duolens.calibration.evaluation.samples import read_light, write_light
from duolens.calibration.evaluation.sensors import LIGHTS, Sensor, shoot
from duolens.runtime.pixels.formats import FORMATS
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.workers import Workers

GRAY = np.full((128, 160, 3), 150, np.uint8)


def robust_variance(values):
    return np.var(values[values < 0.99])  # without hot pixels


@pytest.mark.parametrize("light", LIGHTS)
def test_a_shot_has_the_noise_of_its_light(light):
    capture = shoot(GRAY, GRAY, light)
    green = read_light(capture.color, capture.rig.color, capture.rig)[::2, 1::2]
    assert green.mean() == pytest.approx(0.305, rel=0.02)
    assert robust_variance(green) == pytest.approx(0.305 / LIGHTS[light] + (2 / LIGHTS[light]) ** 2, rel=0.1)
    assert np.array_equal(capture.color, shoot(GRAY, GRAY, light).color)
    assert not np.array_equal(capture.color, shoot(GRAY, GRAY, light, frame=1).color)


@pytest.mark.parametrize("layout", [layout for layout in FORMATS if layout.name != "RGBA32"], ids=lambda f: f.name)
def test_light_is_written_as_the_pipeline_reads_it(layout):
    role = "mono" if layout.kind == "gray" else "color"
    fields = {f"{role}_format": layout.name, f"{role}_shift": 2 if layout.bits == 12 and not layout.packed else 0}
    rig = Rig(66, 64, **fields, white_balance=(1, 1, 1) if layout.kind == "bayer" else None)
    camera = getattr(rig, role)
    blocks = np.random.default_rng(0).integers(30, 220, (32, 33) if layout.is_raw else (32, 33, 3))
    picture = blocks.repeat(2, 0).repeat(2, 1)
    light = ((picture / 255 + 0.055) / 1.055) ** 2.4
    frame = write_light(light, camera, rig)
    unpacked = Unpacker(rig, camera, Workers(1))(frame)
    assert np.abs((unpacked[..., ::-1] if layout.order == "BGR" else unpacked) - picture).max() <= 2
    assert np.abs(read_light(frame, camera, rig) - light).max() < 0.015


@pytest.mark.parametrize("light", LIGHTS)
def test_dimming_adds_the_noise_that_a_capture_lacks(light):
    rig, random, sensor = Rig(160, 128, "SRGGB12P", "Y12"), np.random.default_rng(0), Sensor(4000, 3)
    plane = sensor.record(np.full((128, 160), 0.4), random)
    lit = LitCapture(Capture("gray", rig, None, None), plane, plane, sensor, sensor)
    electrons = lit.lights[light]
    assert electrons == min(2000, LIGHTS[light])
    found = read_light(lit.at(light).color, rig.color, rig)
    assert robust_variance(found) == pytest.approx(0.4 / electrons + (3 / electrons) ** 2, rel=0.1)
