"""PSNR by light, and time per frame, on simulated RAW frames: our models beside OpenCV and a one-camera network.

python benchmarks/night.py STEREO_FOLDER [--one-camera NETWORK.onnx] [--scenes 0]
"""

import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from raw_peers import OneCamera, OpenCVRaw
from tabulate import tabulate

from duolens import Pipeline
from duolens.bench import time_calls
from duolens.calibration.evaluation.captures import find_scenes, read_stereo, spread_over
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import LIGHTS, capped_mono, raw_rig, shoot
from duolens.runtime.pipeline import thread_count
from duolens.sample import raw_sample
from duolens.weights import find_weights

TIMED_SIZES = ((1280, 800), (2048, 1024))
ROUNDS, SECONDS = 3, 0.3  # the methods take turns, so that a busy moment harms none of them alone
REST = 0.2  # seconds, for the previous method's threads to stop spinning


def run_of(pipeline):
    return lambda mono, color: pipeline.process(mono, color).image


def open_models(models, rig, resources):
    return {name: run_of(resources.enter_context(Pipeline(rig, weights))) for name, weights in models.items()}


def scores(scenes, models, peers):
    """The mean PSNR by method and light. Each dataset counts the same, however many scenes it has."""
    found = defaultdict(lambda: defaultdict(list))
    for scene in scenes:
        left, right = read_stereo(scene)
        with ExitStack() as resources:
            ours = open_models(models, raw_rig(*left.shape[1::-1]), resources)
            for light in LIGHTS:
                shot = shoot(left, right, light, scene.name)
                images = {name: run(shot.mono, shot.color) for name, run in (peers[light] | ours).items()}
                capped = capped_mono(shot)
                images |= {f"{name}, mono lens capped": run(capped, shot.color) for name, run in ours.items()}
                for name, image in images.items():
                    found[name, light][scene.name.rpartition("/")[0]].append(psnr(image, shot.color_truth))
    return {key: np.mean([np.mean(values) for values in datasets.values()]) for key, datasets in found.items()}


def milliseconds(size, models, peers):
    shot, times = raw_sample(size, "dusk"), defaultdict(list)
    with ExitStack() as resources:
        runs = peers[shot.light] | open_models(models, shot.rig, resources)
        for _ in range(ROUNDS):
            for name, run in runs.items():
                time.sleep(REST)
                times[name].append(time_calls(lambda run=run: run(shot.mono, shot.color), SECONDS)["median_ms"])
    return {name: np.median(values) for name, values in times.items()}


def main(
    stereo: Path,
    models: str = "fast,quality",
    one_camera: Annotated[Path | None, typer.Option(help="An ONNX network; raw_peers.py says what it takes.")] = None,
    scenes: Annotated[int, typer.Option(help="How many scenes, evenly from all; 0 takes every one.")] = 16,
):
    weights = {f"duolens `{name}`": find_weights(name) for name in models.split(",")}
    peers = {light: {"OpenCV, both cameras": OpenCVRaw(light)} for light in LIGHTS}
    for light in LIGHTS if one_camera else ():
        peers[light]["One-camera network"] = OneCamera(one_camera, light, thread_count(None))
    found = find_scenes(stereo)
    chosen = spread_over(found, scenes or len(found))
    decibels = scores(chosen, weights, peers)
    times = [milliseconds(size, weights, peers) for size in TIMED_SIZES]
    rows = [
        [name, *(decibels[name, light] for light in LIGHTS), *(column.get(name) for column in times)]
        for name in dict.fromkeys(name for name, _ in decibels)
    ]
    headers = [f"{len(chosen)} scenes", *(f"{light}, dB" for light in LIGHTS)]
    headers += [f"{width}×{height}, ms" for width, height in TIMED_SIZES]
    print(tabulate(rows, headers, "github", ("", *[".2f"] * len(LIGHTS), ".1f", ".1f")))


if __name__ == "__main__":
    typer.run(main)
