"""Holds the CPU kernels to the graphs that they stand in for."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing

import numpy as np

from duolens.calibration.verification.examples import Feed
from duolens.runtime.backends.kernels import KERNELS
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.errors import ModelError
from duolens.runtime.workers import Workers

MOST_BYTE_ERROR = 1
MOST_FLOAT_ERROR = 1e-4  # of the output's range, or of 1 if that is more
LOOSER = {
    "warp": 0.02,  # OpenCV rounds positions to a 32nd of a pixel
    # A graph's positions are rounded on the scale -1..1. The steep curve of a clean frame magnifies that.
    "gather": 1e-3,
    "blend_mosaic": 1e-3,
    "blend_plane": 1e-3,
}


def check_kernels(graphs: Mapping[str, bytes], feeds: Mapping[str, list[Feed]], threads: int = 2) -> None:
    """Raises unless each of `graphs` and its kernel agree on every value, for each of its `feeds`."""
    with closing(Workers(threads)) as workers:
        for name, graph in graphs.items():
            session = open_session(graph, {}, 1)
            for feed in feeds[name]:
                expected = session.run(None, feed)
                found = [np.zeros_like(output) for output in expected]
                KERNELS[name](workers, *feed.values(), *found)
                for output, truth in zip(found, expected):
                    error, limit = np.abs(output - truth.astype(float)).max(), _limit(name, truth)
                    if not error <= limit:
                        raise ModelError(f"the kernel {name!r} is {error:.3g} off its graph; the limit is {limit:.3g}.")


def _limit(name: str, truth: np.ndarray) -> float:
    if truth.dtype == np.uint8:
        return MOST_BYTE_ERROR
    return LOOSER.get(name, MOST_FLOAT_ERROR) * max(1.0, float(np.ptp(truth)))
