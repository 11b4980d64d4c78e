"""Quality and time of every model in the mono view beside OpenCV, as a table and a plot.

python benchmarks/compare.py STEREO_FOLDER [--plot docs/quality-time.png]
"""

import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import opencv_peer
import typer
from tabulate import tabulate

import duolens
from duolens.bench import time_calls
from duolens.calibration.evaluation.captures import find_scenes, simulated
from duolens.calibration.evaluation.metrics import psnr
from duolens.sample import sample_capture


def method(name, rig, resources, *, gate):
    if name in opencv_peer.MATCHERS:
        return partial(opencv_peer.fuse, opencv_peer.MATCHERS[name])
    pipeline = resources.enter_context(duolens.Pipeline(rig, name, view="mono", gate=gate))
    return lambda mono, color: pipeline.process(mono, color).image


def mean_psnr(name, captures):
    """The mean over datasets, so that a large one counts no more than a small one."""
    datasets = defaultdict(list)
    for capture in captures:
        with ExitStack() as resources:
            image = method(name, capture.rig, resources, gate=False)(capture.mono, capture.color)
        datasets[capture.name.rpartition("/")[0]].append(psnr(image, capture.truth))
    return np.mean([np.mean(values) for values in datasets.values()])


def milliseconds(name, shot):
    time.sleep(0.3)  # the previous method's threads may still be spinning
    with ExitStack() as resources:
        run = method(name, shot.rig, resources, gate=name != "paper")
        return time_calls(lambda: run(shot.mono, shot.color), 1.5)["median_ms"]


def main(stereo: Path, models: str = "fast,quality", plot: Path | None = None):
    captures = [simulated(scene, setup) for scene in find_scenes(stereo) for setup in (1, 2)]
    shots = [sample_capture(size, setup=1) for size in ((1280, 800), (2048, 1024))]
    rows = [
        [name, mean_psnr(name, captures), *(milliseconds(name, shot) for shot in shots)]
        for name in (*opencv_peer.MATCHERS, *models.split(","))
    ]
    print(tabulate(rows, ["", "RGB PSNR, dB", "1280×800, ms", "2048×1024, ms"], "github", ("", ".2f", ".1f", ".1f")))
    if plot:
        _, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
        for name, decibels, _, duration in rows:
            axes.plot(duration, decibels, "o", color="gray" if name in opencv_peer.MATCHERS else "C0")
            axes.annotate(name, (duration, decibels), xytext=(6, -3), textcoords="offset points")
        axes.margins(0.18)
        axes.set(xscale="log", xlabel="ms per 2048×1024 frame", ylabel="mean RGB PSNR, dB")
        plt.savefig(plot, dpi=110)


if __name__ == "__main__":
    typer.run(main)
