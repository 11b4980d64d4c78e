"""Size, loss and CPU time of a model in each precision, beside ONNX Runtime's quantizer at its defaults.

python benchmarks/precision.py MODEL CALIBRATION_FOLDER TEST_FOLDER
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import typer
from onnxruntime.quantization import quantize_static
from tabulate import tabulate

import duolens
from duolens.bench import time_calls
from duolens.calibration.evaluation.captures import find_scenes, load_captures
from duolens.calibration.evaluation.lighting import from_day_to_night
from duolens.calibration.verification.sensitivity import record_inputs
from duolens.calibration.verification.trials import run_trial, truth_of
from duolens.calibration.verification.verification import loss_of
from duolens.convert import convert
from duolens.convert.quantize import Reader
from duolens.deploy import calibration_captures
from duolens.sample import sample_capture


def default_int8(bundle, folder, scratch):
    feeds = record_inputs(bundle, calibration_captures(folder, {}, bundle))
    graphs = dict(bundle.graphs)
    for name in feeds:
        quantize_static(onnx.load_from_string(graphs[name]), scratch / "graph.onnx", Reader(feeds[name]))
        graphs[name] = (scratch / "graph.onnx").read_bytes()
    return replace(bundle, graphs=graphs)


def measure(bundle, captures, expected, shot):
    losses = {path: [] for path in bundle.spec.paths}
    for capture, exact in zip(captures, expected):
        for path, found in run_trial(bundle, capture).images.items():
            losses[path].append(loss_of(path, found, exact[path], truth_of(capture, path)))
    with duolens.Pipeline(shot.rig, bundle, gate=False) as pipeline:
        duration = time_calls(lambda: pipeline.process(shot.mono, shot.color), 1)["median_ms"]
    return [*(f"{np.mean(path):.3f} / {np.max(path):.3f}" for path in losses.values()), f"{duration:.1f}"]


def main(
    model: str, calibration: Path, test: Path, precisions: str = "fp32,fp16,int8,default", default_frames: int = 24
):
    """The default quantizer's row takes only --default-frames frames, because its graphs are slow."""
    rows, shot = [], sample_capture((640, 400))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        exact = convert(model, scratch / "bundle")
        captures = list(from_day_to_night(load_captures(find_scenes(test), {}, exact), exact))
        expected = [run_trial(exact, capture).images for capture in captures]
        for precision in precisions.split(","):
            start, chosen = time.perf_counter(), range(len(captures) if precision != "fp32" else 1)
            try:
                if precision == "default":
                    bundle, chosen = default_int8(exact, calibration, scratch), chosen[:default_frames]
                    bundle.save(scratch / "bundle")
                else:
                    bundle = convert(model, scratch / "bundle", precision=precision, captures=calibration)
                seconds = time.perf_counter() - start
                figures = measure(bundle, [captures[i] for i in chosen], [expected[i] for i in chosen], shot)
            except Exception as error:  # the default quantizer's failures are a result too
                print(f"{precision} failed: {error}")
                continue
            rows.append([precision, f"{(scratch / 'bundle').stat().st_size / 1e6:.2f}", *figures, f"{seconds:.0f}"])
            print(rows[-1], bundle.manifest.int8_shares, flush=True)
    print(
        tabulate(rows, [model, "MB", *exact.spec.paths, "640×400, ms", "convert, s"], "github", disable_numparse=True)
    )


if __name__ == "__main__":
    typer.run(main)
