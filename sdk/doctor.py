"""What is installed, and whether each backend gives the right pictures."""

from __future__ import annotations

import platform
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from duolens.api import Pipeline
from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.backends import NAMES, best_backend, has_cuda_driver, open_backend
from duolens.runtime.errors import BackendError, DuolensError
from duolens.sample import sample_capture
from duolens.weights import ModelLike, find_weights

PACKAGES = (
    *("duolens", "numpy", "numba", "av", "onnx", "onnxruntime", "onnxruntime-gpu"),
    *("torch", "tensorrt", "pycuda", "cuda-bindings"),
)
LEAST_PSNR = 45.0  # between two ways to compute one picture
LEAST_PSNR_TO_TRUTH = 25.0
PATHS = ("fused", "fallback")
STREAMED_FRAMES = 4  # more than a stream has slots
BOARD = Path("/proc/device-tree/model")


def versions() -> dict[str, str | None]:
    return {
        "machine": BOARD.read_text().strip("\0") if BOARD.exists() else platform.platform(),
        "python": platform.python_version(),
        "cuda driver": "found" if has_cuda_driver() else None,
        "opencv": cv2.__version__,
        **{name: _version(name) for name in PACKAGES},
    }


def _version(package: str) -> str | None:
    """The one that Python would import: a venv's own, before the system's."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def automatic_choice(model: ModelLike) -> tuple[str | None, str]:
    """The name of the backend that "auto" takes, if any works; and its device and the reason."""
    try:
        backend, reason = best_backend(find_weights(model))
    except BackendError as error:
        return None, f"({error})"
    backend.close()
    return backend.name, f"({backend.device}), {reason}"


def self_test(model: ModelLike) -> list[dict[str, str]]:
    """Each backend's fused and fallback frames against ONNX Runtime on the CPU, and a stream against single frames."""
    weights, capture = find_weights(model), sample_capture((640, 432))
    try:
        with Pipeline(capture.rig, weights, "cpu") as pipeline:
            _, reference = pipeline.examine(capture.mono, capture.color, PATHS)
    except BackendError:  # its own row says why, and the others can still be held against the truth
        reference = None
    return [{"backend": name, **_test_backend(name, weights, capture, reference)} for name in NAMES]


def _test_backend(
    name: str, model: ModelLike, capture: Capture, reference: dict[str, np.ndarray] | None
) -> dict[str, str]:
    try:
        open_backend(name, find_weights(model)).close()
    except DuolensError as error:
        return {"status": "missing", "detail": str(error)}
    try:
        with Pipeline(capture.rig, model, name, gate=False) as pipeline:
            _, found = pipeline.examine(capture.mono, capture.color, PATHS)
            streamed = list(pipeline.stream([capture.mono] * STREAMED_FRAMES, [capture.color] * STREAMED_FRAMES))
    except (DuolensError, RuntimeError) as error:
        return {"status": "FAILED", "detail": str(error)}
    expected = reference or found
    agreement = min(
        *(psnr(found[path], expected[path]) for path in PATHS),
        *(psnr(result.image, expected["fused"]) for result in streamed),
    )
    assert capture.truth is not None
    quality = psnr(found["fused"], capture.truth)
    compared = f"{agreement:.0f} dB to the reference" if reference else "no reference"
    return {
        "status": "ok" if agreement >= LEAST_PSNR and quality > LEAST_PSNR_TO_TRUTH else "FAILED",
        "detail": f"{pipeline.backend.device}: {compared}, {quality:.1f} dB to the truth",
    }
