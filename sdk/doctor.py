"""What is installed, and whether each backend gives the right pictures."""

from __future__ import annotations

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import onnxruntime

from duolens.api import Pipeline
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.backends import NAMES, has_cuda_driver, open_backend
from duolens.runtime.errors import DuolensError
from duolens.sample import sample_capture
from duolens.weights import ModelLike, find_weights

PACKAGES = ("duolens", "numpy", "numba", "onnx", "torch", "tensorrt", "pycuda", "cuda-bindings", "av")
LEAST_PSNR = 45.0
BOARD = Path("/proc/device-tree/model")


def versions() -> dict[str, str | None]:
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return {
        "machine": BOARD.read_text().strip("\0") if BOARD.exists() else platform.platform(),
        "python": platform.python_version(),
        "cuda driver": "found" if has_cuda_driver() else None,
        "onnxruntime": onnxruntime.__version__,
        "opencv": cv2.__version__,
        **{name: installed.get(name) for name in PACKAGES},
    }


def self_test(model: ModelLike) -> list[dict[str, Any]]:
    """Each backend's fused and fallback frames against ONNX Runtime on the CPU, and a stream against single frames."""
    weights, capture = find_weights(model), sample_capture((640, 432))
    with Pipeline(capture.rig, weights, "cpu") as pipeline:
        _, expected = pipeline.examine(capture.mono, capture.color, ["fused", "fallback"])
    assert capture.truth is not None
    rows = []
    for name in NAMES:
        try:
            open_backend(name, weights).close()
        except DuolensError as error:
            rows.append({"backend": name, "status": "missing", "detail": str(error)})
            continue
        try:
            with Pipeline(capture.rig, weights, name, gate=False) as pipeline:
                _, found = pipeline.examine(capture.mono, capture.color, expected)
                streamed = [result.image for result in pipeline.stream([capture.mono] * 4, [capture.color] * 4)]
            pairs = [(found[path], expected[path]) for path in expected] + [(x, expected["fused"]) for x in streamed]
            agreement, quality = min(psnr(*pair) for pair in pairs), psnr(found["fused"], capture.truth)
            passed = agreement >= LEAST_PSNR and quality > 25
            detail = f"{pipeline.backend.device}: {agreement:.0f} dB to the reference, {quality:.1f} dB to the truth"
        except (DuolensError, RuntimeError) as error:
            passed, detail = False, str(error)
        rows.append({"backend": name, "status": "ok" if passed else "FAILED", "detail": detail})
    return rows
