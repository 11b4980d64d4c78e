"""Runs a model on a capture, down each of its paths."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.backends import Weights
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.runtime.demosaicker import run_demosaic
from duolens.runtime.model.spec import ColorView, Spec
from duolens.runtime.pipeline import BackendChoice, Pipeline
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.rig.rig import Rig
from duolens.runtime.stream.gate import Verdict
from duolens.runtime.workers import Workers

DEMOSAIC_SIDE = 384  # the demosaicker is local, so the middle of a frame tells as much as all of it
REAL_GRAPHS_ON_CPU = partial(OnnxRuntime, cuda=False, kernels=False)


@dataclass(frozen=True)
class Trial:
    images: dict[str, np.ndarray]  # by path
    verdicts: dict[str, Verdict]  # by view


def paths_of(spec: Spec, capture: Capture) -> tuple[str, ...]:
    return ColorView.paths if capture.condition else spec.paths


def run_trial(
    weights: Weights, capture: Capture, paths: Collection[str] | None = None, backend: BackendChoice = "auto"
) -> Trial:
    """The pictures of `paths`, or of every path that the capture is for."""
    paths = paths_of(weights.spec, capture) if paths is None else paths
    trial = Trial({}, {})
    for name, view in weights.spec.views.items():
        if own_paths := [path for path in view.paths if path in paths]:
            with Pipeline(capture.rig, weights, backend, view=name) as pipeline:
                trial.verdicts[name], images = _examine(pipeline, capture, own_paths)
            trial.images.update(images)
    if "demosaic" in paths:
        trial.images["demosaic"] = run_demosaic(*_raw(capture), weights, backend)
    return trial


def _examine(pipeline: Pipeline, capture: Capture, paths: list[str]) -> tuple[Verdict, dict[str, np.ndarray]]:
    if not capture.earlier:
        return pipeline.examine(capture.mono, capture.color, paths)
    monos, colors = zip(*capture.earlier, (capture.mono, capture.color))
    (last,) = deque(pipeline.stream(monos, colors, stall_timeout=None), maxlen=1)
    return Verdict(last.score, last.reason or None), {"color": last.image}


def truth_of(capture: Capture, path: str) -> np.ndarray | None:
    if path == "demosaic" and capture.color_truth is not None:
        return _middle(capture.color_truth)
    return capture.truth if path == "fused" else capture.color_truth


def _raw(capture: Capture) -> tuple[Any, Rig]:
    """A mosaic for the demosaicker: the rig's own, or one made from the truth or from an RGB frame."""
    if capture.color_truth is None and capture.rig.color.format.kind == "bayer":
        return capture.color, capture.rig
    rgb = capture.color_truth
    if rgb is None:
        rgb = Unpacker(capture.rig, capture.rig.color, Workers(1))(capture.color)
    raw = mosaic(_middle(rgb))
    return raw, Rig(raw.shape[1], raw.shape[0], "SRGGB8")


def _middle(image: np.ndarray) -> np.ndarray:
    height, width = (min(side, DEMOSAIC_SIDE) // 2 * 2 for side in image.shape[:2])
    top, left = (len(image) - height) // 2, (image.shape[1] - width) // 2
    return np.ascontiguousarray(image[top : top + height, left : left + width])
