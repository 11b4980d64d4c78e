"""What each sensor format and rectification add to a frame's time, in each view."""

from contextlib import ExitStack
from functools import partial

import cv2
import numpy as np
from tabulate import tabulate

from duolens import Calibration, Lens, Pipeline, Rig
from duolens.bench import time_calls
from duolens.runtime.model.spec import VIEWS
from duolens.sample import sample_capture

MATRIX = ((1.6, -0.4, -0.2), (-0.3, 1.5, -0.2), (0, -0.5, 1.5))
SIZES = ((1280, 800), (2048, 1024))
ROUNDS, SECONDS = 5, 0.1  # the cases take turns, so that a busy moment harms none of them alone


def cases(width, height):
    lens = Lens((width, height), (0.8 * width,) * 2, (width / 2, height / 2), (-0.15, 0.03, 0, 0, 0))
    turn = cv2.Rodrigues(np.array([0.01, -0.01, 0.005]))[0].tolist()
    yield "GREY + SRGGB8", {"color_format": "SRGGB8"}
    for name in ("RGB24", "BGR24", "NV12", "YUYV"):
        yield f"GREY + {name}", {"color_format": name}
    for depth in ("10", "10P", "12P", "16"):
        yield f"Y{depth} + SRGGB{depth}", {"mono_format": f"Y{depth}", "color_format": f"SRGGB{depth}"}
    yield "padded rows", {"color_format": "SRGGB8", "mono_stride": width + 64, "color_stride": width + 64}
    yield "colour matrix", {"color_format": "SRGGB8", "color_matrix": MATRIX}
    yield "mono on the right", {"color_format": "SRGGB8", "mono_side": "right"}
    yield "rectification", {"color_format": "SRGGB8", "calibration": Calibration(lens, lens, turn, (-1, 0, 0))}


def buffer(camera, picture):
    """Bytes of the right length with a picture's statistics; the time does not depend on their meaning."""
    layout = camera.format
    data = cv2.resize(picture, (camera.stride or layout.row_bytes(camera.width), layout.rows(camera.height)))
    if layout.bits == 10 and not layout.packed:
        data[:, 1::2] >>= 6
    return data.tobytes()


def extra_time(view, size):
    picture, runs = sample_capture(size).mono, {}
    with ExitStack() as resources:
        for name, fields in cases(*size):
            rig = Rig(*size, **fields)
            pipeline = resources.enter_context(Pipeline(rig, view=view, gate=False))
            runs[name] = partial(pipeline.process, buffer(rig.mono, picture), buffer(rig.color, picture))
        rounds = [[time_calls(run, SECONDS)["median_ms"] for run in runs.values()] for _ in range(ROUNDS)]
    times = np.median(rounds, 0)
    return {name: f"{ms:.1f} ms, {ms / times[0] - 1:+.0%}" for name, ms in zip(runs, times)}


if __name__ == "__main__":
    columns = {f"{view} view, {size[0]}×{size[1]}": extra_time(view, size) for view in VIEWS for size in SIZES}
    rows = [[name, *(column[name] for column in columns.values())] for name, _ in cases(*SIZES[0])]
    print(tabulate(rows, ["", *columns], "github"))
