"""What fine-tuning gains on a rig unlike any in training: `python benchmarks/own_rig.py SCENES TEST_SCENES [MINUTES]`.

Both are folders of colour stereo pairs. The simulated rig shoots SCENES, mostly by day; `duolens record` saves the
frames, and `duolens train --captures` learns from them alone. The score is on TEST_SCENES, against their true light.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import duolens
from duolens.calibration.evaluation.captures import find_scenes, read_stereo, spread_over
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import LIGHT_OF_BYTE, LIGHTS, Sensor, noise_source
from duolens.calibration.evaluation.simulate import mosaic
from duolens.cli import run
from duolens.cli.options import print_table
from duolens.runtime.pixels.curves import CURVES

SIZE = (448, 352)
BLACK, WHITE = 64, 1023
BALANCE = (2.3, 1.0, 1.4)
RIG = duolens.Rig(*SIZE, "SRGGB10", "Y10", mono_black_level=BLACK, color_black_level=BLACK, white_balance=BALANCE)
# Each colour filter leaks its neighbours' light, and the mono sensor has no infrared filter, so it favours red.
CROSSTALK = np.float32([[0.7, 0.25, 0.05], [0.15, 0.7, 0.15], [0.05, 0.3, 0.65]])
MONO_RESPONSE = np.float32([0.62, 0.22, 0.04])
# The colour lens is soft, and red is out of its focus. The mono lens is sharp, but dark in the corners.
COLOR_BLURS, MONO_CORNER_LOSS = (1.3, 0.8, 0.9), 0.45
MONO_ADVANTAGE = 6.0
READ_NOISE, COLUMN_NOISE = 3.5, 1.5  # in electrons
DIM_EVERY = 6  # one shot in so many is at night, which shows the read and column noise


def light_at_sensors(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    left, right = (LIGHT_OF_BYTE[cv2.resize(view, SIZE, interpolation=cv2.INTER_AREA)] for view in (left, right))
    x, y = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in SIZE))
    mono = left @ MONO_RESPONSE * (1 - MONO_CORNER_LOSS * (x**2 + y**2) / 2)
    planes = cv2.split(right @ CROSSTALK.T)
    return mono, np.dstack([cv2.GaussianBlur(plane, (0, 0), blur) for plane, blur in zip(planes, COLOR_BLURS)])


def frame(light: np.ndarray, electrons: float, random: np.random.Generator) -> np.ndarray:
    recorded = Sensor(electrons, READ_NOISE).record(light, random)
    recorded += random.normal(0, COLUMN_NOISE / electrons, SIZE[0])
    return np.rint(BLACK + recorded * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16)


def shoot(name: str, mono: np.ndarray, color: np.ndarray, light: str) -> tuple[np.ndarray, np.ndarray]:
    random, electrons = noise_source(name, light, 0), LIGHTS[light]
    return frame(mono, MONO_ADVANTAGE * electrons, random), frame(mosaic(color / BALANCE), electrons, random)


def command(*words: object) -> None:
    if status := run([str(word) for word in words]):
        sys.exit(status)


def record(scenes: Path, folder: Path) -> Path:
    shots = []
    for index, scene in enumerate(find_scenes(scenes)):
        seen = light_at_sensors(*read_stereo(scene))
        shots += [shoot(scene.name, *seen, light) for light in ("day", "night")[: 1 + (index % DIM_EVERY == 0)]]
    sources = folder / "mono.raw", folder / "color.raw"
    for source, frames in zip(sources, zip(*shots)):
        np.stack(frames).tofile(source)
    RIG.save(folder / "rig.yaml")
    command("record", "--rig", folder / "rig.yaml", *sources, "-o", folder / "captures")
    return folder / "captures"


def score(model: str | Path, scenes: Path, count: int) -> dict[str, float]:
    """The mean PSNR in each light; with the mono lens capped; and the worst change from that under a finger."""
    figures: dict[str, list[float]] = {name: [] for name in (*LIGHTS, "night, capped", "night, finger")}
    uncovered = np.linspace(-2, 6, SIZE[0], dtype=np.float32).clip(0.05, 1)
    with duolens.Pipeline(RIG, model) as pipeline:
        for scene in spread_over(find_scenes(scenes), count):
            mono, color = light_at_sensors(*read_stereo(scene))
            truth = np.rint(255 * CURVES["srgb"].encode(color.clip(0, 1))).astype(np.uint8)
            cases = [(light, mono, light) for light in LIGHTS]
            cases += [("night, capped", 0 * mono, "night"), ("night, finger", uncovered * mono, "night")]
            for case, seen, light in cases:
                figures[case].append(psnr(pipeline.process(*shoot(scene.name, seen, color, light)).image, truth))
    worst = min(np.subtract(figures.pop("night, finger"), figures["night, capped"]))
    return {case: float(np.mean(values)) for case, values in figures.items()} | {"finger, at worst": worst}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("test_scenes", type=Path)
    parser.add_argument("minutes", type=float, nargs="?", default=10)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--count", type=int, default=16, help="the most test scenes")
    parser.add_argument("--run", type=Path, help="a new folder to keep the run in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        captures, output = record(options.scenes, Path(folder)), options.run or Path(folder, "run")
        command("train", "--from", options.model, "--captures", captures, "--minutes", options.minutes, "-o", output)
        models = {"before": options.model, "after": output / "model.safetensors"}
        rows = [{"": name, **score(model, options.test_scenes, options.count)} for name, model in models.items()]
    print_table(f"PSNR on held-out scenes, around {options.minutes:g} minutes of fine-tuning", rows, 2)


if __name__ == "__main__":
    main()
