"""Time and peak memory from small frames to 24 megapixels, each size in a fresh process."""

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

PROBE = """
import json, sys, time, duolens
from duolens.runtime.io.images import read_image
def seconds(work):
    start = time.perf_counter(); work(); return time.perf_counter() - start
model, mono, color = sys.argv[1], *map(read_image, sys.argv[2:])
with duolens.Pipeline(duolens.Rig(*mono.shape[::-1], "SRGGB8"), model, gate=False) as pipeline:
    first, *later = [seconds(lambda: pipeline.process(mono, color)) for _ in range(2 if model == "paper" else 6)]
    fallback = min(seconds(lambda: pipeline.examine(mono, color, ["fallback"])) for _ in range(2))
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
print(json.dumps([1000 * first, 1000 * sorted(later)[len(later) // 2], 1000 * fallback, peak]))
"""


def main(model: str = "fast", sizes: str = "320x240,1280x800,2048x1024,4000x3000,6000x4000"):
    rows = []
    for size in sizes.split(","):
        shot = sample_capture(tuple(map(int, size.split("x"))))
        with tempfile.TemporaryDirectory() as folder:
            mono, color, out = (Path(folder) / f"{name}.png" for name in ("mono", "color", "out"))
            write_image(mono, shot.mono)
            write_image(color, shot.color)
            figures = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, model, mono, color]))
            start = time.perf_counter()
            command = ["fuse", mono, color, "-o", out, "--color-format", "SRGGB8", "--model", model, "--no-gate"]
            subprocess.run([sys.executable, "-m", "duolens", *command], check=True, capture_output=True)
            rows.append([size, *map(round, figures), round(time.perf_counter() - start, 1)])
    headers = [model, "first frame, ms", "frame, ms", "fallback, ms", "peak MiB", "`duolens fuse`, s"]
    print(tabulate(rows, headers, "github"))


if __name__ == "__main__":
    typer.run(main)
