"""Time and peak memory from small frames to 24 megapixels, each size and view in a fresh process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer
from tabulate import tabulate

from duolens.runtime.io.images import write_image
from duolens.sample import sample_capture
from duolens.weights import find_weights

PROBE = """
import json, statistics, sys, time, duolens
from duolens.runtime.io.images import read_image

def milliseconds(mono):
    start = time.perf_counter()
    pipeline.process(mono, color)
    return 1000 * (time.perf_counter() - start)

model, view, mono, color = *sys.argv[1:3], *map(read_image, sys.argv[3:])
rig, repeats = duolens.Rig(*mono.shape[::-1], "SRGGB8"), 1 if model == "paper" else 5
with duolens.Pipeline(rig, model, view=view, gate=False) as pipeline:
    first, usual = milliseconds(mono), statistics.median(milliseconds(mono) for _ in range(repeats))
with duolens.Pipeline(rig, model, view=view) as pipeline:
    capped = min(milliseconds(mono * 0) for _ in range(2))
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
print(json.dumps([first, usual, capped, peak]))
"""
HEADERS = ["view", "first frame, ms", "frame, ms", "mono lens capped, ms", "peak MiB", "`duolens fuse`, s"]


def measure(model, view, mono, color):
    figures = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, model, view, mono, color]))
    command = ["fuse", mono, color, "-o", mono.with_stem("out"), "--color-format", "SRGGB8", "--no-gate"]
    command += ["--model", model, "--view", view]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "duolens", *command], check=True, capture_output=True)
    return [*map(round, figures), round(time.perf_counter() - start, 1)]


def main(model: str = "fast", sizes: str = "320x240,1280x800,2048x1024,4000x3000,6000x4000"):
    rows = {view: [] for view in find_weights(model).spec.views}
    for size in sizes.split(","):
        shot = sample_capture(tuple(map(int, size.split("x"))))
        with tempfile.TemporaryDirectory() as folder:
            mono, color = (Path(folder) / f"{name}.png" for name in ("mono", "color"))
            write_image(mono, shot.mono)
            write_image(color, shot.color)
            for view in rows:
                rows[view].append([size, view, *measure(model, view, mono, color)])
    print(tabulate([row for view in rows for row in rows[view]], [model, *HEADERS], "github"))


if __name__ == "__main__":
    typer.run(main)
