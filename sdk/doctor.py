"""What is installed, and whether each backend gives the right pictures."""

from __future__ import annotations

import platform
from contextlib import closing
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.backends import NAMES, Weights, best_backend, has_cuda_driver, open_backend
from duolens.runtime.errors import BackendError, DuolensError
from duolens.runtime.pipeline import Pipeline
from duolens.sample import raw_sample, sample_capture
from duolens.weights import ModelLike, find_weights

PACKAGES = (
    *("duolens", "numpy", "numba", "av", "onnx", "onnxruntime", "onnxruntime-gpu"),
    *("torch", "tensorrt", "pycuda", "cuda-bindings"),
)
LEAST_PSNR = 45.0  # between two ways to compute one picture
LEAST_PSNR_TO_TRUTH = 25.0
SIZE = (640, 432)
STREAMED_FRAMES = 4  # more than a stream has slots
BOARD = Path("/proc/device-tree/model")
Videos = dict[str, list[Capture]]  # by view
Pictures = dict[tuple[str, str], np.ndarray]  # by view, and by path or place in a stream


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
    """Each backend's pictures in every view, single and streamed, against ONNX Runtime on the CPU and the truth."""
    weights = find_weights(model)
    videos = {view: _video(view) for view in weights.spec.views}
    try:
        reference = _pictures(weights, "cpu", videos)
    except BackendError:  # its own row says why, and the others can still be held against the truth
        reference = None
    return [{"backend": name, **_test_backend(name, weights, videos, reference)} for name in NAMES]


def _video(view: str) -> list[Capture]:
    """In the colour view each frame has noise of its own, so that a stream which loses its past gives itself away."""
    if view == "color":
        return [raw_sample(SIZE, "dusk", frame) for frame in range(STREAMED_FRAMES)]
    return [sample_capture(SIZE)] * STREAMED_FRAMES


def _pictures(weights: Weights, backend: str, videos: Videos) -> Pictures:
    pictures: Pictures = {}
    for view, video in videos.items():
        monos, colors = [frame.mono for frame in video], [frame.color for frame in video]
        with Pipeline(video[0].rig, weights, backend, view=view, gate=False) as pipeline:
            _, images = pipeline.examine(monos[0], colors[0], weights.spec.views[view].paths)
            images |= {f"stream {index}": result.image for index, result in enumerate(pipeline.stream(monos, colors))}
        pictures |= {(view, name): image for name, image in images.items()}
    return pictures


def _test_backend(name: str, weights: Weights, videos: Videos, reference: Pictures | None) -> dict[str, str]:
    try:
        with closing(open_backend(name, weights)) as backend:
            device = backend.device
    except DuolensError as error:
        return {"status": "missing", "detail": str(error)}
    try:
        found = _pictures(weights, name, videos)
    except (DuolensError, RuntimeError) as error:
        return {"status": "FAILED", "detail": str(error)}
    details, passed = [], True
    for view, video in videos.items():
        own = [key for key in found if key[0] == view]
        agreement = min(psnr(found[key], (reference or found)[key]) for key in own)
        truth = video[0].color_truth if view == "color" else video[0].truth
        assert truth is not None
        quality = min(psnr(found[key], truth) for key in own if key[1] != "fallback")  # that has the other viewpoint
        compared = f"{agreement:.0f} dB to the reference" if reference else "no reference"
        details.append(f"{view} view {compared}, {quality:.1f} dB to the truth")
        passed &= agreement >= LEAST_PSNR and quality > LEAST_PSNR_TO_TRUTH
    return {"status": "ok" if passed else "FAILED", "detail": f"{device}: {'; '.join(details)}"}
