"""Checks that a converted graph still computes what it was made from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.errors import ModelError
from duolens.runtime.model.bundle import Bundle, Signature
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.formats import yuv_matrix
from duolens.runtime.plan.bands import STAGES, UNIT


def _sizes(**sizes: int) -> dict[str, int]:
    return sizes | {f"{name}_{k}": sizes[name] // k for name in ("height", "width", "band") for k in (2, 4, 8)}


# Traced at one size and checked at another, which catches a size frozen into a graph.
TRACE_SIZES = _sizes(rows=128, columns=192, height=64, width=96, ratio=2, reach=24, planes=3, bands=2, band=56)
CHECK_SIZES = _sizes(rows=96, columns=384, height=32, width=128, ratio=3, reach=32, planes=2, bands=3, band=24)


def example_inputs(inputs_of_graph: Signature, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    """Inputs that look enough like real ones for the comparison to be stable: smooth images of one scene."""
    inputs = {}
    for name, signature in inputs_of_graph.items():
        shape = [sizes[size] if isinstance(size, str) else size for size in signature]
        if name == "frame":
            planes = _texture(3, *shape[:2]) * 255
            values = (planes.transpose(1, 2, 0) if len(shape) == 3 else planes[1]).astype(np.uint8)
        elif name == "mono":
            values = np.roll(_texture(3, *shape[2:]).mean(0), 4, 1)[None, None]
        elif len(shape) == 4 and name not in ("valid", "grid"):
            values = _texture(shape[0] * shape[1], *shape[2:]).reshape(shape)
        else:
            values = {
                "valid": np.ones(shape),
                "cell": np.full(shape, 1 / shape[0]),
                "kept": np.arange(shape[0]),
                "rows": np.arange(shape[-1]) + UNIT * (np.indices(shape)[0] % 2),
                "curve": np.array(CURVES["srgb"]),
                "matrix": yuv_matrix("bt709", "limited")[:, : shape[-1]],
            }.get(name, np.random.default_rng(0).random(shape))
        inputs[name] = np.ascontiguousarray(values, np.uint8 if name == "frame" else np.float32)
    return inputs


def _texture(planes: int, height: int, width: int) -> np.ndarray:
    random = np.random.default_rng(0)
    gray = cv2.resize(random.random((-(-height // 4), width // 4)), (width, height))
    tints = [cv2.resize(random.random((3, 4)), (width, height)) for _ in range(planes)]
    return 0.1 + 0.5 * gray + 0.3 * np.array(tints)


def run_graph(graph: bytes, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    return open_session(graph, {}, 1).run(None, inputs)


def examples(bundle: Bundle) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Each graph's name with inputs to check it on.

    A stage of fusion gets what the stages before it gave. On made-up planes, rounding would decide the tone's fit.
    """
    passed_on: dict[str, np.ndarray] = {}
    for name, signature in bundle.manifest.signatures.items():
        inputs = example_inputs(signature, CHECK_SIZES)
        if name in STAGES:
            inputs |= {planes: passed_on[planes] for planes in inputs.keys() & passed_on.keys()}
            passed_on.update(zip(STAGES[name], run_graph(bundle.graphs[name], inputs)))
        yield name, inputs


def check_outputs(name: str, found: Iterable[np.ndarray], expected: Iterable[np.ndarray], tolerance: float) -> None:
    for output, truth in zip(found, expected):
        if truth.shape != output.shape:
            raise ModelError(f"the converted graph {name!r} gives shape {output.shape}, not {truth.shape}.")
        error = np.abs(output - truth.astype(float)).mean() / (np.abs(truth).mean() + 1e-6)
        if not error <= tolerance:
            raise ModelError(f"the converted graph {name!r} is off by {error:.2%}; the limit is {tolerance:.2%}.")
